"""A copy of the home, made while it is in use. Unpacking it into an empty folder restores it."""

import asyncio
import contextlib
import os
import shlex
import sqlite3
import tarfile
import tempfile
from pathlib import Path

from ..sandbox import SandboxError
from ..threads.channel import SAVED_WORKSPACE, Channel
from ..threads.router import Router

_PLAIN = ("mom.yaml", ".env", "secret.key", "AGENTS.md", "threads")
_SECONDS = 3600


async def back_up(router: Router, target: Path) -> None:
    """The database goes first: whatever it refers to is then in the rest, which only grows."""
    home, library = router.services.config.home, router.services.review.library
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=target.parent)))
        staged = scratch / "backup.tar"
        archive = stack.enter_context(tarfile.open(staged, "w"))
        await asyncio.to_thread(_copy_database, home / "state.db", scratch / "state.db")
        await asyncio.to_thread(archive.add, scratch / "state.db", "state.db")
        await library.run(lambda _: archive.add(home / "skills", "skills"))  # no commit meanwhile
        for folder in sorted((home / "channels").glob("*")):
            saved = folder / SAVED_WORKSPACE  # from a restore, if the channel is unused since
            if not saved.exists():
                await _save_workspace(router.channel(folder.name), saved := scratch / "workspace")
            await asyncio.to_thread(archive.add, saved, f"channels/{folder.name}/{SAVED_WORKSPACE}")
        channels = [*home.glob("channels/*/memory-seen.md"), *home.glob("channels/*/switches.json")]
        for path in (*(home / name for name in _PLAIN), *channels):
            if path.exists():
                await asyncio.to_thread(archive.add, path, str(path.relative_to(home)))
        archive.close()
        staged.chmod(0o600)
        os.replace(staged, target)


def _copy_database(source: Path, target: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(source)) as live,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        live.backup(copy)


async def _save_workspace(channel: Channel, target: Path) -> None:
    """Through the guest, like every other reading of what a sandbox can write."""
    sandbox, was_running = channel.sandbox, channel.sandbox.running
    path = f"{sandbox.places.state}/output/backup.tar.gz"
    try:
        done = await sandbox.run(f"tar -czf {shlex.quote(path)} .", timeout=_SECONDS)
        if done.code > 1:  # 1 means only that a file changed meanwhile
            raise SandboxError(
                f"Cannot copy {channel.id}'s workspace: {done.tail[-300:].decode(errors='replace')}"
            )
        with target.open("wb") as file:
            async for piece in sandbox.read_chunks(path, (await sandbox.read(path, size=0)).size):
                await asyncio.to_thread(file.write, piece)
    finally:
        await sandbox.run(f"rm -f {shlex.quote(path)}", timeout=60)
    if not was_running:
        await sandbox.stop_if_unused()
