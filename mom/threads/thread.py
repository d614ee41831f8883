"""One thread at work: it hears its messages in order, and runs one turn at a time."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec.structs import replace

from ..agent.records import Ended, Reply, Said
from ..agent.tool import ToolError
from ..agent.transcript import NewerFormat, Transcript
from ..files import is_disk_trouble
from ..origin import Origin
from ..sandbox import SandboxError
from . import wording
from .asides import as_heard
from .channel import Channel, transcript_path
from .messages import Answer, Kind, Message, Refused
from .turn import Turn

log = logging.getLogger(__name__)

MAX_CRASHES = 3
_HEAD_START = 20  # seconds
_DISK_RETRY_SECONDS = 2

Command = Callable[["Thread", Message], Awaitable[str]]


class Desk(Protocol):
    """What a thread needs of the router."""

    one_suspect_at_a_time: asyncio.Lock
    turns: dict[tuple[str, str], Turn]
    answer_filters: list[Callable[[Message, Answer], Awaitable[None]]]

    def command_in(self, message: Message) -> tuple[Command, bool] | None:
        """The chat command that a message is, and whether it waits for the running turn."""

    def send(self, answer: Answer) -> None: ...

    async def record_skills(self, channel: Channel) -> None: ...


class Thread:
    def __init__(self, desk: Desk, channel: Channel, thread: str) -> None:
        self.channel, self.id, self._desk = channel, thread, desk
        self._inbox = channel.services.inbox
        self._path = transcript_path(channel.services.config.home, channel.id, thread)
        self._arrived: deque[Message] = deque()
        self._waiting: deque[Message] = deque()  # admitted, and for mom
        self._taken: list[Message] = []  # by the running turn
        self._transcript: Transcript | None = None
        self._job: asyncio.Task[object] | None = None
        self._stopped_by, self._stop_obeyed = "", False
        self._news = asyncio.Event()

    @property
    def turn(self) -> Turn | None:
        return self._desk.turns.get((self.channel.id, self.id))

    def push(self, message: Message) -> None:
        # The asker is known to be allowed, so their stop need not wait for anything before it.
        if self._is_askers_stop(message) and self._job and self._job.cancel():
            self._stopped_by, self._stop_obeyed = self._taken[0].origin.asker.name, True
        self._arrived.append(message)
        self._news.set()

    async def transcript(self) -> Transcript:
        if not self._transcript:
            exists, path = self._path.exists(), self._path
            loaded = await asyncio.to_thread(Transcript.load, path) if exists else Transcript(path)
            self._transcript = self._transcript or loaded
        return self._transcript

    async def run(self) -> None:
        """Returns when there is nothing left to do."""
        worker: asyncio.Task[None] | None = None
        async with asyncio.TaskGroup() as group:
            while self._arrived or self._waiting or (worker and not worker.done()):
                self._news.clear()
                if self._waiting and (not worker or worker.done()):
                    worker = group.create_task(self._work())
                    worker.add_done_callback(lambda _: self._news.set())
                if self._arrived:
                    await self._patiently(self._sort, self._arrived[0])
                    self._arrived.popleft()
                else:
                    await self._news.wait()

    @property
    def has_messages(self) -> bool:
        return bool(self._arrived)

    async def stop(self, by: str) -> bool:
        """End the running turn. What was waiting behind it becomes context."""
        dropped, self._waiting = self._waiting, deque()
        obeyed, self._stop_obeyed = self._stop_obeyed, False
        places = {message.origin.reply_to for message in self._taken}
        if running := bool(self._job and (self._stopped_by or self._job.cancel())):
            self._stopped_by = by
        for message in dropped:
            await self._inbox.set_aside(message, for_good=True)
            if message.origin.reply_to not in places:  # another message of the same DM
                await self._settle([], Answer(message.id, message.origin, wording.STOPPED))
        return running or obeyed

    def _is_askers_stop(self, message: Message) -> bool:
        asker = self._taken[0].origin.asker.id if self._taken else None
        return message.origin.asker.id == asker and message.text.lower() in ("stop", "!stop")

    async def _sort(self, message: Message) -> None:
        try:
            message = message if message.news else await self.channel.front.admit(message)
        except Refused as refusal:
            await self._inbox.set_aside(message, for_good=True)
            await self._settle([], Answer(message.id, message.origin, str(refusal), failed=True))
            return
        command = self._desk.command_in(message)
        # Whoever asked can always stop a turn, even once others are talking.
        stops = self._is_askers_stop(message) or (self._stop_obeyed and command)
        if message.kind is Kind.ASIDE and not stops:
            await self._inbox.set_aside(message)
        elif command and not command[1]:
            await self._obey(command[0], message)
        elif command or message.news or not self.channel.extensions.has_hook("input"):
            self._waiting.append(message)
        else:
            await self._through_hooks(message)

    async def _through_hooks(self, message: Message) -> None:
        channel, said = self.channel, {"text": message.text, "user": message.origin.asker.id}
        try:
            async with channel.using_sandbox(message.origin):
                said = await channel.extensions.through_hooks("input", said, channel.env(self.id))
        except (ToolError, SandboxError) as error:
            answer = Answer(message.id, message.origin, channel.mask().hide(str(error)), message.at)
            await self._settle([message], replace(answer, resumed=message.resumed))
        else:
            self._waiting.append(replace(message, text=said["text"]))

    async def _work(self) -> None:
        while self._waiting:
            self._taken, self._stopped_by = [first := self._waiting.popleft()], ""
            if command := self._desk.command_in(first):
                await self._patiently(lambda m: self._obey(command[0], m, stoppable=True), first)
            else:
                await self._patiently(self._take_turn, first)
            self._taken = []

    async def _patiently(
        self, work: Callable[[Message], Awaitable[None]], message: Message
    ) -> None:
        """A full disk holds a message up. Any other fault is its answer."""
        fault = ""
        while True:
            try:
                if not fault:
                    return await work(message)
                answer = Answer(message.id, message.origin, fault, message.at, failed=True)
                return await self._settle([message], answer)
            except Exception as error:
                if is_disk_trouble(error):
                    log.error(
                        "Cannot write to %s (%s). Trying again.", self._path.parents[2], error
                    )
                    await asyncio.sleep(_DISK_RETRY_SECONDS)
                    self._transcript = self._transcript if self.turn else None  # the disk's counts
                elif fault:
                    raise
                else:
                    log.exception("Could not handle a message")
                    fault = str(error) if isinstance(error, NewerFormat) else wording.FAULT

    async def _stoppable(self, work: Awaitable[object]) -> None:
        self._job = asyncio.ensure_future(work)
        try:
            await self._job
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # mom is shutting down, and resumes this at her next start
        finally:
            self._job = None

    async def _obey(self, command: Command, message: Message, stoppable: bool = False) -> None:
        answer = Answer(message.id, message.origin, wording.STOPPED, message.at)

        async def obey() -> None:
            answer.text = await command(self, message)

        await (self._stoppable(obey()) if stoppable else obey())
        await self._settle([message], replace(answer, resumed=message.resumed))
        if stoppable:
            await self._desk.record_skills(self.channel)

    async def _take_turn(self, first: Message) -> None:
        crashes = await self._inbox.crashes(first) if first.resumed else 0
        if crashes >= MAX_CRASHES:
            (await self.transcript()).append(Said(wording.CRASHED), Ended(wording.SET_ASIDE))
            answer = Answer(first.id, first.origin, wording.SET_ASIDE, first.at, resumed=True)
            return await self._settle([first], answer)
        with self.channel.skills.turn(first.origin):
            self.channel.skills.claim_conflicts(first.origin)
            await self._answer(first, suspect=crashes > 0)
        await self._desk.record_skills(self.channel)

    async def _run_alone(self, turn: Turn) -> None:
        """Turns that were running at two crashes start one by one, so that one gets the blame."""
        async with asyncio.TaskGroup() as group, self._desk.one_suspect_at_a_time:
            await asyncio.wait([group.create_task(turn.run())], timeout=_HEAD_START)

    async def _answer(self, first: Message, suspect: bool) -> None:
        began, key = time.monotonic(), (self.channel.id, self.id)
        unheard, asides = deque(self._taken), dict[str, list[Message]]()
        transcript = await self.transcript()
        if first.id in transcript.heard and not transcript.turn:
            return await self._settle([first], None)  # it steered a turn that has since ended
        if first.id not in transcript.heard and transcript.turn:
            transcript.append(Ended())  # that turn was answered just before a crash

        async def hear() -> Said | None:
            while message := unheard.popleft() if unheard else self._steering(first.origin):
                if message.resumed and message is first:
                    await self._inbox.count_attempt(first)
                if message.id not in transcript.heard:
                    return await as_heard(self.channel, message, asides, not transcript.heard)
            return None

        watch = self.channel.front.watch(first)
        turn = self._desk.turns[key] = Turn(
            self.channel, transcript, first.origin, hear=hear, watch=watch
        )
        try:
            await self._stoppable(self._run_alone(turn) if suspect else turn.run())
        finally:
            del self._desk.turns[key]
        if self._stopped_by:
            turn.notice = wording.STOPPED
            transcript.append(
                Said(f"[{self._stopped_by} stopped that. Do not go on with it unasked.]")
            )
        steps = sum(len(m.calls) for m in transcript.turn if isinstance(m, Reply))
        answer = Answer(
            first.id, first.origin, turn.answer, first.at, steps, turn.failed, first.resumed
        )
        answer.mention, answer.over_budget = first.mention, turn.over_budget
        answer.below = max((message.at for message in self._taken if not message.news), default=0)
        for adjust in self._desk.answer_filters:
            await adjust(first, answer)
        if transcript.turn:
            await asyncio.to_thread(transcript.sync)
        told = [aside for by, some in asides.items() if by in transcript.heard for aside in some]
        await self._settle([*self._taken, *told], answer)
        with contextlib.suppress(OSError):  # the next turn adds it if it is missing
            transcript.append(Ended(turn.notice))
        outcome = "stopped" if self._stopped_by else "failed" if turn.failed else "answered"
        turn.meter.finish(outcome, time.monotonic() - began)

    def _steering(self, origin: Origin) -> Message | None:
        """The next message, if the running turn's answer can be its answer too."""
        if not self._waiting or self._waiting[0].origin.reply_to != origin.reply_to:
            return None
        if self._desk.command_in(self._waiting[0]):
            return None
        self._taken.append(self._waiting.popleft())
        return self._taken[-1]

    async def _settle(self, messages: list[Message], answer: Answer | None) -> None:
        await self._inbox.settle(messages, answer)
        if answer:
            self._desk.send(answer)
