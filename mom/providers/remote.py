"""A model behind an API: loading its SDK, checking it, and pricing its replies."""

import asyncio
import gc
import logging
import re
import time
import uuid
from functools import cache
from importlib import import_module
from types import ModuleType

from ..agent.history import without_images
from ..agent.model import Fault, ModelError, Request
from ..agent.records import Reply, Usage
from ..config import ModelFacts, SetupError
from . import errors
from .llama import LlamaServer
from .wire import Endpoint, OnText, Profile, Wire, whole_characters

log = logging.getLogger(__name__)

ASSUMED_WINDOW = 128_000
_LEAST_WINDOW = 4096
_DESCRIBE_SECONDS, _DESCRIBE_AGAIN_AFTER = 5, 30
_STATED_WINDOW = re.compile(
    r"(?:> |maximum (?:context|prompt) length is |context size \(|n_ctx\W+|allowed \()(\d{4,})"
)


@cache
def _module_for(api: str) -> ModuleType:
    """An SDK makes a mass of objects that stay. Scanning them for garbage would take a sixth of
    start-up, and later stall the event loop at each full collection."""
    gc.disable()
    try:
        return import_module(f".{api}", __package__)
    finally:
        gc.freeze()
        gc.enable()


class RemoteModel:
    def __init__(
        self,
        endpoint: Endpoint,
        model_id: str,
        facts: ModelFacts,
        server: LlamaServer | None = None,
        wire: Wire | None = None,
    ) -> None:
        self.name = f"{endpoint.provider}/{model_id}"
        self.window = facts.window or ASSUMED_WINDOW
        self._endpoint, self._facts = endpoint, facts
        self._profile = Profile(model_id, effort=facts.effort)
        self._loading: asyncio.Task[Wire] | None = None
        self._server, self._given = server, wire
        self._refusal = self.doubt = ""  # what the provider said against it; why it could not say
        self._assumed = True  # nobody has said what the window is
        self._ask_again_at = float("inf")

    async def ready(self) -> None:
        wire = await self._wire()
        if time.monotonic() > self._ask_again_at:  # the provider was down at start
            self._ask_again_at = float("inf")
            await self._learn(wire)

    def overflowed(self, complaint: str, tokens: int) -> None:
        if stated := _STATED_WINDOW.search(complaint):
            self.window, self._assumed = min(self.window, int(stated[1])), False
        elif self._assumed:
            self.window = min(self.window, max(tokens, _LEAST_WINDOW))
        self._profile.window = self.window

    async def check(self) -> None:
        """Raise SetupError if the provider says that the key or the model's name is wrong."""
        await self.ready()
        if self._profile.retired:
            raise SetupError(f"{self.name} is retired. Change MOM_MODEL, or `model` in mom.yaml.")
        if self._refusal:
            raise SetupError(self._refusal)

    async def reply(self, request: Request, on_text: OnText) -> Reply:
        wire = await self._wire()
        if not self._profile.images:
            messages = [
                without_images(m, "This model cannot see images.") for m in request.messages
            ]
            request = Request(request.system, request.tools, messages, request.cache_key)
        try:
            reply = await wire.reply(self._profile, request, lambda t: on_text(whole_characters(t)))
        except ModelError:
            raise
        except Exception as error:  # three layers of libraries, and whatever the server sent
            log.debug("The request failed", exc_info=True)
            raise errors.classify(error, self._endpoint, self._profile.id) from error
        if reply.stop == "length" and not (reply.text or reply.calls or reply.usage.output):
            raise ModelError(Fault.OVERFLOW, "The model had no room left to answer.")
        return self._finished(reply)

    async def draw(self, prompt: str, size: str | None) -> tuple[bytes, Reply]:
        """A PNG, and an empty reply that says what it cost."""
        if not (draw := getattr(await self._wire(), "draw", None)):
            raise ModelError(Fault.LASTING, f"{self.name} cannot make images.")
        try:
            data, usage = await draw(self._profile, prompt, size)
        except Exception as error:
            raise errors.classify(error, self._endpoint, self._profile.id) from error
        return data, self._finished(Reply("", usage=usage))

    async def close(self) -> None:
        if self._server:
            await self._server.stop()
        if self._loading and not self._loading.cancel():
            await self._loading.result().close()

    def _finished(self, reply: Reply) -> Reply:
        from . import prices

        reply.model, reply.text = self.name, whole_characters(reply.text)
        seen = set()
        for call in reply.calls:
            if not call.id or call.id in seen:  # some local servers give none, or one for all
                call.id = uuid.uuid4().hex
            seen.add(call.id)
            call.arguments = whole_characters(call.arguments)
        price = prices.look_up(self._endpoint.provider, self._profile.id, reply.usage)
        reply.cost = float(price.total_price) if price and reply.usage.input else None
        return reply

    async def _wire(self) -> Wire:
        if self._server:
            await self._server.ensure_running()
        self._loading = self._loading or asyncio.create_task(self._load())
        return (
            self._loading.result() if self._loading.done() else await asyncio.shield(self._loading)
        )

    async def _load(self) -> Wire:
        wire = self._given or await asyncio.to_thread(self._connect)
        await self._learn(wire)
        return wire

    async def _learn(self, wire: Wire) -> None:
        profile, facts = self._profile, self._facts
        profile.window = None if self._assumed else profile.window
        listed, _ = await asyncio.gather(asyncio.to_thread(self._listed_window), self._ask(wire))
        known = facts.window or profile.window or listed
        self.window = profile.window = known or self.window
        self._assumed = not known
        profile.images = profile.images if facts.images is None else facts.images

    def _connect(self) -> Wire:
        wire: Wire = _module_for(self._endpoint.api).Api(self._endpoint)
        return wire

    def _listed_window(self) -> int | None:
        from . import prices

        price = prices.look_up(self._endpoint.provider, self._profile.id, Usage())
        return price.model.context_window if price else None

    async def _ask(self, wire: Wire) -> None:
        try:
            async with asyncio.timeout(_DESCRIBE_SECONDS):
                await wire.describe(self._profile)
        except Exception as error:
            status, message = errors.status_of(error), errors.message_of(error)
            # A key may lack just this permission, and a server may lack just this route.
            bad_key = status == 401 and "scope" not in message
            bad_name = status == 404 and self._profile.id in message and "/models/" not in message
            if bad_key or bad_name:
                self._refusal = str(errors.classify(error, self._endpoint, self._profile.id))
            else:
                if status == 200 or status >= 429:
                    self._ask_again_at = time.monotonic() + _DESCRIBE_AGAIN_AFTER
                self.doubt = message
                log.debug("Could not check %s, and going on: %s", self.name, message)
