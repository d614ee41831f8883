import asyncio
import re
import shutil
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import click

from ..config import Config, SetupError, Unknown
from ..sandbox import SandboxError
from ..sandbox.backend import call
from .running import say

Check = Callable[[Config], Coroutine[Any, Any, str]]

_LEAST_FREE = 2**30
_LEAST_GIT = (2, 38)  # for merge-tree --write-tree


@click.command()
def doctor() -> None:
    """Check each part, and name the fix for each failure."""
    config = Config.load()
    checks: dict[str, Check] = {
        "settings": _settings,
        "git": _git,
        "disk": _disk,
        "model": check_model,
    }
    if shutil.which("git"):
        checks["sandbox"] = _sandbox
        if {"SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"} & config.env.keys():
            from ..slack import setup

            checks |= {"bot token": setup.check_bot_token, "app token": setup.check_app_token}
            checks["scopes"] = setup.check_scopes
        else:
            say("absent  Slack: no tokens, so only the terminal works. `mom init` adds them.")
    sys.exit(not all([passes(name, check, config) for name, check in checks.items()]))


def passes(name: str, check: Check, config: Config) -> bool:
    """Run a check and print its line. What cannot be found out is no failure."""
    try:
        say(f"ok      {name}: {asyncio.run(check(config))}")
    except Unknown as doubt:
        say(f"unknown {name}: {doubt}")
    except (SetupError, SandboxError) as error:
        say(f"FAILED  {name}: {error}")
        return False
    return True


async def check_model(config: Config) -> str:
    from ..providers import Models

    model = Models(config).get(config.settings.model)
    try:
        await model.check()
    finally:
        await model.close()
    if model.doubt:
        raise Unknown(f"the provider of {model.name} could not say ({model.doubt})")
    return f"{model.name}, with a window of {model.window:,} tokens"


async def _settings(config: Config) -> str:
    from ..threads.settings import check_settings

    check_settings(config)
    return f"from {config.home}"


async def _git(config: Config) -> str:
    version = (await call("git", "--version")).strip() if shutil.which("git") else ""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _LEAST_GIT:
        raise SetupError(f"mom needs git 2.38 or later, and found {version or 'none'}. Install it.")
    return version


async def _sandbox(config: Config) -> str:
    from ..sandboxes import backend_for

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
