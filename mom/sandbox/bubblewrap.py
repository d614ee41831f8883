"""The default back end: a shared Debian base, and an overlay and a network for each channel."""

import asyncio
import contextlib
import itertools
import os
import pwd
import shutil
import sys
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

import msgspec

from . import network
from .backend import CAPABILITIES, GUEST_ARGUMENTS, Launch, Options, Places, SandboxError, call
from .base_system import BaseSystems
from .memory_limit import MemoryLimit
from .namespaces import ALIVE_FD, ID_COUNT

_ROOTS_FIRST_ID = 1_900_000_000  # far above the ranges that useradd and systemd hand out
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEPT = ("system", "workspace", "skills")
_OVER_LIMIT = "over-disk-limit"
_PACKAGES = {
    "bwrap": "bubblewrap",
    "slirp4netns": "slirp4netns",
    "ip": "iproute2",
    "newuidmap": "uidmap",
    "newgidmap": "uidmap",
    "tar": "tar",
    "find": "findutils",
    "du": "coreutils",
}
_ISOLATION = f"""
    --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --hostname sandbox
    --die-with-parent --new-session --sync-fd {ALIVE_FD} --proc /proc --dev /dev --cap-drop ALL
    {" ".join(f"--cap-add CAP_{name}" for name in CAPABILITIES)}
""".split()
# Binds are at the top level only: below it, a link left by the agent could redirect them.
_MOUNTS = """
    --bind root / --bind workspace /workspace --bind skills /skills
    --size 67108864 --tmpfs /run --perms 1777 --size 1073741824 --tmpfs /tmp
""".split()  # noqa: SIM905
_ENVIRONMENT = {
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, cache: Path, mirror_env: Mapping[str, str]) -> None:
        self._bases = BaseSystems(cache / "base", self._unpack)
        self._memory = MemoryLimit()
        self._look_outside = network.Lookout(mirror_env)

    async def check(self) -> None:
        probe = [self._programs["bwrap"], "--ro-bind", "/", "/", *_ISOLATION, "/bin/true"]
        argv = self._enter({}, probe, routes=[])
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            raise SandboxError(
                "This user cannot open /dev/net/tun, which sandboxes need for their network. "
                "Run: sudo modprobe tun && sudo chmod 666 /dev/net/tun"
            )
        try:
            await call(*argv)
        except SandboxError as error:
            raise SandboxError(
                f"This machine cannot run a bubblewrap sandbox ({error}). Allow user namespaces "
                "as docs/sandbox.md describes, or set MOM_SANDBOX=host to do without isolation."
            ) from None

    async def prepare(self) -> None:
        await self._bases.newest(await self._look_outside())

    def places(self, folder: Path) -> Places:
        return Places()

    async def launch(self, folder: Path, options: Options) -> Launch:
        outside, run = await self._look_outside(), Places.run
        folders = {name: folder / name for name in _KEPT}
        folders["base"] = await self._base_of(folder, outside)
        for path in folders.values():
            self._own(path)
        opened = (*options.open_ranges, *outside.mirrors)
        routes = await network.routes(self._programs["ip"], opened) if options.network else None
        guest = ["--setenv", "PATH", _SYSTEM_PATH, "/usr/bin/python3", *GUEST_ARGUMENTS]
        argv = [self._programs["bwrap"], *_MOUNTS, *_ISOLATION, *guest]
        scope, cgroup = await self._memory.apply(folder, options.memory_mb)
        # Over its limit, a sandbox can write only small files, which is enough to clean up.
        held = await self._megabytes(folder) if (folder / _OVER_LIMIT).exists() else 0
        if not (over := held > options.disk_mb):
            (folder / _OVER_LIMIT).unlink(missing_ok=True)
        rlimits = {"NPROC": options.processes, "FSIZE": (1 if over else options.disk_mb) << 20}
        return Launch(
            scope
            + self._enter(
                folders, argv, routes=routes, overlay=True, cgroup=cgroup, rlimits=rlimits
            ),
            guard=partial(self._watch_disk, folder, options.disk_mb, held),
            env=_ENVIRONMENT | outside.variables(run),
            files=outside.files(run) | {"resolv.conf": "nameserver 10.0.2.3\n"},
        )

    async def stopped(self, folder: Path) -> None:
        self._memory.release(folder)

    async def limits(self) -> list[str]:
        return ["memory"] * await self._memory.in_force() + ["processes", "disk"]

    async def reset(self, folder: Path) -> None:
        await self._empty(folder / "system")
        (folder / "base").unlink(missing_ok=True)

    async def remove(self, folder: Path) -> None:
        for name in _KEPT:
            await self._empty(folder / name)
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def _watch_disk(self, folder: Path, limit: int, held: int) -> str:
        """Measuring is slow, so it waits until the disk's free space has moved by a hundredth."""
        mark, over = shutil.disk_usage(folder).free, held > limit
        for tick in itertools.count(1):
            await asyncio.sleep(1)
            free = shutil.disk_usage(folder).free
            if abs(mark - free) > (limit << 20) / 100 or tick % (10 if over else 600) == 0:
                mark = free
                with contextlib.suppress(SandboxError):
                    now = await self._megabytes(folder)
                    if now > max(limit, held + 1):
                        break
                    if over and now <= limit:
                        (folder / _OVER_LIMIT).unlink()
                        return "it is back under its disk limit"
        with contextlib.suppress(OSError):
            (folder / _OVER_LIMIT).touch()
        return f"it holds over {limit} MB. Until you delete some, a file can have only 1 MB"

    async def _megabytes(self, folder: Path) -> int:
        own = {name: folder / name for name in _KEPT}
        # Files come and go, so du may fail.
        count = f"{self._programs['du']} -smc {' '.join(own)} 2>/dev/null; true"
        return int((await call(*self._enter(own, ["/bin/sh", "-c", count]))).split()[-2])

    async def _base_of(self, folder: Path, outside: network.Outside) -> Path:
        """Installs only make sense over the base that they were made on, so a sandbox keeps it."""
        pin = folder / "base"
        with contextlib.suppress(FileNotFoundError):
            if base := self._bases.find(pin.read_text()):
                return base
        base = await self._bases.newest(outside)
        await self.reset(folder)
        folder.mkdir(parents=True, exist_ok=True)
        pin.write_text(base.name)
        return base

    async def _unpack(self, archive: Path, base: Path) -> None:
        for old in base.parent.glob("*-*"):  # what an interrupted build left
            if old.is_dir() and not old.with_suffix(".ready").exists():
                await self._empty(old)
                old.rmdir()
        self._own(base)
        tar = [self._programs["tar"], "--numeric-owner", "--exclude=./dev/*", "-xpC", "base"]
        with archive.open("rb") as file:
            await call(*self._enter({"base": base}, tar), stdin=file.fileno())

    async def _empty(self, folder: Path) -> None:
        if folder.exists():
            find = [self._programs["find"], "doomed", "-mindepth", "1", "-delete"]
            await call(*self._enter({"doomed": folder}, find))

    def _own(self, folder: Path) -> None:
        """Make a folder that belongs to the sandbox's root."""
        folder.mkdir(parents=True, exist_ok=True)
        if os.getuid() == 0:
            os.chown(folder, *self._first_ids)

    def _enter(
        self,
        folders: Mapping[str, Path],
        argv: list[str],
        *,
        routes: list[str] | None = None,
        overlay: bool = False,
        cgroup: str = "",
        rlimits: Mapping[str, int] | None = None,
    ) -> list[str]:
        spec = {
            "folders": {name: str(path) for name, path in folders.items()},
            "overlay": overlay,
            "routes": routes,
            "cgroup": cgroup,
            "rlimits": rlimits or {},
            "ids": self._first_ids,
            "programs": self._programs,
            "argv": argv,
        }
        program = str(Path(__file__).with_name("namespaces.py"))
        return [sys.executable, "-I", "-S", program, msgspec.json.encode(spec).decode()]

    @cached_property
    def _programs(self) -> dict[str, str]:
        needed = [name for name in _PACKAGES if os.getuid() or _PACKAGES[name] != "uidmap"]
        found = {name: shutil.which(name, path=_SYSTEM_PATH) or "" for name in needed}
        if missing := " ".join(sorted({_PACKAGES[name] for name in needed if not found[name]})):
            raise SandboxError(f"The sandbox needs more programs. Run: sudo apt install {missing}")
        return found

    @cached_property
    def _first_ids(self) -> tuple[int, int]:
        if os.getuid() == 0:
            return _ROOTS_FIRST_ID, _ROOTS_FIRST_ID
        return _subordinate_id(Path("/etc/subuid")), _subordinate_id(Path("/etc/subgid"))


def _subordinate_id(table: Path) -> int:
    user = pwd.getpwuid(os.getuid()).pw_name
    for line in table.read_text().splitlines() if table.exists() else ():
        match line.split(":"):
            case [owner, first, count] if owner in (user, str(os.getuid())):
                if int(count) >= ID_COUNT - 1:
                    return int(first)
    raise SandboxError(
        f"{table} gives {user} no range of ids, which the sandbox needs. Run: sudo usermod "
        f"--add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {user}"
    )
