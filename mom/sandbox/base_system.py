"""The Debian system that all sandboxes start from. One is built once, and never changed."""

import asyncio
import fcntl
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from .backend import Places, SandboxError
from .network import Outside

log = logging.getLogger(__name__)

_PACKAGES = (
    "python3 python3-pip python3-venv ca-certificates curl git ripgrep nodejs npm tmux procps"
)
_RECIPE = (
    "--variant=apt",
    f"--include={_PACKAGES}",
    "--skip=cleanup/apt/lists",  # so that `apt-get install` works without an update first
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    """--aptopt=APT::Install-Recommends "false"; APT::Get::Assume-Yes "true";""",
    f"""--customize-hook=ln -sf {Places.run}/resolv.conf "$1/etc/resolv.conf" """,
    """--customize-hook=echo 127.0.0.1 localhost sandbox > "$1/etc/hosts" """,
    """--customize-hook=echo sandbox > "$1/etc/hostname" """,
    """--customize-hook=ln -s python3 "$1/usr/bin/python" """,
    """--customize-hook=sed -i /^Acquire/d "$1/etc/apt/apt.conf.d/99mmdebstrap" """,
    "--format=tar",
    "bookworm",
)
_KIND = hashlib.sha256(repr(_RECIPE).encode()).hexdigest()[:8]


class BaseSystems:
    def __init__(self, folder: Path, unpack: Callable[[Path, Path], Awaitable[None]]) -> None:
        self._folder, self._unpack = folder, unpack
        self._building = asyncio.Lock()

    def find(self, name: str) -> Path | None:
        return self._folder / name if (self._folder / f"{name}.ready").exists() else None

    async def newest(self, outside: Outside) -> Path:
        async with self._building:
            if base := self._ready():
                return base
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self._folder / "lock").open("w") as lock:  # homes can share a cache
                await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
                return self._ready() or await self._build(outside)

    def _ready(self) -> Path | None:
        marks = sorted(self._folder.glob(f"{_KIND}-*.ready"))
        return marks[-1].with_suffix("") if marks else None

    async def _build(self, outside: Outside) -> Path:
        log.info("Building the sandbox's base system. This happens once, and takes a few minutes.")
        base, archive = self._folder / f"{_KIND}-{int(time.time())}", self._folder / "base.tar"
        try:
            await _bootstrap(archive, outside)
            log.info("base system: unpacking")
            await self._unpack(archive, base)
        finally:
            archive.unlink(missing_ok=True)
        base.with_suffix(".ready").touch()
        log.info("The base system is ready.")
        return base


async def _bootstrap(archive: Path, outside: Outside) -> None:
    if not (program := shutil.which("mmdebstrap")):
        raise SandboxError(
            "Building the sandbox needs mmdebstrap. "
            "Run: sudo apt install mmdebstrap debian-archive-keyring"
        )
    settings = [f"--aptopt={setting}" for setting in outside.apt_settings]
    # As root, a mount namespace keeps an interrupted build from leaving mounts on the host.
    command = [program, "--mode=unshare"] if os.getuid() else ["unshare", "--mount", program]
    with archive.open("wb") as file:
        process = await asyncio.create_subprocess_exec(
            *command,
            *settings,
            *_RECIPE,
            env={**outside.env, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=file,
            stderr=asyncio.subprocess.PIPE,
        )
    assert process.stderr
    problems = []
    try:
        async for raw in process.stderr:
            level, _, text = raw.decode(errors="replace").strip().partition(": ")
            if level == "I" and text.endswith("..."):
                log.info("base system: %s", text)
            elif level == "E":
                problems.append(text)
    except asyncio.CancelledError:
        process.terminate()
        raise
    if await process.wait():
        cause = problems[0] if problems else f"mmdebstrap exited with {process.returncode}"
        raise SandboxError(
            f"Could not build the sandbox's base system ({cause}). Check the network and the "
            "disk, then run: mom sandbox build"
        )
