"""Run a script in a child process that holds no keys and can be killed."""

import asyncio
import contextlib
import json
import signal
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ..agent.tool import ToolError
from ..background import Background
from . import runner

MAX_CALLS = 100_000
CALLS_AT_ONCE = 32
SCRIPTS_IN_A_CHANNEL = 16
_KEPT_WARM, _WARM_SECONDS = 2, 300

Host = Callable[[str, list[Any]], Awaitable[object]]
Process = asyncio.subprocess.Process


@dataclass
class Outcome:
    texts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)  # "data:" and base64, or "path:" and a path
    stored: dict[str, str] = field(default_factory=dict)  # JSON; empty where a key was deleted
    error: str = ""


class Engine:
    def __init__(self, cache: Path) -> None:
        self._cache = cache / "codemode"
        self._warm: dict[Process, asyncio.Task[None]] = {}
        self._running, self._cooling = Counter[str](), Background()

    async def close(self) -> None:
        await self._cooling.close()
        for process in self._warm:
            await _end(process)

    async def run(
        self, channel: str, code: str, saved: dict[str, str], host: Host, seconds: float
    ) -> Outcome:
        if self._running[channel] >= SCRIPTS_IN_A_CHANNEL:
            raise ToolError(
                f"{SCRIPTS_IN_A_CHANNEL} scripts are running in this channel. Try later."
            )
        self._running[channel] += 1
        outcome, process, reusable = Outcome(), None, False
        try:
            async with asyncio.timeout(seconds):
                process = await self._process()
                await _converse(process, code, saved, host, outcome)
                reusable = not outcome.error
        except TimeoutError:
            outcome.error = f"it ran for over {seconds:g} seconds. Raise timeout_ms"
        finally:
            self._running[channel] -= 1
            if process and reusable and len(self._warm) < _KEPT_WARM:
                self._warm[process] = self._cooling.start(self._cool(process))
            elif process:
                await _end(process)
        return outcome

    async def _cool(self, process: Process) -> None:
        await asyncio.sleep(_WARM_SECONDS)
        del self._warm[process]
        await _end(process)

    async def _process(self) -> Process:
        while self._warm:
            process, cooling = self._warm.popitem()
            cooling.cancel()
            if process.returncode is None:
                return process
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (settings := self._cache / "wasmtime.toml").exists():
            settings.write_text(
                f"[cache]\ndirectory = {json.dumps(str(self._cache / 'compiled'))}\n"
            )
        pipe, argv = asyncio.subprocess.PIPE, ("-I", runner.__file__, str(settings))
        return await asyncio.create_subprocess_exec(
            sys.executable,
            *argv,
            env={},
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,
            limit=runner.MAX_LINE,
            start_new_session=True,
        )


async def _end(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


async def _converse(
    process: Process, code: str, saved: dict[str, str], host: Host, outcome: Outcome
) -> None:
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout
    calls, room, count = Background(), asyncio.Semaphore(CALLS_AT_ONCE), 0

    def send(*line: object) -> None:
        stdin.write(msgspec.json.encode(line) + b"\n")

    async def answer(number: int, request: str) -> None:
        async with room:
            try:
                result = {"value": await host(*msgspec.json.decode(request))}
            except (ToolError, ValueError, TypeError) as error:  # its arguments may be anything
                result = {"error": str(error)}
            except Exception as error:
                result = {"error": repr(error)}
            send("answer", number, msgspec.json.encode(result).decode())
            with contextlib.suppress(ConnectionError):
                await stdin.drain()

    send("run", code, json.dumps(saved))
    try:
        async for line in stdout:
            kind, number, value = json.loads(line)
            value = value.encode(errors="replace").decode()
            if kind == "done":
                ending = json.loads(value)
                outcome.stored = ending.get("stored", {})
                outcome.error = (
                    ending.get("error", "") and ending["error"].encode(errors="replace").decode()
                )
                return
            if kind != "ask":
                (outcome.texts if kind == "text" else outcome.images).append(value)
            elif (count := count + 1) <= MAX_CALLS:
                calls.start(answer(number, value))
            else:
                outcome.error = f"it made over {MAX_CALLS:,} calls"
                return
            if len(outcome.texts) % 500 == 499 or count % 500 == 499:
                await asyncio.sleep(0)  # buffered lines never yield to other threads
        spun = await process.wait() == -signal.SIGXCPU
        outcome.error = (
            f"it computed for over {runner.CPU_SECONDS} seconds" if spun else "it ran out of memory"
        )
    except ValueError:
        outcome.error = f"it sent over {runner.MAX_LINE >> 20} MB at once"
    finally:
        await calls.close()
