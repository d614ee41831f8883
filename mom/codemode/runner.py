"""A program: run scripts in QuickJS on WASM, one at a time, speaking lines of JSON.

The engine's own limits can be outrun, so the kernel's stand behind them.
"""

import asyncio
import itertools
import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

CPU_SECONDS = 10
MEMORY = 256 * 2**20
MAX_OUTPUT = 16 * 2**20
MAX_LINE = 64 * 2**20


async def main(cache: str) -> None:
    import quickjs_rs
    import wasmtime

    # Compiling the engine takes a second, and loading it from wasmtime's cache a fiftieth.
    config = wasmtime.Config()
    config.cache = cache
    quickjs_rs._wasmtime._SHARED_ENGINE = wasmtime.Engine(config)
    prelude = Path(__file__).with_name("prelude.js").read_text()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the engine inherits standard output
    reader, loop = asyncio.StreamReader(MAX_LINE), asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    numbers, waiting = itertools.count(), dict[int, asyncio.Future[str]]()
    written = 0

    def send(*line: object) -> None:
        print(json.dumps(line), file=answers, flush=True)

    async def host(request: str) -> str:
        send("ask", number := next(numbers), request)
        return await waiting.setdefault(number, loop.create_future())

    def emit(kind: str, value: Any) -> bool:
        nonlocal written
        if fits := (written := written + len(value := str(value)) + 20) <= MAX_OUTPUT:
            send(kind, 0, value)
        return fits

    async def run(code: str, saved: str) -> None:
        began = time.process_time()
        try:
            with (
                quickjs_rs.Runtime(memory_limit=MEMORY) as runtime,
                runtime.new_context(timeout=CPU_SECONDS) as context,
            ):
                context.register("__host", host)
                context.register("__emit", emit)
                script = f"await ({prelude})({json.dumps(saved)})({json.dumps(code)})"
                outcome = await context.eval_async(script)
        except Exception as error:
            problem = str(error) or type(error).__name__
            if time.process_time() - began > CPU_SECONDS * 0.9 or isinstance(
                error, quickjs_rs.TimeoutError
            ):
                problem = f"it computed for over {CPU_SECONDS} seconds"
            elif isinstance(error, quickjs_rs.DeadlockError):
                problem = "it awaits a promise that can never settle"
            elif isinstance(error, wasmtime.Trap):
                problem = "it recursed too deeply, or ran out of memory"
            outcome = json.dumps({"error": problem})
        waiting.clear()
        send("done", 0, outcome)

    running = set()
    while line := await reader.readline():
        match json.loads(line):
            case ["run", code, saved]:
                written, seconds = 0, int(time.process_time()) + CPU_SECONDS + 5
                resource.setrlimit(
                    resource.RLIMIT_CPU, (seconds, resource.getrlimit(resource.RLIMIT_CPU)[1])
                )
                running = {asyncio.create_task(run(code, saved))}
            case ["answer", number, answer] if number in waiting:
                if not (future := waiting.pop(number)).done():
                    future.set_result(answer)
    for task in running:
        task.cancel()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (3 * MEMORY, 3 * MEMORY))
    asyncio.run(main(sys.argv[1]))
