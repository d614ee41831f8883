"""Answer the harness's requests, each on a thread, and pass on those of the `mom` command."""

import contextlib
import itertools
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from . import commands, files
from .frames import LENGTHS, frame
from .programs import Program, Terminal
from .shelf import Shelf

MAX_MEMORY = 2**16
MAX_ASK = 2**20
SPILL_DAYS = 7

# A skill that a command has only just written is not on PATH yet.
_NOT_FOUND = """() {
  if [ -f "$MOM_SKILLS/$1/run" ]; then "$MOM_RUN/skill" "$@"
  else echo "bash: $1: command not found" >&2; return 127; fi
}"""

# A tmux server keeps the environment that it started with, unless it is told what to renew.
_TMUX = """() {
  command tmux set -g update-environment "$MOM_RENEW" 2>/dev/null
  command tmux "$@"
}"""

Json = dict[str, Any]
Answer = tuple[Json, bytes]


class Guest:
    """Each `do_NAME` method is the operation NAME."""

    def __init__(self, send: Callable[[Json, bytes], None], hello: Json) -> None:
        self._send = send
        self._workspace, run, state = hello["workspace"], hello["run"], hello["state"]
        self._spills = f"{state}/output"
        for folder in (
            self._workspace,
            hello["skills"],
            f"{run}/bin",
            f"{run}/uses",
            f"{state}/setup",
        ):
            os.makedirs(folder, exist_ok=True)
        os.chdir(self._workspace)
        for path, text in hello["files"].items():
            files.write(f"{run}/{path}", text.encode(), append=False)
        self._clear_old_spills()
        self._shelf = Shelf(hello["skills"], f"{run}/bin", f"{run}/skill", f"{state}/setup")
        self._shelf_lock = threading.Lock()
        self._env = {**os.environ, **hello["env"], "MOM_RUN": run, "MOM_STATE": state}
        self._env["MOM_SKILLS"] = hello["skills"]
        self._env["PATH"] += f":{run}/bin"
        self._env["BASH_FUNC_command_not_found_handle%%"] = _NOT_FOUND
        self._env["BASH_FUNC_tmux%%"] = _TMUX
        self._running: dict[int, commands.Command] = {}
        self._programs: dict[str, Program | Terminal] = {}
        self._askers: dict[int, socket.socket] = {}
        self._memory_stamp: object = "never seen"
        threading.Thread(target=self._listen, args=(_listener(run),), daemon=True).start()

    def _clear_old_spills(self) -> None:
        os.makedirs(self._spills, exist_ok=True)
        for entry in os.scandir(self._spills):
            with contextlib.suppress(OSError):  # a folder, or another thread was first
                if entry.stat().st_mtime < time.time() - SPILL_DAYS * 86400:
                    os.unlink(entry.path)

    def receive(self, request: Json, data: bytes) -> None:
        """Commands start here, in order, so that a `kill` or an `end` cannot overtake them."""
        number, operation = request.pop("id"), request.pop("op")
        try:
            if operation == "run":
                os.makedirs(self._workspace, exist_ok=True)
                os.chdir(self._workspace)
                env = {**self._env, "MOM_RENEW": " ".join(request["env"]), **request.pop("env")}
                self._running[number] = commands.Command(request.pop("command"), env, data)
                request["number"] = number
            work = (number, getattr(self, f"do_{operation}"), request, data)
            if operation in ("kill", "spawn"):  # a kill must work when no thread can be started
                self._answer(*work)
            else:
                threading.Thread(target=self._answer, args=work, daemon=True).start()
        except (BlockingIOError, RuntimeError):
            print("it reached its limit of processes", file=sys.stderr, flush=True)
            os._exit(1)  # which ends them all
        except (OSError, ValueError) as error:
            self._send({"id": number, "error": _reason(error)}, b"")

    def _answer(
        self, number: int, handler: Callable[..., Answer], request: Json, data: bytes
    ) -> None:
        try:
            result, data = handler(data, **request)
            header = {"id": number, "result": result, **self._news()}
        except Exception as error:
            header, data = {"id": number, "error": _reason(error)}, b""
        self._send(header, data)

    def _news(self) -> Json:
        with self._shelf_lock:
            news: Json = {"skills": [_text(name) for name in self._shelf.changes()]}
            path, stamp = f"{self._workspace}/MEMORY.md", None
            if os.path.isfile(path):
                status = os.stat(path)
                stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
            if stamp != self._memory_stamp:
                self._memory_stamp = stamp
                memory = files.read(path, 0, MAX_MEMORY)[1] if stamp else b""
                news["memory"] = memory.decode("utf-8-sig", "replace")
            return news

    def do_run(self, _: bytes, number: int, keep: int, max_lines: int) -> Answer:
        command = self._running[number]
        output = commands.Output(keep, max_lines, f"{self._spills}/{command.mark}.txt")
        code = command.finish(output)
        del self._running[number]
        used = []
        with contextlib.suppress(FileNotFoundError):
            log = f"{self._env['MOM_RUN']}/uses/{command.mark}"
            used = files.read(log, 0, 2**16)[1].decode(errors="replace").split()
            os.unlink(log)
        if (kept := output.close())["spill"]:  # a sandbox may never start again
            self._clear_old_spills()
        return {"code": code, "skills_used": used, **kept}, bytes(output.tail)

    def do_kill(self, _: bytes, target: int) -> Answer:
        if command := self._running.get(target):
            command.kill()
        return {}, b""

    def do_spawn(self, _: bytes, name: str, command: str, env: Json, size: list[int]) -> Answer:
        env, log = {**self._env, **env}, f"{self._spills}/{name}.log"
        self._programs[name] = Terminal(command, env, size) if size else Program(command, env, log)
        return {}, b""

    def do_resize(self, _: bytes, name: str, size: list[int]) -> Answer:
        if isinstance(program := self._programs[name], Terminal):
            program.resize(size)
        return {}, b""

    def do_feed(self, data: bytes, name: str) -> Answer:
        self._programs[name].feed(data)
        return {}, b""

    def do_drain(self, _: bytes, name: str) -> Answer:
        return {}, self._programs[name].drain()

    def do_end(self, _: bytes, name: str) -> Answer:
        return {"code": self._programs.pop(name).end()}, b""

    def do_busy(self, _: bytes) -> Answer:
        # With a process namespace of its own, the guest is process 2, below bubblewrap's init.
        busy = len(commands.processes()) > 2 if os.getpid() == 2 else self.offspring()
        return {"busy": bool(busy)}, b""

    def offspring(self) -> set[int]:
        return commands.carrying(f"MOM_RUN={self._env['MOM_RUN']}")

    def do_read(self, _: bytes, path: str, start: int, size: int) -> Answer:
        return files.read(path, start, size)

    def do_read_from_line(self, _: bytes, path: str, line: int, size: int) -> Answer:
        return files.read_from_line(path, line, size)

    def do_write(self, data: bytes, path: str, append: bool) -> Answer:
        return {"new": files.write(path, data, append)}, b""

    def do_survey(self, _: bytes) -> Answer:
        with self._shelf_lock:
            return {_text(name): digest for name, digest in self._shelf.digests.items()}, b""

    def do_take(self, _: bytes, name: str) -> Answer:
        with self._shelf_lock:
            digest, found = self._shelf.take(name)
        if odd := [path for path, _, _ in found if path != _text(path)]:
            raise ValueError(f"the name {_text(odd[0])} is not UTF-8. Rename it")
        listing = [(path, mode, len(data)) for path, mode, data in found]
        return {"digest": digest, "files": listing}, b"".join(data for _, _, data in found)

    def do_put(self, data: bytes, skills: list[Any]) -> Answer:
        digests, at = dict[str, object](), 0
        for name, expected, listing in skills:
            found = [(path, mode, data[at : (at := at + size)]) for path, mode, size in listing]
            digests[name] = None
            with self._shelf_lock, contextlib.suppress(OSError):  # such as a file in its way
                digests[name] = self._shelf.put(name, expected, found)
        return digests, b""

    def do_answer(self, data: bytes, ask: int, code: int) -> Answer:
        if asker := self._askers.pop(ask, None):
            with contextlib.suppress(OSError):
                asker.sendall(bytes([code]) + data)
                asker.shutdown(socket.SHUT_WR)
        return {}, b""

    def _listen(self, listener: socket.socket) -> None:
        for number in itertools.count(1):
            asker = self._askers[number] = listener.accept()[0]
            threading.Thread(target=self._pass_on, args=(number, asker), daemon=True).start()

    def _pass_on(self, number: int, asker: socket.socket) -> None:
        with asker, asker.makefile("rb") as stream, contextlib.suppress(OSError, ValueError):
            self._send({"id": number, "ask": json.loads(stream.readline(MAX_ASK))}, b"")
            stream.read(1)  # until it has its answer, or is killed
        if self._askers.pop(number, None):
            self._send({"id": number, "hung_up": True}, b"")


def _listener(folder: str) -> socket.socket:
    listener, here = socket.socket(socket.AF_UNIX), os.getcwd()
    os.chdir(folder)  # a socket's path may be only about 100 bytes long
    with contextlib.suppress(FileNotFoundError):
        os.unlink("socket")
    listener.bind("socket")
    os.chdir(here)
    listener.listen()
    return listener


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def main() -> None:
    requests, answers, lock = sys.stdin.buffer, sys.stdout.buffer, threading.Lock()

    def send(header: Json, data: bytes) -> None:
        encoded = json.dumps(header, ensure_ascii=False).encode(errors="replace")
        with lock:
            answers.write(frame(encoded, data))
            answers.flush()

    guest = Guest(send, json.loads(requests.readline()))
    while lengths := requests.read(LENGTHS.size):
        header_size, data_size = LENGTHS.unpack(lengths)
        guest.receive(json.loads(requests.read(header_size)), requests.read(data_size))
    commands.send_signal(guest.offspring(), signal.SIGKILL)
    os._exit(0)
