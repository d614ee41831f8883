"""A workspace as one file on the host. It travels through the guest, both ways."""

import asyncio
import shlex
from pathlib import Path

from .backend import SandboxError
from .client import Sandbox

NAME = "workspace.tar.gz"
_SECONDS = 3600


async def save(sandbox: Sandbox, target: Path) -> None:
    path = f"{sandbox.places.state}/output/{NAME}"
    try:
        # Exit code 1 means only that a file changed meanwhile.
        await _run(sandbox, f"tar -czf {shlex.quote(path)} . || [ $? = 1 ]")
        with target.open("wb") as file:
            async for piece in sandbox.read_chunks(path, (await sandbox.read(path, size=0)).size):
                await asyncio.to_thread(file.write, piece)
    finally:
        await _run(sandbox, f"rm -f {shlex.quote(path)}")


async def restore(sandbox: Sandbox, source: Path) -> None:
    """Unpack `source`, if it is still there, and remove it."""
    path = f"{sandbox.places.state}/output/{NAME}"
    async with sandbox.editing:
        if not source.exists():
            return
        await sandbox.write(path, b"")
        with source.open("rb") as file:
            while piece := await asyncio.to_thread(file.read, 2**20):
                await sandbox.write(path, piece, append=True)
        await _run(
            sandbox, f"tar --no-same-owner -xzf {shlex.quote(path)} && rm {shlex.quote(path)}"
        )
        source.unlink()


async def _run(sandbox: Sandbox, command: str) -> None:
    if (done := await sandbox.run(command, timeout=_SECONDS)).code:
        raise SandboxError(f"Cannot copy a workspace: {done.tail[-300:].decode(errors='replace')}")
