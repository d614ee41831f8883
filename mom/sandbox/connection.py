"""One running guest, and the frames to and from it. Nothing that it sends is trusted."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Any, Self

import msgspec

from .backend import Launch, Places, SandboxError, last_line
from .guest.frames import LENGTHS, MAX_DATA, MAX_HEADER, frame

_GUEST = Path(__file__).with_name("guest")


class Ask(msgspec.Struct):
    """A `mom …` command. Its channel is that of the sandbox, whatever it claims."""

    argv: list[str]
    cwd: str
    thread: str
    piped: str = ""


class Header(msgspec.Struct):
    id: int
    result: dict[str, Any] | None = None
    error: str = ""
    skills: list[str] = []
    memory: str | None = None
    ask: Ask | None = None
    hung_up: bool = False


Response = asyncio.Future[tuple[Header, bytes]]
_decode = msgspec.json.Decoder(Header).decode


@cache
def _modules() -> bytes:
    # Each comes after its imports.
    names = "frames", "files", "commands", "programs", "watch", "shelf", "server"
    return msgspec.json.encode([(name, (_GUEST / f"{name}.py").read_text()) for name in names])


@cache
def _programs() -> dict[str, str]:
    command = "#!/usr/bin/env -S python3 -I -S\n" + (_GUEST / "command.py").read_text()
    return {"skill": (_GUEST / "skill.sh").read_text(), "bin/mom": command}


class Connection:
    def __init__(self, process: asyncio.subprocess.Process, hear: Callable[[Header], None]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._stdin, self._hear = process, process.stdin, hear
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Response] = {}
        self._complaints = b""
        self._killed_because = ""
        self._guard: asyncio.Task[None] | None = None
        self._errors = asyncio.create_task(self._keep_last_words(process.stderr))
        self._reader = asyncio.create_task(self._read(process.stdout))

    @classmethod
    async def open(
        cls, launch: Launch, places: Places, env: dict[str, str], hear: Callable[[Header], None]
    ) -> Self:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *launch.argv,
            env=launch.launcher_env,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            limit=2**20,
            start_new_session=True,  # Ctrl-C in a terminal stops the turn, not the sandbox
        )
        files = {**_programs(), **launch.files}
        hello = {**vars(places), "env": {**launch.env, **env}, "files": files}
        connection = cls(process, hear)
        connection._stdin.write(b"%s\n%s\n" % (_modules(), msgspec.json.encode(hello)))
        if launch.guard:
            connection._guard = asyncio.create_task(connection._obey(launch.guard))
        return connection

    @property
    def alive(self) -> bool:
        return not (self._reader.done() or self._killed_because)

    @property
    def idle(self) -> bool:
        return not self._waiting

    def send(self, operation: str, data: bytes = b"", **arguments: object) -> tuple[int, Response]:
        if not self.alive:
            raise SandboxError("the sandbox has stopped. It starts again at the next call")
        if len(data) > MAX_DATA:
            raise SandboxError(f"it is over {MAX_DATA >> 20} MB")
        number = next(self._numbers)
        header = msgspec.json.encode({"id": number, "op": operation, **arguments})
        response = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._stdin.write(frame(header, data))
        return number, response

    async def close(self) -> None:
        self._stdin.close()
        await asyncio.wait([self._reader], timeout=2)
        self.kill()
        await self._process.wait()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()

    async def _obey(self, guard: Callable[[], Awaitable[str]]) -> None:
        self._killed_because = await guard()
        self.kill()

    async def _keep_last_words(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(2**16):
            self._complaints = (self._complaints + chunk)[-2000:]
        await self._process.wait()  # killing one that has just ended races asyncio to reap it

    async def _read(self, stream: asyncio.StreamReader) -> None:
        try:
            while True:
                header_size, data_size = LENGTHS.unpack(await stream.readexactly(LENGTHS.size))
                if header_size > MAX_HEADER or data_size > MAX_DATA:
                    raise ValueError("oversized frame")
                header = _decode(await stream.readexactly(header_size))
                data = await stream.readexactly(data_size)
                self._hear(header)
                if not (header.ask or header.hung_up):
                    self._settle(self._waiting.pop(header.id), header, data)
        except asyncio.IncompleteReadError:
            await asyncio.wait([self._errors], timeout=1)
            reason = self._killed_because or last_line(self._complaints) or "it was killed"
        except (ValueError, KeyError, RecursionError):
            reason = "it broke the protocol"
        self.kill()
        self._stdin.close()
        if self._guard:
            self._guard.cancel()
        error = f"the sandbox stopped: {reason}. It starts again at the next call"
        while self._waiting:
            number, response = self._waiting.popitem()
            self._settle(response, Header(number, error=error), b"")

    @staticmethod
    def _settle(response: Response, header: Header, data: bytes) -> None:
        if not response.done():  # its caller may have been stopped
            response.set_result((header, data))
