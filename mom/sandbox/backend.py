"""What a back end is: a way to launch the guest."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

# Reads the guest's modules from the first line of input, so that no back end has to ship files.
BOOTSTRAP = """\
import json, sys
package = sys.modules["guest"] = type(sys)("guest")
package.__path__ = []
for name, source in json.loads(sys.stdin.buffer.readline()):
    module = sys.modules["guest." + name] = type(sys)("guest." + name)
    module.__package__ = "guest"
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""
GUEST_ARGUMENTS = ("-I", "-S", "-X", "utf8", "-c", BOOTSTRAP)
# Enough for apt. Without SYS_ADMIN, NET_ADMIN and NET_RAW, mounts and routes stay as they were set.
CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL"),
    *("SETFCAP", "SETGID", "SETUID", "SYS_CHROOT"),
)


class SandboxError(Exception):
    """The message gives the cause and, where there is one, the fix."""


@dataclass(frozen=True)
class Places:
    """Folders as commands see them."""

    workspace: str = "/workspace"
    skills: str = "/skills"
    run: str = "/run/mom"  # gone at each stop
    state: str = "/var/lib/mom"  # lasts as long as the installs do


@dataclass(frozen=True)
class Options:
    network: bool = True
    open_ranges: tuple[str, ...] = ()  # private addresses that stay reachable
    env: Mapping[str, str] = field(default_factory=dict)
    memory_mb: int = 4096
    processes: int = 1024
    disk_mb: int = 20_480
    idle_seconds: float = 600


@dataclass(frozen=True)
class Launch:
    """A command whose standard input and output are the guest's."""

    argv: list[str]
    launcher_env: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # for commands
    files: Mapping[str, str] = field(default_factory=dict)  # written below `Places.run`
    guard: Callable[[], Awaitable[str]] | None = None  # returns why the guest must be stopped


class Backend(Protocol):
    """`folder` is where one sandbox keeps what lasts."""

    name: str

    async def check(self) -> None:
        """Raise SandboxError if this machine cannot run the back end."""

    async def prepare(self) -> None:
        """Build what all sandboxes share, unless it is there."""

    def places(self, folder: Path) -> Places: ...

    async def launch(self, folder: Path, options: Options) -> Launch: ...

    async def stopped(self, folder: Path) -> None:
        """The guest has ended. End whatever else of its sandbox is still running."""

    async def limits(self) -> list[str]:
        """Which of "memory", "processes" and "disk" are in force on this machine."""

    async def reset(self, folder: Path) -> None:
        """Drop the installs of a stopped sandbox, and keep its workspace and skills."""

    async def remove(self, folder: Path) -> None:
        """Drop everything of a stopped sandbox."""


async def call(*argv: str, stdin: int = asyncio.subprocess.DEVNULL) -> str:
    """Run a program on the host. If it fails, raise the last line that it said."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*argv, stdin=stdin, stdout=pipe, stderr=pipe)
    output, errors = await process.communicate()
    if process.returncode:
        raise SandboxError(last_line(errors) or f"{argv[0]} exited with {process.returncode}")
    return output.decode(errors="replace")


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
