import asyncio
import shutil
import sys
from collections.abc import Awaitable, Callable

import click

from ..config import Config, SetupError
from ..sandbox import SandboxError
from .running import say

_LEAST_FREE = 2**30


@click.command()
def doctor() -> None:
    """Check the settings, the model, the sandbox and the disk, and name each fix."""
    config = Config.load()
    checks = {"model": _model, "sandbox": _sandbox, "disk": _disk}
    sys.exit(not all([asyncio.run(_report(name, check, config)) for name, check in checks.items()]))


async def _report(name: str, check: Callable[[Config], Awaitable[str]], config: Config) -> bool:
    try:
        say(f"ok      {name}: {await check(config)}")
    except (SetupError, SandboxError) as error:
        say(f"FAILED  {name}: {error}")
        return False
    return True


async def _model(config: Config) -> str:
    from ..providers import Models
    from ..threads.commands import check_settings

    check_settings(config)
    model = Models(config).get(config.settings.model)
    try:
        await model.check()
    finally:
        await model.close()
    return f"{model.name} was not refused. Its window is taken as {model.window:,} tokens"


async def _sandbox(config: Config) -> str:
    from ..app import backend_for

    backend = backend_for(config)
    await backend.check()
    in_force = await backend.limits()
    absent = [name for name in ("memory", "processes", "disk") if name not in in_force]
    remark = f". Not in force: {', '.join(absent)}" if absent else ""
    return f"{backend.name}. Limits in force: {', '.join(in_force) or 'none'}{remark}"


async def _disk(config: Config) -> str:
    place = next(folder for folder in (config.home, *config.home.parents) if folder.exists())
    if (free := shutil.disk_usage(place).free) < _LEAST_FREE:
        raise SetupError(f"Only {free >> 20} MB are free under {place}. Make room.")
    return f"{free >> 30} GB free"
