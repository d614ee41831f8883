"""The front end of a run. It takes Slack's place, and notes what the graders need."""

import asyncio
from collections.abc import AsyncIterator, Callable

from ..agent.loop import Event
from ..agent.records import Call, Reply, Result, Said
from ..origin import Origin, Person
from ..sandbox import Sandbox
from ..threads.messages import Answer, History, Message
from .graders import Conduct


class Observer:
    def __init__(self) -> None:
        self.seen = Conduct()
        self._answers: dict[str, asyncio.Future[Answer]] = {}

    def expect(self, message: Message) -> asyncio.Future[Answer]:
        """Start noting afresh."""
        self.seen = Conduct()
        return self._answers.setdefault(message.id, asyncio.Future())

    async def admit(self, message: Message) -> Message:
        return message

    async def introduce(self, message: Message) -> list[Message]:
        return []

    async def present(self, message: Message, sandbox: Sandbox | None) -> Said:
        asker = message.origin.asker
        return Said(f"{asker.name} <@{asker.id}>: {message.text}")

    def watch(self, message: Message) -> Callable[[Event], None]:
        calls: dict[str, Call] = {}

        def note(event: Event) -> None:
            if isinstance(event, Reply):
                calls.update((call.id, call) for call in event.calls)
            elif isinstance(event, Result):
                self.seen.calls.append((calls[event.call_id], event))

        return note

    async def deliver(self, answer: Answer) -> None:
        if (awaited := self._answers.pop(answer.id, None)) and not awaited.done():
            self.seen.answer = answer.text
            awaited.set_result(answer)

    async def is_private(self, channel: str) -> bool:
        return False

    async def attach(
        self, origin: Origin, name: str, size: int, data: AsyncIterator[bytes]
    ) -> None:
        self.seen.attached.append(name)

    async def request_secret(self, origin: Origin, name: str) -> None:
        """Nobody is there to enter one."""

    async def history(self, channel: str) -> History:
        return History([], set())

    async def time_zone(self, person: Person) -> str:
        return "UTC"

    async def obstacle(self, origin: Origin) -> tuple[str, str] | None:
        return None

    async def whisper(self, origin: Origin, text: str) -> None:
        """Nobody is there to read it."""
