"""Find secrets in files. The rules take 46 MB, so they live in a process that comes and goes."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..sandbox import SkillFile

_IDLE_SECONDS = 120
_PROGRAM = f"""
import base64, json, select, sys
from kingfisher_sdk import Rules, Scanner
scanner = Scanner(Rules(cache_dir=sys.argv[1]))
while select.select([sys.stdin], [], [], {_IDLE_SECONDS})[0] and (line := sys.stdin.readline()):
    print(json.dumps([
        [path, found.location["line"], found.rule_id.rpartition(".")[2]]
        for path, data in json.loads(line)
        for found in scanner.scan(base64.b64decode(data)) if found.visible
    ][:100]), flush=True)
"""


class Scanner:
    def __init__(self, cache: Path) -> None:
        self._cache = cache / "secret-rules"
        self._process: asyncio.subprocess.Process | None = None
        self._busy = asyncio.Lock()

    async def warm_up(self) -> None:
        """Loading the rules is the slow part, so it starts while the turn is still running."""
        if not self._busy.locked():
            async with self._busy:
                await self._running()

    async def close(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            process.kill()
            await process.wait()

    async def find(self, files: Sequence[SkillFile]) -> list[tuple[str, int, str]]:
        """The path, line and kind of each secret."""
        request = msgspec.json.encode([(file.path, file.data) for file in files]) + b"\n"
        async with self._busy:
            for _ in range(2):  # an idle process may give up just as it is asked
                process, answer = await self._running(), b""
                assert process.stdin and process.stdout
                try:
                    process.stdin.write(request)
                    answer = await process.stdout.readline()
                finally:
                    if not answer:
                        await self.close()
                if answer:
                    return msgspec.json.decode(answer, type=list[tuple[str, int, str]])
        raise RuntimeError("the secret scanner failed")

    async def _running(self) -> asyncio.subprocess.Process:
        if not self._process or self._process.returncode is not None:
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            pipe, argv = asyncio.subprocess.PIPE, ("-I", "-c", _PROGRAM, str(self._cache))
            self._process = await asyncio.create_subprocess_exec(
                sys.executable, *argv, env={}, stdin=pipe, stdout=pipe, start_new_session=True
            )
        return self._process
