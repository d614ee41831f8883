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
Handler = Callable[[str, Json, Emit], Awaitable[Any]]

_LINE = 2**28


class Failure(Exception):
    """A call that did not work, with one line that says why."""


class Taken(Exception):
    """Another process owns the home. The message is its role."""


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
    def emit(line: Json) -> None:
        if not writer.is_closing():
            writer.write(msgspec.json.encode(line) + b"\n")

    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        if not (line := await reader.readline()):
            return
        name, arguments = msgspec.json.decode(line)
        call = asyncio.ensure_future(handle(name, arguments, emit))
        hung_up = asyncio.ensure_future(reader.read())
        try:
            await asyncio.wait([call, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.cancel()
            hung_up.cancel()
        try:
            emit({"result": await call})
        except Failure as failure:
            emit({"failure": str(failure)})
        except Exception as error:
            log.exception("A command failed")
            emit({"failure": f"That failed, because of a fault in mom ({error!r})."})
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


async def call(home: Path, name: str, arguments: Json, on_event: Emit = lambda _: None) -> Any:
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        reader, writer = await _connect(home)
        with contextlib.closing(writer):
            writer.write(msgspec.json.encode([name, arguments]) + b"\n")
            async for line in reader:
                match msgspec.json.decode(line):
                    case {"result": result}:
                        return result
                    case {"failure": failure}:
                        raise Failure(failure)
                    case event:
                        on_event(event)
    raise Failure("The mom that was serving this home has stopped. Try again.")
