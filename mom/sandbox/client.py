"""One channel's sandbox, as the rest of mom sees it. Starts when needed and stops when idle."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from .backend import Backend, Options, SandboxError
from .connection import Ask as Ask
from .connection import Connection, Header, Response
from .guest.frames import MAX_DATA

PATIENCE = 120  # seconds for anything but a command
MAX_ASKS = 64
MAX_CHANGED = 20_000
_CHUNK = 2**20

T = TypeVar("T")


class Finished(msgspec.Struct):
    code: int
    size: int  # of all the output
    spill: str | None  # a file with the output's start, when `tail` may not be all of it
    skills_used: list[str]
    tail: bytes = b""
    timed_out: bool = False


class Excerpt(msgspec.Struct):
    path: str  # where it was found
    size: int  # of the whole file
    lines: int = 0  # likewise, but only when the line that was asked for is past the end
    data: bytes = b""


class Printed(NamedTuple):
    """What a `mom …` command prints and exits with."""

    output: str = ""
    remarks: str = ""
    code: int = 0


class SkillFile(NamedTuple):
    path: str
    mode: int
    data: bytes


class _Listing(msgspec.Struct):
    digest: str
    files: list[tuple[str, int, int]]


class Program:
    def __init__(self, request: Callable[..., Awaitable[tuple[dict[str, int], bytes]]]) -> None:
        self._request = request

    async def feed(self, data: bytes) -> None:
        await self._request("feed", data)

    async def resize(self, size: Sequence[int]) -> None:
        await self._request("resize", size=size)

    async def end(self) -> int:
        """Its exit code."""
        return (await self._request("end"))[0].get("code", 1)

    async def output(self) -> AsyncIterator[bytes]:
        """When the program ends, this raises SandboxError with its last words."""
        while True:
            yield (await self._request("drain"))[1]


class Sandbox:
    def __init__(
        self,
        backend: Backend,
        folder: Path,
        options: Callable[[], Options] = Options,
        answer: Callable[[Ask], Awaitable[Printed]] | None = None,
    ) -> None:
        self.places = backend.places(folder)
        self.editing = asyncio.Lock()  # held from reading a file to writing it back
        self.starts = 0
        self.changed_skills: set[str] = set()  # whoever deals with one takes it out
        self.skill_uses: list[tuple[str, bool]] = []  # and whether each failed; likewise
        self.memory: str | None = None  # MEMORY.md, once the guest has shown it
        self._backend, self._folder, self._options, self._answer = backend, folder, options, answer
        self._connection: Connection | None = None
        self._switching = asyncio.Lock()
        self._asks: dict[int, asyncio.Task[None]] = {}
        self._idle_watch: asyncio.Task[None] | None = None
        self._in_force = Options()
        self._used_at = 0.0

    @property
    def running(self) -> bool:
        return self._connection is not None and self._connection.alive

    async def run(
        self,
        command: str,
        *,
        timeout: float,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        keep: int = 2**16,
        max_lines: int = 2**31,
    ) -> Finished:
        """Run `command` in bash. A timeout, or cancelling, kills all that it started."""
        connection = await self._connect()
        number, response = connection.send(
            "run", stdin, command=command, env=env or {}, keep=keep, max_lines=max_lines
        )
        try:
            await asyncio.wait([response], timeout=timeout)
        finally:
            if timed_out := not response.done():
                connection.send("kill", target=number)
                await asyncio.wait([response], timeout=5)
                if not response.done():
                    connection.kill()
        finished, tail = await self._result(connection, response, Finished)
        for name in dict.fromkeys(used := finished.skills_used[-100:]):
            self.skill_uses.append((name, finished.code != 0 and name == used[-1]))
        return msgspec.structs.replace(finished, tail=tail[-keep:], timed_out=timed_out)

    @contextlib.asynccontextmanager
    async def program(
        self, command: str, env: Mapping[str, str], size: Sequence[int] = ()
    ) -> AsyncIterator["Program"]:
        """Start a program to talk to, on a terminal if given columns and rows. Leaving kills it."""
        connection, name = await self._connect(), uuid.uuid4().hex

        async def request(
            operation: str, data: bytes = b"", **arguments: object
        ) -> tuple[dict[str, int], bytes]:
            _, response = connection.send(operation, data, name=name, **arguments)
            return await self._result(connection, response, dict[str, int])

        try:
            await request("spawn", command=command, env=env, size=size)
            yield Program(request)
        finally:
            with contextlib.suppress(SandboxError):
                connection.send("end", name=name)

    async def read(self, path: str, start: int = 0, size: int = MAX_DATA) -> Excerpt:
        found, data = await self._request(Excerpt, "read", path=path, start=start, size=size)
        return msgspec.structs.replace(found, data=data[:size])

    async def read_from_line(self, path: str, line: int, size: int) -> Excerpt:
        found, data = await self._request(
            Excerpt, "read_from_line", path=path, line=line, size=size
        )
        return msgspec.structs.replace(found, data=data[:size])

    async def read_chunks(self, path: str, size: int) -> AsyncIterator[bytes]:
        for start in range(0, size, _CHUNK):
            yield (await self.read(path, start, min(_CHUNK, size - start))).data

    async def write(self, path: str, data: bytes, *, append: bool = False) -> bool:
        """Whether the file is new."""
        done, _ = await self._request(dict[str, bool], "write", data, path=path, append=append)
        return done.get("new", False)

    async def survey_skills(self) -> dict[str, str]:
        """Each skill's digest."""
        return (await self._request(dict[str, str], "survey"))[0]

    async def take_skill(self, name: str) -> tuple[str, list[SkillFile]]:
        """A skill's digest and files. Neither, if it is gone."""
        listing, data = await self._request(_Listing, "take", name=name)
        files, at = [], 0
        for path, mode, size in listing.files:
            files.append(SkillFile(path, mode, data[at : (at := at + max(size, 0))]))
        return listing.digest, files

    async def put_skills(
        self, skills: Sequence[tuple[str, str, Sequence[SkillFile]]]
    ) -> dict[str, str | None]:
        """Replace each (name, expected digest, files). The new digest is None where it differed."""
        listing = [
            (name, expected, [(f.path, f.mode, len(f.data)) for f in files])
            for name, expected, files in skills
        ]
        data = b"".join(file.data for _, _, files in skills for file in files)
        return (await self._request(dict[str, str | None], "put", data, skills=listing))[0]

    async def start(self) -> None:
        await self._connect()

    async def stop(self) -> None:
        async with self._switching:
            await self._disconnect()

    async def stop_if_unused(self) -> None:
        with contextlib.suppress(SandboxError):
            if connection := self._connection:
                _, response = connection.send("busy")
                status, _ = await self._result(connection, response, dict[str, bool])
                if connection.idle and not status.get("busy"):
                    await self.stop()

    async def reset(self) -> None:
        async with self._switching:
            await self._disconnect()
            await self._backend.reset(self._folder)

    async def remove(self) -> None:
        async with self._switching:
            await self._disconnect()
            await self._backend.remove(self._folder)

    async def _request(
        self, kind: type[T], operation: str, data: bytes = b"", **arguments: object
    ) -> tuple[T, bytes]:
        connection = await self._connect()
        _, response = connection.send(operation, data, **arguments)
        return await self._result(connection, response, kind)

    async def _result(
        self, connection: Connection, response: Response, kind: type[T]
    ) -> tuple[T, bytes]:
        try:
            async with asyncio.timeout(PATIENCE):
                header, data = await response
            if header.result is None:
                raise SandboxError(header.error[:1000])
            return msgspec.convert(header.result, kind), data
        except (TimeoutError, msgspec.ValidationError) as error:
            connection.kill()
            raise SandboxError("the sandbox gave no valid answer, and was stopped") from error
        finally:
            self._used_at = time.monotonic()

    async def _connect(self) -> Connection:
        async with self._switching:
            options, connection = self._options(), self._connection
            # Changed settings, such as a closed network, hold from the first quiet moment.
            if (
                connection
                and connection.alive
                and (options == self._in_force or not connection.idle)
            ):
                return connection
            await self._disconnect()
            self._in_force = options
            launch = await self._backend.launch(self._folder, options)
            connection = await Connection.open(launch, self.places, dict(options.env), self._hear)
            self._connection = connection
            self.starts += 1
            self._idle_watch = asyncio.create_task(self._stop_when_idle(connection))
            return connection

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        for task in (*self._asks.values(), self._idle_watch):
            if task and task is not asyncio.current_task():
                task.cancel()
        if connection:
            await connection.close()
            await self._backend.stopped(self._folder)

    async def _stop_when_idle(self, connection: Connection) -> None:
        while connection.alive:
            await asyncio.sleep(self._in_force.idle_seconds / 4)
            if time.monotonic() - self._used_at > self._in_force.idle_seconds:
                await self.stop_if_unused()

    def _hear(self, header: Header) -> None:
        if len(self.changed_skills) < MAX_CHANGED:
            self.changed_skills.update(header.skills)
        if header.memory is not None:
            self.memory = header.memory
        if header.hung_up and header.id in self._asks:
            self._asks[header.id].cancel()
        if header.ask and self._connection:
            if header.id in self._asks or len(self._asks) >= MAX_ASKS:
                busy = f"mom: more than {MAX_ASKS} requests at once. Send fewer.\n"
                _answer(self._connection, header.id, Printed(remarks=busy, code=1))
                return
            task = asyncio.create_task(self._reply(self._connection, header.id, header.ask))
            self._asks[header.id] = task
            task.add_done_callback(lambda _: self._asks.pop(header.id))

    async def _reply(self, connection: Connection, number: int, ask: Ask) -> None:
        absent = Printed(remarks="mom: not available in this sandbox\n", code=1)
        _answer(connection, number, await self._answer(ask) if self._answer else absent)


def _answer(connection: Connection, number: int, printed: Printed) -> None:
    data = "\0".join((printed.output, printed.remarks.replace("\0", ""))).encode()
    with contextlib.suppress(SandboxError):
        connection.send("answer", data, ask=number, code=printed.code)
