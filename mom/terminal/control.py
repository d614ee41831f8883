"""One process owns a home. Others call it through a Unix socket there, in lines of JSON."""

import asyncio
import contextlib
import fcntl
import logging
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..config import STARTER, SetupError

log = logging.getLogger(__name__)

Json = dict[str, Any]
Emit = Callable[[Json], None]
Handler = Callable[[str, Json, "Caller"], Awaitable[Any]]

_LINE = 2**28


class Failure(Exception):
    """A call that did not work, with one line that says why."""


class Taken(Exception):
    """Another process owns the home. The message is its role."""


class Caller:
    """The other end of a call that is under way."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.said = asyncio.Queue[Json]()
        self._writer = writer

    def emit(self, line: Json) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode(line) + b"\n")

    async def send(self, line: Json) -> None:
        """Waits for a caller who has fallen behind."""
        self.emit(line)
        await self._writer.drain()


@contextlib.contextmanager
def owning(home: Path, role: str) -> Iterator[None]:
    """Creates a missing home."""
    try:
        home.mkdir(parents=True, exist_ok=True)
        home.chmod(0o700)
        lock = (home / "lock").open("a+")
    except OSError as error:
        raise SetupError(
            f"Cannot use {home}: {error.strerror}. Set MOM_HOME to a folder of yours."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Taken((home / "lock").read_text()) from None
        lock.truncate(0)
        with contextlib.suppress(OSError):  # a full disk
            os.write(lock.fileno(), role.encode())
        if not (home / "state.db").exists():
            for sample in (STARTER / "workspace").iterdir():
                if not (home / sample.name).exists():
                    shutil.copyfile(sample, home / sample.name)
        yield


@contextlib.contextmanager
def _socket_path(home: Path) -> Iterator[str]:
    """A socket's path may be only about 100 bytes long, and a home's may be longer."""
    folder = os.open(home, os.O_RDONLY)
    try:
        short = len(os.fsencode(home)) < 90
        yield f"{home if short else f'/proc/self/fd/{folder}'}/control.sock"
    finally:
        os.close(folder)


@contextlib.asynccontextmanager
async def listening(home: Path, handle: Handler, *, patient: bool = False) -> AsyncIterator[None]:
    """On the way out, a `patient` listener lets the calls under way finish."""
    calls: set[asyncio.Task[Any]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        calls.add(task := asyncio.create_task(_answer(handle, reader, writer)))
        task.add_done_callback(calls.discard)

    with _socket_path(home) as path:
        server = await asyncio.start_unix_server(accept, path, limit=_LINE)
        try:
            yield
            server.close()
            if patient and calls:
                await asyncio.wait(calls)
        finally:
            server.close()
            for task in calls:
                task.cancel()
            (home / "control.sock").unlink(missing_ok=True)


async def _answer(
    handle: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    caller = Caller(writer)

    async def listen() -> None:
        with contextlib.suppress(ConnectionError):
            async for line in reader:
                caller.said.put_nowait(msgspec.json.decode(line))

    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        if not (line := await reader.readline()):
            return
        name, arguments = msgspec.json.decode(line)
        call = asyncio.ensure_future(handle(name, arguments, caller))
        hung_up = asyncio.ensure_future(listen())
        try:
            await asyncio.wait([call, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.cancel()
            hung_up.cancel()
        try:
            caller.emit({"result": await call})
        except Failure as failure:
            caller.emit({"failure": str(failure)})
        except Exception as error:
            log.exception("A command failed")
            caller.emit({"failure": f"That failed, because of a fault in mom ({error!r})."})
        await writer.drain()


async def _connect(home: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    with _socket_path(home) as path:
        return await asyncio.open_unix_connection(path, limit=_LINE)


async def is_listening(home: Path) -> bool:
    try:
        (await _connect(home))[1].close()
    except OSError:
        return False
    return True


async def call(
    home: Path,
    name: str,
    arguments: Json,
    on_event: Emit = lambda _: None,
    more: asyncio.Queue[Json] | None = None,
) -> Any:
    """What is put in `more` meanwhile reaches the handler as `Caller.said`."""

    async def pass_on() -> None:
        while more:
            writer.write(msgspec.json.encode(await more.get()) + b"\n")

    with contextlib.suppress(ConnectionError, FileNotFoundError):
        reader, writer = await _connect(home)
        with contextlib.closing(writer), contextlib.ExitStack() as stack:
            writer.write(msgspec.json.encode([name, arguments]) + b"\n")
            stack.callback(asyncio.create_task(pass_on()).cancel)
            async for line in reader:
                match msgspec.json.decode(line):
                    case {"result": result}:
                        return result
                    case {"failure": failure}:
                        raise Failure(failure)
                    case event:
                        on_event(event)
    raise Failure("The mom that was serving this home has stopped. Try again.")
