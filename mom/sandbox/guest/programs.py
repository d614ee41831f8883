"""Programs that the harness talks to, over pipes or on a terminal."""

import contextlib
import fcntl
import io
import os
import select
import signal
import struct
import subprocess
import termios
import time

from .commands import exit_code, send_signal

_QUIET_SECONDS = 30
_MAX_LOG = 2**20


class Program:
    def __init__(self, command: str, env: dict[str, str], log: str) -> None:
        self._log = io.FileIO(log, "a+")
        os.unlink(log)  # so that it goes with the program
        pipe = subprocess.PIPE
        self._process = _start(command, env, pipe, pipe, self._log.fileno())

    def feed(self, data: bytes) -> None:
        assert self._process.stdin
        if not _offer(self._process.stdin.fileno(), data, _QUIET_SECONDS):
            raise TimeoutError("it does not read its input")

    def drain(self) -> bytes:
        """What it has printed, which after a quiet while is nothing. Raises once it has ended."""
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], _QUIET_SECONDS)[0]:
            data = b""
        elif not (data := os.read(self._process.stdout.fileno(), 2**20)):
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 500))
            raise EOFError(f"it ended. {self._log.read(500).decode(errors='replace')}".strip())
        if self._log.seek(0, os.SEEK_END) > _MAX_LOG:
            self._log.truncate(0)
        return data

    def end(self) -> int:
        return _kill(self._process)


class Terminal:
    """The same on a pty, which bash takes as its controlling terminal."""

    def __init__(self, command: str, env: dict[str, str], size: list[int]) -> None:
        ours, theirs = os.openpty()
        self._pty = io.FileIO(ours, "r+")  # closed by whichever thread lets go of it last
        self.resize(size)
        with io.FileIO(theirs):
            self._process = _start(command, env, theirs, theirs, theirs)

    def resize(self, size: list[int]) -> None:
        columns, rows = size
        fcntl.ioctl(self._pty, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def feed(self, data: bytes) -> None:
        _offer(self._pty.fileno(), data, 2)  # keys that nothing reads are dropped

    def drain(self) -> bytes:
        for _ in range(_QUIET_SECONDS * 10):
            ended = self._process.poll() is not None  # a background job may keep the pty open
            if select.select([self._pty], [], [], 0.1)[0]:
                return self._pty.read(2**16) or b""
            if ended:
                raise EOFError("it ended")
        return b""

    def end(self) -> int:
        self._process.send_signal(signal.SIGHUP)  # which a shell passes on to its jobs
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return _kill(self._process)


def _offer(end: int, data: bytes, seconds: float) -> bool:
    """Whether it was all taken in time. To wait for ever would get the sandbox stopped."""
    os.set_blocking(end, False)
    rest, deadline = memoryview(data), time.monotonic() + seconds
    while rest and select.select([], [end], [], max(0, deadline - time.monotonic()))[1]:
        with contextlib.suppress(BlockingIOError):
            rest = rest[os.write(end, rest) :]
    return not rest


def _start(command: str, env: dict[str, str], *ends: int) -> "subprocess.Popen[bytes]":
    stdin, stdout, stderr = ends
    return subprocess.Popen(
        ["bash", "-c", command],
        env=env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )


def _kill(process: "subprocess.Popen[bytes]") -> int:
    send_signal({-process.pid}, signal.SIGKILL)
    return exit_code(process)
