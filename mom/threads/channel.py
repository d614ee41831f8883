"""What the threads of one channel share, and what all channels share."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..agent.transcript import Transcript
from ..background import Turnstile
from ..codemode.engine import Engine
from ..config import Config, read_text
from ..files import replace_file
from ..origin import Origin
from ..providers import Models
from ..sandbox import Ask, Backend, Printed, Sandbox, archive
from ..sandboxes import options_for
from ..skills.copies import Copies
from ..skills.extensions import Extensions
from ..skills.review import Review
from ..skills.scanner import Scanner
from ..skills.uses import Uses
from .inbox import Inbox
from .masking import Mask
from .mcp_servers import McpServers
from .messages import Front
from .secrets import Vault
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
    vault: Vault
    engine: Engine
    turnstile: Turnstile = field(default_factory=Turnstile)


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
        self.sandbox = Sandbox(services.backend, folder, lambda: options_for(config, channel), act)
        self.skills = Copies(
            channel,
            folder,
            self.sandbox,
            services.review,
            services.scanner,
            lambda data: self.mask().places_in(data),
        )
        self.extensions = Extensions(folder, self.sandbox, self.skills, services.review.library)
        secrets = partial(services.vault.of, channel)
        self.servers = McpServers(channel, config, self.sandbox, self.extensions, secrets)
        self._backup = folder / archive.NAME if (folder / archive.NAME).exists() else None
        # The last sight of MEMORY.md, so that a prompt need not start the sandbox.
        self._memory_path = folder / "memory-seen.md"
        self.memory = read_text(self._memory_path)

    @property
    def front(self) -> Front:
        return self._front()

    def mask(self) -> Mask:
        return self.services.vault.mask(self.id)

    def model_of(self, transcript: Transcript) -> str:
        return transcript.state.get("model") or self.services.config.of(self.id).model

    def env(self, thread: str) -> dict[str, str]:
        return self.services.vault.of(self.id) | {"MOM_THREAD": thread}

    @contextlib.asynccontextmanager
    async def using_sandbox(self, origin: Origin, arguments: str = "") -> AsyncIterator[Sandbox]:
        """The skills are up to date on the way in, and what changed is noted on the way out."""
        sandbox = self.sandbox
        if self._backup:
            await archive.restore(sandbox, self._backup)
            self._backup = None
        try:
            async with self.skills.call(origin, arguments):
                yield sandbox
        finally:
            seen = self.memory if sandbox.memory is None else self.mask().hide(sandbox.memory)
            if seen != self.memory:
                self.memory = seen
                await replace_file(self._memory_path, self.memory.encode())
            await self.extensions.notice_changes()
            if uses := sandbox.skill_uses:
                sandbox.skill_uses = []
                await self.services.uses.count([use for use in uses if self.skills.current(use[0])])
