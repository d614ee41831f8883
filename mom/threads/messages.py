"""What front ends and the router say to each other."""

import time
from collections.abc import AsyncIterator, Callable
from enum import StrEnum
from typing import Any, Protocol

from msgspec import Struct, field

from ..agent.loop import Event
from ..agent.records import Said
from ..origin import Origin
from ..sandbox import Sandbox

TERMINAL = "terminal"  # the channel
SILENT = "[SILENT]"


class Kind(StrEnum):
    REQUEST = "request"
    MAYBE = "maybe"  # a reply that does not name mom; she may leave it unanswered
    ASIDE = "aside"  # context, which waits for the next request


class Message(Struct, omit_defaults=True):
    id: str  # the same however often it is delivered
    origin: Origin
    text: str
    kind: Kind = Kind.REQUEST
    at: float = field(default_factory=time.time)
    news: bool = False  # from the harness, not from a person
    opens: bool = False  # nothing can have come before it in its thread
    files: list[dict[str, Any]] = []  # in the front end's own terms
    job: str = ""  # the schedule or webhook that it is a run of
    if_failed: str = ""  # what people must learn even if the turn fails
    mention: bool = False  # its answer must notify the asker
    resumed: bool = False  # an earlier process may have begun to answer it


class Answer(Struct, omit_defaults=True):
    id: str  # of the message that it answers
    origin: Origin
    text: str  # may be empty
    since: float = field(default_factory=time.time)  # nothing of it was shown before this
    steps: int = 0
    failed: bool = False
    resumed: bool = False
    over_budget: bool = False  # it was a limit that made it fail
    mention: bool = False
    below: float = 0  # the time of the last message that it answers


class History(Struct):
    said: list[tuple[float, str]]  # the time and text of a channel's recent messages
    whole_threads: set[str]


class Refused(Exception):
    """Raised for a message that mom will not act on. Its text, if any, is the answer."""


class ActionError(Exception):
    """The agent reads the message, so it gives the cause and the fix."""


class Front(Protocol):
    async def admit(self, message: Message) -> Message:
        """Settle who is speaking, and whether to mom. Quick, or `stop` would be slow."""

    async def introduce(self, message: Message) -> list[Message]:
        """What was said in the thread before mom was called into it."""

    async def present(self, message: Message, sandbox: Sandbox | None) -> Said:
        """The message as the model should read it. With a sandbox, its files are put there."""

    def watch(self, message: Message) -> Callable[[Event], None]:
        """A turn begins. It ends with an answer that has the message's id."""

    async def deliver(self, answer: Answer) -> None:
        """Return once the answer is shown, or never can be."""

    async def is_private(self, channel: str) -> bool: ...

    async def attach(
        self, origin: Origin, name: str, size: int, data: AsyncIterator[bytes]
    ) -> None: ...

    async def request_secret(self, origin: Origin, name: str) -> None: ...

    async def history(self, channel: str) -> History: ...
