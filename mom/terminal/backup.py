"""A copy of the home, made while it is in use. Unpacking it into an empty folder restores it."""

import asyncio
import contextlib
import os
import sqlite3
import tarfile
import tempfile
from pathlib import Path

from ..sandbox import Sandbox, SandboxError, archive
from ..threads.router import Router

_PLAIN = ("mom.yaml", ".env", "secret.key", "AGENTS.md", "threads")


async def back_up(router: Router, target: Path) -> list[str]:
    """Returns the workspaces that it had to leave out, with why."""
    left_out = []
    home, library = router.services.config.home, router.services.review.library
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=target.parent)))
        staged = scratch / "backup.tar"
        tar = stack.enter_context(tarfile.open(staged, "w"))
        # The database goes first: whatever it refers to is then in the rest, which only grows.
        await asyncio.to_thread(_copy_database, home / "state.db", scratch / "state.db")
        await asyncio.to_thread(tar.add, scratch / "state.db", "state.db")
        await library.run(lambda _: tar.add(home / "skills", "skills"))  # no commit meanwhile
        for folder in sorted((home / "channels").glob("*")):
            saved = folder / archive.NAME  # from a restore, if the channel is unused since
            try:
                if not saved.exists():
                    saved = scratch / "workspace"
                    await _save_workspace(router.channel(folder.name).sandbox, saved)
            except SandboxError as error:
                left_out.append(f"{folder.name} ({error})")
                continue
            await asyncio.to_thread(tar.add, saved, f"channels/{folder.name}/{archive.NAME}")
        channels = [*home.glob("channels/*/memory-seen.md"), *home.glob("channels/*/switches.json")]
        for path in (*(home / name for name in _PLAIN), *channels):
            if path.exists():
                await asyncio.to_thread(tar.add, path, str(path.relative_to(home)))
        tar.close()
        staged.chmod(0o600)
        os.replace(staged, target)
    return left_out


def _copy_database(source: Path, target: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(source)) as live,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        live.backup(copy)


async def _save_workspace(sandbox: Sandbox, target: Path) -> None:
    was_running = sandbox.running
    await archive.save(sandbox, target)
    if not was_running:
        await sandbox.stop_if_unused()
