"""Find secrets in files. The rules take 46 MB, so they live in a process that comes and goes."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..sandbox import SkillFile
from .format import SkillError

_IDLE_SECONDS = 120
_PROGRAM = f"""
import base64, json, select, sys
from kingfisher_sdk import Rules, Scanner
scanner = Scanner(Rules(cache_dir=sys.argv[1]))
if select.select([sys.stdin], [], [], {_IDLE_SECONDS})[0]:
    json.dump([
        [path, found.location["line"], found.rule_id.rpartition(".")[2]]
        for path, data in json.load(sys.stdin)
        for found in scanner.scan(base64.b64decode(data)) if found.visible
    ], sys.stdout)
"""


class Scanner:
    def __init__(self, cache: Path) -> None:
        self._cache = cache / "secret-rules"
        self._waiting: asyncio.subprocess.Process | None = None

    async def warm_up(self) -> None:
        """Loading the rules is the slow part, so it starts while the turn is still running."""
        if not self._waiting or self._waiting.returncode is not None:
            self._waiting = await self._start()

    async def close(self) -> None:
        if self._waiting and self._waiting.returncode is None:
            self._waiting.kill()
            await self._waiting.wait()

    async def find(self, files: Sequence[SkillFile]) -> list[tuple[str, int, str]]:
        """The path, line and kind of each secret."""
        request = msgspec.json.encode([(file.path, file.data) for file in files])
        process, self._waiting = self._waiting, None
        # The process that was waiting may give up just as it is asked.
        output = (await process.communicate(request))[0] if process else b""
        output = output or (await (await self._start()).communicate(request))[0]
        if not output:
            raise SkillError("the secret scanner failed. See mom's log")
        return msgspec.json.decode(output, type=list[tuple[str, int, str]])

    async def _start(self) -> asyncio.subprocess.Process:
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        pipe, argv = asyncio.subprocess.PIPE, ("-I", "-c", _PROGRAM, str(self._cache))
        return await asyncio.create_subprocess_exec(
            sys.executable, *argv, env={}, stdin=pipe, stdout=pipe, start_new_session=True
        )
