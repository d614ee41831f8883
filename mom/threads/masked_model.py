"""A model can piece a secret together from, say, its reverse. It is still not shown or saved."""

from collections.abc import Callable

from ..agent.model import Model, Request
from ..agent.records import Reply
from .masking import Mask


class MaskedModel:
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
