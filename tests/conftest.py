import contextlib
import os
import sys
from pathlib import Path

import pytest
from driver import Driver

from mom.config import Config
from mom.sandbox import Sandbox
from rig import BOB, Mom, running
from rig.backends import ENGINE, backend_named

os.environ.setdefault("MOM_BIN", str(Path(sys.executable).with_name("mom")))


async def clear_away(bot):
    """An ordinary user can delete what apt left in a sandbox only from inside its namespace."""
    await bot.kill()
    for system in bot.home.glob("channels/*/system") if os.getuid() else ():
        await backend_named("bubblewrap").remove(system.parent)


@pytest.fixture
async def launch():
    """Starts `mom serve` in a new home, where bob is an admin."""
    async with contextlib.AsyncExitStack() as stack:

        async def launch(settings="", *, start=True, **env):
            # Chat Completions unless a test says otherwise: its SDK is the quickest to import.
            env = {"MOM_MODEL": "openai/gpt-4o"} | Config.load().mirror_env | env
            env |= {key: os.environ[key] for key in ["SSL_CERT_FILE"] if key in os.environ}
            rig = await stack.enter_async_context(running(Mom, env=env, start=False))
            rig.slack.space.add_user(BOB, "bob", is_admin=True)
            driver = Driver(rig)
            stack.push_async_callback(clear_away, rig.bot)
            stack.callback(driver.check_the_end)
            if settings:
                driver.configure(settings)
            if start:
                await rig.bot.start()
            return driver

        yield launch


@pytest.fixture
async def mom(launch):
    return await launch()


@pytest.fixture(params=[ENGINE] if ENGINE else ["bubblewrap", "host"])
async def any_sandbox(request, tmp_path):
    sandbox = Sandbox(backend_named(request.param), tmp_path / "channel")
    yield sandbox
    await sandbox.remove()


@pytest.fixture
async def sandbox(tmp_path):
    sandbox = Sandbox(backend_named("bubblewrap"), tmp_path / "channel")
    yield sandbox
    await sandbox.remove()
