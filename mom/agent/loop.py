"""The loop: ask the model, run its calls, and repeat until it makes none."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from . import compaction
from .history import Repairer
from .model import Fault, Model, ModelError, Request
from .records import Call, Reply, Result, Said, Simplified, Stop
from .tool import Toolbox
from .transcript import Transcript, simplified

RETRY_DELAYS = (1, 2, 4, 8)
MAX_RETRY_AFTER = 120
_A_WAIT = 1  # seconds

_NOT_RUN = {
    Stop.LENGTH: "Not run: your reply was cut off by the token limit. Send it in smaller parts.",
    Stop.REFUSAL: "Not run: the provider refused this reply.",
}
_REPEATED = "\n[Same call and same result as your last one. Do not repeat it: "
_INSTEAD = {  # by whether it failed
    False: "answer in words now, and quote the result.]",
    True: "answer in words now with this error, or try another way.]",
}
_STOPPED = "Stopped before it finished. It may have done some of its work."


@dataclass(frozen=True)
class Text:
    """A piece of the reply that is being written."""

    text: str


@dataclass(frozen=True)
class Retry:
    """The reply that was being written is void."""

    reason: str


Event = Text | Retry | Reply | Call | Result


class Caller(Protocol):
    async def before_step(self) -> None:
        """Add whatever the model should hear first."""

    async def before_request(self) -> None:
        """Raise to end the run."""

    async def after_compaction(self) -> None:
        """The history has been rewritten anyway, so now the prompt may be too."""

    def spent(self, reply: Reply) -> None:
        """Called for every reply that is paid for, summaries too."""

    def watch(self, event: Event) -> None: ...


class Agent:
    """`models` is the model and then its fallbacks. One that stays down is dropped."""

    def __init__(
        self, transcript: Transcript, models: list[Model], tools: Toolbox[Any], caller: Caller
    ) -> None:
        self._transcript, self._models, self._tools = transcript, models, tools
        self._caller, self._repair = caller, Repairer()
        self.summary_failure = ""

    @property
    def model(self) -> Model:
        return self._models[0]

    async def run(self) -> None:
        while self._has_work():
            await self._caller.before_step()
            reply = await self._next_reply()
            self._record(reply)
            await self._run_calls(reply)

    async def compact(self) -> None:
        await self.model.ready()
        summary = await compaction.summarise(self._transcript, self.model.window, self._ask)
        self._transcript.append(summary)
        await self._caller.after_compaction()

    def _has_work(self) -> bool:
        last = self._transcript.messages[-1]
        return not isinstance(last, Reply) or bool(last.calls) or last.stop is Stop.PAUSE

    def _record(self, record: Reply | Result) -> None:
        self._transcript.append(record)
        self._caller.watch(record)

    async def _run_calls(self, reply: Reply) -> None:
        waiting = {call.id for call in reply.calls}

        async def run(call: Call) -> None:
            self._caller.watch(call)
            if reason := _NOT_RUN.get(reply.stop):  # cut-off arguments can still parse
                result = Result(call.id, reason, failed=True)
            else:
                result = await self._tools.answer(call)
                if self._repeats(call, result):
                    result.text += _REPEATED + _INSTEAD[result.failed]
            waiting.discard(call.id)
            self._record(result)

        try:
            for batch in self._tools.batches(reply.calls):
                await asyncio.gather(*map(run, batch))
        except asyncio.CancelledError:
            for call_id in sorted(waiting):
                self._record(Result(call_id, _STOPPED, failed=True))
            raise

    def _repeats(self, call: Call, result: Result) -> bool:
        """Whether the step before was this very call, with this very result."""
        if result.seconds >= _A_WAIT:  # polling is no loop
            return False
        match self._transcript.turn[-3:]:
            case [Reply(calls=[earlier]), Result(text=text), Reply(calls=[_])]:
                same = (earlier.name, earlier.arguments) == (call.name, call.arguments)
                return same and text.partition(_REPEATED)[0] == result.text
        return False

    async def _next_reply(self) -> Reply:
        """Every remedy changes the request, and each is tried a fixed number of times."""
        overflows, simply = 0, False
        while True:
            await self.model.ready()
            await self._compact_if_due()
            try:
                request = self._request(simply)
                reply = await self._ask(request, lambda text: self._caller.watch(Text(text)))
            except ModelError as error:
                self._caller.watch(Retry(str(error)))
                if error.fault is Fault.OVERFLOW and (overflows := overflows + 1) <= 2:
                    self.model.overflowed(str(error), compaction.context_tokens(self._transcript))
                    await self.compact()
                elif error.fault is Fault.MALFORMED and not simply and self._can_simplify():
                    simply = True
                elif error.fault is Fault.PASSING and len(self._models) > 1:
                    del self._models[0]
                else:
                    raise
            else:
                if simply:  # only now is it known that this was the cause
                    self._transcript.append(Simplified())
                return reply

    def _request(self, simply: bool) -> Request:
        start, path = self._transcript.start, self._transcript.path
        assert start
        messages = self._transcript.messages
        messages = self._repair(simplified(messages) if simply else messages, self.model)
        return Request(start.system, start.tools, messages, f"{path.parent.name}/{path.stem}")

    async def _compact_if_due(self) -> None:
        if not self.summary_failure and compaction.is_due(self._transcript, self.model.window):
            try:
                await self.compact()
            except ModelError as error:
                self.summary_failure = str(error)  # the reserve may still hold the rest

    def _can_simplify(self) -> bool:
        messages = self._transcript.messages
        return any(m.images if isinstance(m, Said | Result) else m.native for m in messages)

    async def _ask(
        self, request: Request, on_text: Callable[[str], None] = lambda _: None
    ) -> Reply:
        delays = iter(RETRY_DELAYS)
        while True:
            await self._caller.before_request()
            try:
                reply = await self.model.reply(request, on_text)
            except ModelError as error:
                delay, asked = next(delays, None), error.retry_after
                if error.fault is not Fault.PASSING or not delay or (asked or 0) > MAX_RETRY_AFTER:
                    raise
                self._caller.watch(Retry(str(error)))
                await asyncio.sleep(delay * random.uniform(0.75, 1) if asked is None else asked)
            else:
                self._caller.spent(reply)
                return reply
