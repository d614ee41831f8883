"""No isolation at all: commands run as mom's own user. Only ever used when asked for."""

import asyncio
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from .backend import GUEST_ARGUMENTS, Launch, Options, Places, SandboxError


class Host:
    name = "host"

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    async def check(self) -> None:
        if not shutil.which("bash"):
            raise SandboxError("bash is not on PATH. Install it.")

    async def prepare(self) -> None:
        """The host is its own base system."""

    def places(self, folder: Path) -> Places:
        return Places(*(str(folder / name) for name in ("workspace", "skills", "run", "state")))

    async def launch(self, folder: Path, options: Options) -> Launch:
        if not options.network:
            raise SandboxError("The host back end cannot close the network. Unset MOM_SANDBOX.")
        return Launch([sys.executable, *GUEST_ARGUMENTS], launcher_env=self._env)

    async def stopped(self, folder: Path) -> None:
        """The guest takes what it started with it."""

    async def limits(self) -> list[str]:
        return []

    async def reset(self, folder: Path) -> None:
        await self.remove(folder / "state")

    async def remove(self, folder: Path) -> None:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
