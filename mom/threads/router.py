"""Save each message, hand it to its thread, and see that each answer is delivered."""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from ..agent.transcript import Transcript
from ..background import Background
from ..origin import Origin, Person
from ..sandbox import SandboxError
from ..skills.drafts import Draft, State
from . import commands, wording
from .acting import Actions, Caller, act
from .actions import mom
from .channel import Channel, Services, transcript_path
from .masking import mask_tokens
from .messages import TERMINAL, ActionError, Answer, Front, Kind, Message
from .spending import Allowance
from .thread import Command, Thread
from .turn import Turn

log = logging.getLogger(__name__)

MAX_WAKES = 30  # an hour, in each channel


class Router:
    def __init__(self, services: Services, front_of: Callable[[str], Front | None]) -> None:
        """`front_of` gives None for a channel that this process does not serve."""
        self.services, self._front_of, self._inbox = services, front_of, services.inbox
        self.turns: dict[tuple[str, str], Turn] = {}
        self.one_suspect_at_a_time = asyncio.Lock()
        self.channels: dict[str, Channel] = {}
        # What other parts can add to:
        self.commands = commands.built_in()
        self.actions = Actions("mom", dict(mom.commands), help=mom.help)
        self.answer_filters: list[Callable[[Message, Answer], Awaitable[None]]] = []
        self._wakes = Allowance(MAX_WAKES, 3600)
        self._threads: dict[tuple[str, str], Thread] = {}
        self._runs: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._work, self._deliveries = Background(), Background()
        services.review.drafts.watchers.append(self._notice_taken_back)

    async def resume(self) -> None:
        """Take up what an earlier process left. Before any new message, to keep their order."""
        for answer in await self._inbox.undelivered():
            self.send(answer)
        waiting = defaultdict[tuple[str, str], list[Message]](list)
        for message in await self._inbox.unanswered():
            waiting[message.origin.channel, message.origin.thread].append(message)
        for (channel, thread), messages in waiting.items():
            if channel == TERMINAL:  # whoever asked has gone
                await self._inbox.settle(messages, None)
                continue
            path = transcript_path(self.services.config.home, channel, thread)
            heard = (await asyncio.to_thread(Transcript.load, path)).heard if messages[1:] else ()
            for message in sorted(messages, key=lambda m: m.id not in heard):  # the open turn first
                self._dispatch(message)
        for claims in (self.services.config.home / "channels").glob("*/claims.json"):
            channel = claims.parent.name
            if self._front_of(channel) and not any(key[0] == channel for key in self._threads):
                self._work.start(self.record_skills(self.channel(channel)))

    async def submit(self, message: Message) -> None:
        """When this returns, the message is on disk, and may be acknowledged."""
        message.if_failed = mask_tokens(message.if_failed)
        pasted, message.text = message.text, self._masked(message)
        if await self._inbox.add(message):
            if pasted != message.text and message.kind is not Kind.ASIDE:
                self._work.start(self.say(message.origin, wording.ROTATE))
            self._dispatch(message)

    async def postpone(self, message: Message, question: str) -> None:
        """Keep a message as context only, and ask `question` if it is new."""
        message.text, message.kind = self._masked(message), Kind.ASIDE
        if await self._inbox.add(message) and question:
            await self.say(message.origin, question)

    async def tell(self, origin: Origin, news: str, wake: bool) -> None:
        """Give a thread's agent some news, now or with the next request."""
        kind = Kind.REQUEST if wake else Kind.ASIDE
        await self.submit(Message(uuid.uuid4().hex, origin, news, kind, news=True))

    async def say(self, origin: Origin, text: str) -> None:
        await self._inbox.settle([], answer := Answer(uuid.uuid4().hex, origin, text))
        self.send(answer)

    async def stop(self, channel: str, thread: str, by: str) -> bool:
        running = self._threads.get((channel, thread))
        return running is not None and await running.stop(by)

    def command_in(self, message: Message) -> tuple[Command, bool] | None:
        return commands.command_in(message, self.commands, self.channel(message.origin.channel))

    async def until_idle(self, channel: str, thread: str) -> None:
        if run := self._runs.get((channel, thread)):
            await asyncio.wait([run])
        await asyncio.sleep(0)  # for the deliveries that it began

    def send(self, answer: Answer) -> None:
        if front := self._front_of(answer.origin.channel):
            self._deliveries.start(self._deliver(front, answer))

    def channel(self, channel: str) -> Channel:
        def front() -> Front:
            if found := self._front_of(channel):
                return found
            raise SandboxError(f"{channel} is a Slack channel, and mom is not connected to Slack")

        if channel not in self.channels:
            self.channels[channel] = Channel(
                channel,
                self.services,
                front,
                lambda ask: act(
                    Caller(self.channels[channel], self.turns, ask, self._wake), self.actions
                ),
            )
        return self.channels[channel]

    async def record_skills(self, channel: Channel) -> None:
        if not channel.skills.has_claims:
            return
        try:
            refusals = await channel.skills.record(await channel.front.is_private(channel.id))
        except Exception:
            log.exception(
                "Could not commit the skills of %s. Its next turn tries again.", channel.id
            )
            return
        for origin, notice in refusals:
            await self.tell(origin, notice, False)
            await self.say(origin, notice)

    async def close(self, grace: float | None = 0) -> None:
        """Turns that outlast the grace are resumed at the next start."""
        await self._work.close(grace)
        await self._deliveries.close(grace=2)
        await asyncio.gather(*(channel.servers.close() for channel in self.channels.values()))
        await asyncio.gather(*(channel.sandbox.stop() for channel in self.channels.values()))

    async def _wake(self, origin: Origin, news: str) -> None:
        if not self._wakes.take(origin.channel):
            raise ActionError(
                f"a channel can be woken {MAX_WAKES} times an hour. Wake it less often."
            )
        # Not as its asker, so that what it is woken to do cannot add schedules.
        await self.tell(replace(origin, asker=Person("", "mom")), news, True)

    def _notice_taken_back(self, draft: Draft) -> None:
        if draft.state in (State.REJECTED, State.REVERTED, State.WITHDRAWN):
            self._work.start(self.channel(draft.origin.channel).extensions.notice_changes())

    def _masked(self, message: Message) -> str:
        return mask_tokens(self.services.vault.mask(message.origin.channel).hide(message.text))

    def _dispatch(self, message: Message) -> None:
        key = message.origin.channel, message.origin.thread
        if message.kind is Kind.ASIDE or not self._front_of(key[0]):
            return
        if key not in self._threads:
            self._threads[key] = Thread(self, self.channel(key[0]), key[1])
            self._runs[key] = self._work.start(self._run(key))
        self._threads[key].push(message)

    async def _run(self, key: tuple[str, str]) -> None:
        try:
            while self._threads[key].has_messages:
                await self._threads[key].run()
        finally:
            del self._threads[key], self._runs[key]

    async def _deliver(self, front: Front, answer: Answer) -> None:
        await front.deliver(answer)
        await self._inbox.delivered(answer)
