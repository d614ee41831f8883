"""What the container and Kubernetes back ends share: a command-line client, and names."""

import asyncio
import contextlib
import hashlib
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .backend import SandboxError, last_line


@dataclass(frozen=True)
class Client:
    """`docker`, `podman` or `kubectl`."""

    program: str
    env: Mapping[str, str]

    def argv(self, *arguments: str) -> list[str]:
        if not (path := shutil.which(self.program, path=self.env.get("PATH"))):
            raise SandboxError(f"{self.program} is not on PATH")
        return [path, *arguments]

    async def __call__(
        self, *arguments: str, stdin: bytes = b"", patience: float = 120, check: bool = True
    ) -> str:
        """Its output. A failure raises the last line that it said, unless `check` is off."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self.argv(*arguments), env=self.env, stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            output, errors = await asyncio.wait_for(process.communicate(stdin), patience)
        except TimeoutError:
            raise SandboxError(f"{self.program} gave no answer in {patience:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if check and process.returncode:
            cause = last_line(_HINTS.sub(b"", errors)) or f"exit code {process.returncode}"
            raise SandboxError(f"{self.program} {arguments[0]}: {cause}")
        return output.decode(errors="replace")


_HINTS = re.compile(rb"^(See|Run) '.*--help'.*", re.M)  # these follow the cause


def name_of(folder: Path) -> str:
    """A sandbox's name outside. The whole path goes in, so two homes never share one."""
    channel = re.sub("[^a-z0-9]", "", folder.name.lower())[:20]
    return f"mom-{channel}-{digest(bytes(folder.resolve()))}"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
