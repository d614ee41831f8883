"""The router's view of the terminal: events go to whichever command is asking in that thread."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from ..agent.loop import Event, Retry, Text
from ..agent.records import Call, Reply, Result, Said
from ..origin import Origin
from ..sandbox import Sandbox
from ..skills.drafts import Draft, Drafts, State
from ..threads.messages import TERMINAL, Answer, History, Message
from ..threads.reading import gist
from .control import Emit, Json


class TerminalFront:
    def __init__(self, home: Path, drafts: Drafts) -> None:
        self._shared = home / "shared"
        self._listeners: dict[str, Emit] = {}
        drafts.watchers.append(self._announce)

    @contextlib.contextmanager
    def listening(self, thread: str, emit: Emit) -> Iterator[None]:
        self._listeners[thread] = emit
        try:
            yield
        finally:
            self._listeners.pop(thread, None)

    async def admit(self, message: Message) -> Message:
        return message

    async def introduce(self, message: Message) -> list[Message]:
        return []

    async def present(self, message: Message, sandbox: Sandbox | None) -> Said:
        return Said(message.text)

    def watch(self, message: Message) -> Callable[[Event], None]:
        return lambda event: self._emit(message.origin, _as_json(event))

    async def deliver(self, answer: Answer) -> None:
        event = {"type": "answer", "id": answer.id, "text": answer.text, "failed": answer.failed}
        self._emit(answer.origin, event)

    async def is_private(self, channel: str) -> bool:
        return False  # whoever has the terminal can read the repository

    async def attach(
        self, origin: Origin, name: str, size: int, data: AsyncIterator[bytes]
    ) -> None:
        (folder := self._shared / origin.thread).mkdir(parents=True, exist_ok=True)
        with (path := folder / Path(name).name).open("wb") as file:
            async for piece in data:
                await asyncio.to_thread(file.write, piece)
        self._emit(origin, {"type": "remark", "text": f"Shared {path}"})

    async def request_secret(self, origin: Origin, name: str) -> None:
        text = f"mom needs a secret. Run `mom secret {TERMINAL} {name}`, then tell her to go on."
        self._emit(origin, {"type": "remark", "text": text})

    async def history(self, channel: str) -> History:
        return History([], set())  # the transcripts are all there is

    def _announce(self, draft: Draft) -> None:
        if draft.origin.channel == TERMINAL and draft.state is State.WAITING:
            name = draft.name
            text = f"{draft.verb} the skill {name}: see `mom skills diff {name}`, then `approve`."
            self._emit(draft.origin, {"type": "remark", "text": text})

    def _emit(self, origin: Origin, event: Json) -> None:
        if emit := self._listeners.get(origin.thread):
            emit(event)


def _as_json(event: Event) -> Json:
    match event:
        case Text(text):
            return {"type": "text", "text": text}
        case Retry(reason):
            return {"type": "retry", "text": reason}
        case Reply():
            spent = {"input": event.usage.input, "output": event.usage.output, "cost": event.cost}
            return {"type": "reply", "text": event.text, **spent}
        case Call():
            return {"type": "call", "text": f"{event.name}: {gist(event)}"}
        case Result():
            return {"type": "result", "text": event.text, "failed": event.failed}
