"""What the threads of one channel share, and what all channels share."""

import asyncio
import contextlib
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..agent.tool import Arguments, Output, Proceed, ToolError
from ..codemode.engine import Engine
from ..codemode.servers import Address, Server
from ..config import Config, read_text
from ..files import replace_file
from ..providers import Models
from ..sandbox import Ask, Backend, Printed, Sandbox, SandboxError
from ..skills.checks import sandbox_options
from ..skills.copies import Copies
from ..skills.drafts import Origin
from ..skills.extensions import Extensions, invocation
from ..skills.review import Review
from ..skills.scanner import Scanner
from ..skills.uses import Uses
from .inbox import Inbox
from .masking import Mask
from .messages import Front
from .secrets import Vault
from .spending import Ledger

SAVED_WORKSPACE = "workspace.tar.gz"  # a backup has this in place of the folder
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
        self.skills = Copies(
            channel,
            folder,
            self.sandbox,
            services.review,
            services.scanner,
            lambda data: self.mask().places_in(data),
        )
        self.extensions = Extensions(folder, self.sandbox, self.skills, services.review.library)
        self._servers: dict[str, Server] = {}
        self._saved = folder / SAVED_WORKSPACE if (folder / SAVED_WORKSPACE).exists() else None
        # The last sight of MEMORY.md, so that a prompt need not start the sandbox.
        self._memory_path = folder / "memory-seen.md"
        self.memory = read_text(self._memory_path)

    @property
    def front(self) -> Front:
        return self._front()

    def mask(self) -> Mask:
        return self.services.vault.mask(self.id)

    def env(self, thread: str) -> dict[str, str]:
        return self.services.vault.of(self.id) | {"MOM_THREAD": thread}

    def mcp_servers(self) -> dict[str, tuple[Address, str]]:
        """Each with a few words about it. Those of mom.yaml win a clash of names."""
        config, servers = self.services.config, {}
        for skill, name, command in self.extensions.declared("mcp"):
            secrets = tuple(self.services.vault.of(self.id).items())
            version = self.skills.draft_trees.get(
                skill.name
            ) or self.services.review.library.main.trees.get(skill.name, "")
            address = Address(invocation(skill, "-", command), settings=secrets, version=version)
            servers[name] = address, skill.description
        for name, server in config.settings.mcp.items():
            if {self.id, "*"} & set(server.channels):
                key = config.require(server.key_env, "its token") if server.key_env else ""
                headers = (("Authorization", f"Bearer {key}"),) if key else ()
                servers[name] = Address(url=server.url, settings=headers), server.description
        return servers

    async def mcp_server(self, name: str) -> Server:
        await self.close_servers(stale_only=True)
        if name not in self._servers:
            self._servers[name] = Server(name, self.mcp_servers()[name][0], self.sandbox)
        return self._servers[name]

    async def close_servers(self, *, stale_only: bool = False) -> None:
        wanted = (
            {name: address for name, (address, _) in self.mcp_servers().items()}
            if stale_only
            else {}
        )
        stale = [
            name for name, server in self._servers.items() if wanted.get(name) != server.address
        ]
        for server in [self._servers.pop(name) for name in stale]:
            await server.close()

    async def around_hooks(
        self, thread: str, tool: str, proceed: Proceed, arguments: Arguments
    ) -> Output:
        call, hooks = {"tool": tool, "arguments": arguments}, self.extensions.through_hooks
        call["arguments"] = arguments = (await hooks("tool_call", call, self.env(thread)))[
            "arguments"
        ]
        output = await proceed(arguments)
        result = await hooks(
            "tool_result", call | {"text": output.text, "failed": output.failed}, self.env(thread)
        )
        return replace(output, text=result["text"], failed=result["failed"])

    @contextlib.asynccontextmanager
    async def using_sandbox(self, origin: Origin, arguments: str = "") -> AsyncIterator[Sandbox]:
        """The skills are up to date on the way in, and what changed is noted on the way out."""
        sandbox = self.sandbox
        if self._saved:
            await self._restore()
        try:
            async with self.skills.call(origin, arguments):
                yield sandbox
        finally:
            if sandbox.memory is not None and self.memory != (
                seen := self.mask().hide(sandbox.memory)
            ):
                self.memory = seen
                await replace_file(self._memory_path, self.memory.encode())
            await self.extensions.notice_changes()
            if uses := sandbox.skill_uses:
                sandbox.skill_uses, offered = [], self.skills.offered()
                await self.services.uses.count([use for use in uses if use[0] in offered])

    async def around_call(
        self, origin: Origin, tool: str, proceed: Proceed, arguments: Arguments
    ) -> Output:
        try:
            target = str(arguments.get("path") or arguments.get("command", ""))
            async with self.using_sandbox(origin, target) as sandbox:
                output = await proceed(arguments)
                notes = self._lacking_secrets({name for name, _ in sandbox.skill_uses})
        except SandboxError as error:
            raise ToolError(f"Cannot use the sandbox: {error}") from None
        if tool == "read" and "{baseDir}" in output.text:  # some skills for other agents have this
            notes.append("[In a skill, {baseDir} is the skill's folder.]")
        return replace(output, text="\n".join([output.text, *notes])) if notes else output

    async def _restore(self) -> None:
        path = f"{self.sandbox.places.state}/output/{SAVED_WORKSPACE}"
        async with self.sandbox.editing:
            if not (saved := self._saved):
                return
            await self.sandbox.write(path, b"")
            with saved.open("rb") as file:
                while piece := await asyncio.to_thread(file.read, 2**20):
                    await self.sandbox.write(path, piece, append=True)
            unpack = f"tar --no-same-owner -xzf {shlex.quote(path)} && rm {shlex.quote(path)}"
            if (done := await self.sandbox.run(unpack, timeout=3600)).code:
                raise SandboxError(
                    f"cannot restore {saved}: {done.tail[-300:].decode(errors='replace')}"
                )
            saved.unlink()
            self._saved = None

    def _lacking_secrets(self, used: set[str]) -> list[str]:
        offered, held = self.skills.offered() if used else {}, self.services.vault.of(self.id)
        return [
            f"[{name} needs the secret {secret}. To get it, run: mom secret request {secret}]"
            for name in sorted(used & offered.keys())
            for secret in offered[name].listed("secrets")
            if secret not in held
        ]
