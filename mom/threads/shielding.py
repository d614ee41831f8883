"""Keep a channel's secrets out of what passes between the model and its tools."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..agent.model import Model, Request
from ..agent.records import Reply
from ..agent.tool import Arguments, Output, Proceed, ToolError
from ..sandbox import SandboxError
from .channel import Channel
from .masking import LABEL, Mask


async def around_call(
    channel: Channel, tool: str, proceed: Proceed, arguments: Arguments
) -> Output:
    """In a file that holds a secret, its label is written back real. Elsewhere it stays a label."""
    mask, guarded = channel.mask, tool == "bash"
    if tool in ("write", "edit") and LABEL.search(repr(arguments)):
        with contextlib.suppress(SandboxError):
            held = (await channel.sandbox.read(arguments["path"])).data
            if guarded := any(mask().places_in(held)):
                arguments = _restored(arguments, mask())
    if guarded and (label := LABEL.search(repr(arguments))):
        raise ToolError(
            f"{label[0]} only stands for a secret. In a command, use the secret's variable. "
            "To change a file that holds one, use edit."
        )
    try:
        output = await proceed(arguments)
    except ToolError as error:  # a hook's reason
        output = Output(str(error), failed=True)
    return replace(output, text=mask().hide_excerpt(output.text))


def _restored(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key == "path" else _restored(item, mask) for key, item in value.items()
        }
    return (
        [_restored(item, mask) for item in value]
        if isinstance(value, list)
        else mask.restore(value)
    )


class MaskedModel:
    """A model can piece a secret together from, say, its reverse. It is still not shown."""

    def __init__(self, model: Model, mask: Callable[[], Mask]) -> None:
        self._model, self._mask = model, mask
        self.name, self.ready, self.overflowed = model.name, model.ready, model.overflowed

    @property
    def window(self) -> int:
        return self._model.window

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        if not (mask := self._mask()):
            return await self._model.reply(request, on_text)
        held = ""

        def relay(text: str) -> None:
            nonlocal held
            shown, held = mask.hide_start(held + text)
            on_text(shown)

        reply = await self._model.reply(request, relay)
        on_text(mask.hide(held))
        reply.text = mask.hide(reply.text)
        for call in reply.calls:
            call.arguments = mask.hide(call.arguments)
        if mask.found_in(repr(reply.native)):
            reply.native = []
        return reply
