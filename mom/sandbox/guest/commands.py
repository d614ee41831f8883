"""Running a shell command, keeping the end of its output, and killing all that it started."""

import contextlib
import io
import os
import select
import signal
import subprocess
import threading
import time

MAX_SPILL = 32 * 2**20
_LAST_WORDS = 0.1  # seconds that background children get to write after the shell has exited
_MARK = "MOM_CALL"


class Output:
    """The last `keep` bytes, and a file with the start of everything once that is not all."""

    def __init__(self, keep: int, max_lines: int, spill_path: str) -> None:
        self.tail = bytearray()
        self.size = self.lines = 0
        self._keep, self._max_lines, self._spill_path = keep, max_lines, spill_path
        self._spill: io.FileIO | None = None

    def add(self, chunk: bytes) -> None:
        self.lines += chunk.count(b"\n")
        with contextlib.suppress(OSError):  # a full disk must not fail the command
            too_much = self.size + len(chunk) > self._keep or self.lines >= self._max_lines
            if too_much and self._spill is None:
                self._spill = io.FileIO(self._spill_path, "w")
                self._spill.write(self.tail)
            if self._spill and self.size < MAX_SPILL:
                self._spill.write(chunk[: MAX_SPILL - self.size])
        self.size += len(chunk)
        self.tail += chunk
        del self.tail[: -self._keep]

    def close(self) -> dict[str, object]:
        if self._spill:
            self._spill.close()
        return {"size": self.size, "spill": self._spill and self._spill_path}


class Command:
    def __init__(self, command: str, env: dict[str, str], stdin: bytes) -> None:
        self.mark = os.urandom(8).hex()
        self._pipe, write_end = os.pipe()
        try:
            self._shell = subprocess.Popen(
                ["bash", "-c", command],
                env={**env, _MARK: self.mark},
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=write_end,
                stderr=write_end,
                start_new_session=True,
            )
        except (OSError, ValueError):
            os.close(self._pipe)
            raise
        finally:
            os.close(write_end)
        if stdin:
            threading.Thread(target=self._shell.communicate, args=(stdin,), daemon=True).start()

    def finish(self, output: Output) -> int:
        """Collect output until the shell exits, and return its exit code."""
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if poller.poll(20):
                if not (chunk := os.read(self._pipe, 2**16)):
                    os.close(self._pipe)
                    break
                output.add(chunk)
            if deadline is None and self._shell.poll() is not None:
                deadline = time.monotonic() + _LAST_WORDS
        else:
            threading.Thread(target=self._discard, daemon=True).start()
        return exit_code(self._shell)

    def _discard(self) -> None:
        """Keep the pipe open, so that a background child does not die of writing to it."""
        while os.read(self._pipe, 2**16):
            pass
        os.close(self._pipe)

    def kill(self) -> None:
        """Freeze the tree until it stops growing, so that nothing forks away, then kill it."""
        frozen: set[int] = set()
        while fresh := self._family() - frozen:
            frozen |= fresh
            send_signal(fresh, signal.SIGSTOP)
        send_signal({-self._shell.pid, *frozen}, signal.SIGKILL)

    def _family(self) -> set[int]:
        """The shell's session, whoever inherited its mark (after setsid), and their children."""
        family, parents = carrying(f"{_MARK}={self.mark}"), {}
        for pid in processes():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
                _, parent, _, session, *_ = status.read().rpartition(b")")[2].split()
                parents[pid] = int(parent)
                if int(session) == self._shell.pid:
                    family.add(pid)
        while children := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= children
        return family


def exit_code(process: "subprocess.Popen[bytes]") -> int:
    """Wait for it. An end by a signal is counted as a shell would."""
    code = process.wait()
    return code if code >= 0 else 128 - code


def processes() -> list[int]:
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    return [int(name) for name in names if name.isdigit()]


def carrying(variable: str) -> set[int]:
    """The processes that have `variable` (NAME=VALUE) in their environment."""
    found = set()
    for pid in processes():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if variable.encode() in environment.read().split(b"\0"):
                found.add(pid)
    return found


def send_signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
