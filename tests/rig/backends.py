"""Cold start, time for a command and idle memory of each sandbox back end. Medians."""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path
from statistics import median

import psutil

from mom.config import Config
from mom.sandbox import Backend, Sandbox
from mom.sandbox.choice import Site, choose

from .cli import markdown_table
from .common import now

ENGINE = os.environ.get("PRIVATE_ENGINE", "")  # set by ops/engine
LOCAL, ENGINES = ("host", "bubblewrap"), ("podman", "docker", "kubernetes")
FEW, CROWD = 5, 50


def site() -> Site:
    config, image = Config.load(), os.environ.get("SANDBOX_IMAGE", "")
    envs = (config.plain_env, config.mirror_env)
    return Site(config.home, config.cache, *envs, image, config.engine_env)


def backend_named(name: str) -> Backend:
    return choose(name, site())


@contextlib.asynccontextmanager
async def sandboxes(backend: Backend, count: int) -> AsyncIterator[list[Sandbox]]:
    with tempfile.TemporaryDirectory() as home:
        made = [Sandbox(backend, Path(home, str(number))) for number in range(count)]
        try:
            yield made
        finally:
            await asyncio.gather(*(sandbox.remove() for sandbox in made))


async def milliseconds(work: Awaitable[object]) -> float:
    start = now()
    await work
    return (now() - start) * 1000


async def command(sandbox: Sandbox) -> None:
    assert (await sandbox.run("echo hi", timeout=60)).tail == b"hi\n"


def processes() -> set[psutil.Process]:
    """A private engine has a process namespace to itself, and starts its own children."""
    return set(psutil.process_iter() if ENGINE else psutil.Process().children(recursive=True))


def megabytes(members: set[psutil.Process]) -> float:
    total = 0
    for member in members:
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 2**20


async def measure(name: str) -> dict[str, float]:
    backend, figures = backend_named(name), {}
    await backend.check()
    await backend.prepare()
    async with sandboxes(backend, FEW) as few:
        before = processes()
        figures["first start, ms"] = median([await milliseconds(command(each)) for each in few])
        await asyncio.sleep(2)
        figures["idle memory, MB"] = megabytes(processes() - before) / FEW
        figures["command, ms"] = median([await milliseconds(command(few[0])) for _ in range(300)])
        starts = []
        for _ in range(3 if name in LOCAL else 1):
            await asyncio.gather(*(each.stop() for each in few))
            await asyncio.sleep(1 if name in LOCAL else 5)  # until they are quite gone
            starts += [await milliseconds(command(each)) for each in few]
        figures["cold start, ms"] = median(starts)
    if name in LOCAL:
        async with sandboxes(backend, CROWD) as crowd:
            for what in ("start", "command"):
                at_once = asyncio.gather(*map(command, crowd))
                figures[f"{CROWD} at once: {what}, ms"] = await milliseconds(at_once)
            figures[f"{CROWD} at once: memory, MB"] = megabytes(processes())
    return figures


def figures_of(name: str) -> dict[str, float]:
    if name in LOCAL:
        return asyncio.run(measure(name))
    engine = Path(__file__).parents[2] / "ops/engine"
    inside = [str(engine), name, sys.executable, "-m", "rig.backends", name]
    return json.loads(subprocess.run(inside, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=LOCAL + ENGINES)
    names = parser.parse_args().names
    if ENGINE:
        print(json.dumps(asyncio.run(measure(ENGINE))))
        return
    results = [figures_of(name) for name in names]
    keys = dict.fromkeys(key for result in results for key in result)
    rows = [[key, *(f"{r[key]:,.1f}" if key in r else "-" for r in results)] for key in keys]
    print(markdown_table([["", *names], *rows]))


if __name__ == "__main__":
    main()
