"""What stands around every tool call, whether the model, a script or an MCP client makes it."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from typing import Any

from ..agent.tool import Arguments, Output, Proceed, ToolError, Wrapper
from ..origin import Origin
from ..sandbox import SandboxError
from .channel import Channel
from .masking import LABEL, LARGE, Mask


@dataclass(frozen=True)
class ToolPath:
    channel: Channel
    origin: Origin
    thread: str
    for_script: bool = False  # then a result is data, and gets no notes

    @property
    def wrappers(self) -> list[Wrapper]:
        """Outermost first."""
        return [self._with_skills, self._masked, self._through_hooks]

    async def _with_skills(self, tool: str, proceed: Proceed, arguments: Arguments) -> Output:
        target = str(arguments.get("path") or arguments.get("command", ""))
        try:
            async with self.channel.using_sandbox(self.origin, target) as sandbox:
                output = await proceed(arguments)
                notes = self._lacking_secrets({name for name, _ in sandbox.skill_uses})
        except SandboxError as error:
            raise ToolError(f"Cannot use the sandbox: {error}") from None
        if self.for_script:
            return output
        if tool == "read" and "{baseDir}" in output.text:  # some skills for other agents have this
            notes.append("[In a skill, {baseDir} is the skill's folder.]")
        return replace(output, text="\n".join([output.text, *notes])) if notes else output

    async def _masked(self, tool: str, proceed: Proceed, arguments: Arguments) -> Output:
        """In a file that holds a secret, its label is written back real. Elsewhere it stays."""
        mask, guarded = self.channel.mask(), tool == "bash"
        if tool in ("write", "edit") and LABEL.search(repr(arguments)):
            with contextlib.suppress(SandboxError):
                held = (await self.channel.sandbox.read(arguments["path"])).data
                if guarded := any(mask.places_in(held)):
                    arguments = _restored(arguments, mask) | {"path": arguments["path"]}
        if guarded and (label := LABEL.search(repr(arguments))):
            raise ToolError(
                f"{label[0]} only stands for a secret. In a command, use the secret's variable. "
                "To change a file that holds one, use edit."
            )
        output = await proceed(arguments)
        now = self.channel.mask()  # the call may have removed a secret, or another thread added one

        def hidden() -> Output:
            text = mask.hide_excerpt(output.text)
            return replace(output, text=text if now is mask else now.hide(text))

        return await asyncio.to_thread(hidden) if now and len(output.text) > LARGE else hidden()

    async def _through_hooks(self, tool: str, proceed: Proceed, arguments: Arguments) -> Output:
        hooks, env = self.channel.extensions.through_hooks, self.channel.env(self.thread)
        try:
            call = await hooks("tool_call", {"tool": tool, "arguments": arguments}, env)
            output = await proceed(call["arguments"])
            result = await hooks(
                "tool_result", call | {"text": output.text, "failed": output.failed}, env
            )
        except ToolError as blocked:
            return Output(str(blocked), failed=True)
        return replace(output, text=result["text"], failed=result["failed"])

    def _lacking_secrets(self, used: set[str]) -> list[str]:
        held = self.channel.services.vault.of(self.channel.id)
        return [
            f"[{skill.name} needs the secret {secret}. To get it, run: mom secret request {secret}]"
            for skill in filter(None, map(self.channel.skills.current, sorted(used)))
            for secret in skill.listed("secrets")
            if secret not in held
        ]


def _restored(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {key: _restored(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, mask) for item in value]
    return mask.restore(value)
