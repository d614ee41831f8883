"""A program that the harness talks to over its standard input and output."""

import contextlib
import os
import select
import signal
import subprocess

_QUIET_SECONDS = 30


class Program:
    def __init__(self, command: str, env: dict[str, str], log: str) -> None:
        self._log = log
        with open(log, "wb") as errors:
            self._process = subprocess.Popen(
                ["bash", "-c", command],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )

    def feed(self, data: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def drain(self) -> bytes:
        """What it has printed, which after a quiet while is nothing. Raises once it has ended."""
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], _QUIET_SECONDS)[0]:
            return b""
        if data := os.read(self._process.stdout.fileno(), 2**20):
            return data
        with open(self._log, "rb") as errors:
            errors.seek(max(0, os.path.getsize(self._log) - 500))
            raise EOFError(f"it ended. {errors.read().decode(errors='replace')}".strip())

    def end(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
