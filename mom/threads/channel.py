"""What the threads of one channel share, and what all channels share."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from ..agent.tool import Arguments, Output, Proceed, ToolError
from ..config import Config, read_text
from ..files import replace_file
from ..providers import Models
from ..sandbox import Ask, Backend, Printed, Sandbox, SandboxError
from ..skills.checks import sandbox_options
from ..skills.copies import Copies
from ..skills.drafts import Origin
from ..skills.review import Review
from ..skills.scanner import Scanner
from ..skills.uses import Uses
from .inbox import Inbox
from .messages import Front
from .spending import Ledger

_FILE_NAME = re.compile(r"\w[\w.-]{0,200}", re.A)


@dataclass(frozen=True)
class Services:
    config: Config
    backend: Backend
    models: Models
    inbox: Inbox
    ledger: Ledger
    review: Review
    scanner: Scanner
    uses: Uses


def transcript_path(home: Path, channel: str, thread: str) -> Path:
    if not (_FILE_NAME.fullmatch(channel) and _FILE_NAME.fullmatch(thread)):
        raise ValueError(f"{channel}/{thread} cannot name a thread")
    return home / "threads" / channel / f"{thread}.jsonl"


class Channel:
    def __init__(
        self,
        channel: str,
        services: Services,
        front: Callable[[], Front],
        act: Callable[[Ask], Awaitable[Printed]],
    ) -> None:
        self.id, self.services, self._front = channel, services, front
        config = services.config
        folder = config.home / "channels" / channel
        self.sandbox = Sandbox(
            services.backend, folder, lambda: sandbox_options(config, channel), act
        )
        self.skills = Copies(channel, folder, self.sandbox, services.review, services.scanner)
        # The last sight of MEMORY.md, so that a prompt need not start the sandbox.
        self._memory_path = folder / "memory-seen.md"
        self.memory = read_text(self._memory_path)

    @property
    def front(self) -> Front:
        return self._front()

    @contextlib.asynccontextmanager
    async def using_sandbox(self, origin: Origin, arguments: str = "") -> AsyncIterator[Sandbox]:
        """The skills are up to date on the way in, and what changed is noted on the way out."""
        sandbox = self.sandbox
        try:
            async with self.skills.call(origin, arguments):
                yield sandbox
        finally:
            if sandbox.memory not in (None, self.memory):
                self.memory = sandbox.memory or ""
                await replace_file(self._memory_path, self.memory.encode())
            if uses := sandbox.skill_uses:
                sandbox.skill_uses, offered = [], self.skills.offered()
                await self.services.uses.count([use for use in uses if use[0] in offered])

    async def around_call(
        self, origin: Origin, tool: str, proceed: Proceed, arguments: Arguments
    ) -> Output:
        try:
            target = arguments.get("path") or arguments.get("command", "")
            async with self.using_sandbox(origin, target):
                output = await proceed(arguments)
        except SandboxError as error:
            raise ToolError(f"Cannot use the sandbox: {error}") from None
        if tool == "read" and "{baseDir}" in output.text:  # some skills for other agents have this
            return Output(f"{output.text}\n[In a skill, {{baseDir}} is the skill's folder.]")
        return output
