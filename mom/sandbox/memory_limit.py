"""Cap a sandbox's memory: through systemd where it runs, or else a version 1 cgroup."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from pathlib import Path

from .backend import SandboxError, call


class MemoryLimit:
    def __init__(self) -> None:
        self._scope: list[str] = []
        self._parent: Path | None = None
        self._probed = False

    async def in_force(self) -> bool:
        if not self._probed:
            self._scope, self._parent = await _working_scope(), _own_cgroup()
            self._probed = True
        return bool(self._scope or self._parent)

    async def apply(self, folder: Path, megabytes: int) -> tuple[list[str], str]:
        """What to put before the launcher, and a cgroup for it to join. Either may be empty."""
        if not await self.in_force():
            return [], ""
        if self._scope:
            caps = f"MemoryMax={megabytes}M", "MemorySwapMax=0", "OOMPolicy=continue"
            return [*self._scope, *(f"--property={cap}" for cap in caps), "--"], ""
        self.release(folder)
        (group := self._group(folder)).mkdir(exist_ok=True)
        (group / "memory.limit_in_bytes").write_text(f"{megabytes}M")
        (group / "memory.swappiness").write_text("0")
        return [], str(group / "cgroup.procs")

    def release(self, folder: Path) -> None:
        """Also removes the empty groups that a killed mom left, unless about to be used."""
        for group in self._parent.glob("mom-*") if self._parent else ():
            with contextlib.suppress(OSError):  # it is in use
                if group == self._group(folder) or group.stat().st_mtime < time.time() - 60:
                    group.rmdir()

    def _group(self, folder: Path) -> Path:
        assert self._parent
        return self._parent / f"mom-{hashlib.sha1(bytes(folder)).hexdigest()[:16]}"


async def _working_scope() -> list[str]:
    if not (Path("/run/systemd/system").is_dir() and (program := shutil.which("systemd-run"))):
        return []
    scope = [program, "--scope", "--quiet", "--collect"]
    if os.getuid():
        scope = ["/usr/bin/env", f"XDG_RUNTIME_DIR=/run/user/{os.getuid()}", *scope, "--user"]
    try:
        await call(*scope, "--property=MemoryMax=64M", "--property=OOMPolicy=continue", "/bin/true")
    except SandboxError:
        return []
    return scope


def _own_cgroup() -> Path | None:
    found = re.search(r"^\d+:memory:/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    group = Path("/sys/fs/cgroup/memory", found[1]) if found else None
    return group if group and os.access(group, os.W_OK) else None
