"""What a transcript holds, one record to a line."""

import time
from enum import StrEnum
from typing import Any

from msgspec import Struct, field


class Image(Struct):
    media_type: str
    base64: str


class Call(Struct):
    id: str
    name: str
    arguments: str  # as the model wrote them, so perhaps not valid JSON


class ToolSpec(Struct):
    name: str
    description: str
    parameters: dict[str, object]


class Usage(Struct, omit_defaults=True):
    input: int = 0  # includes the two below
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0


class Stop(StrEnum):
    END = "end"
    LENGTH = "length"
    PAUSE = "pause"  # the provider wants the reply sent back, to carry on
    REFUSAL = "refusal"


class Record(Struct, tag=str.lower, kw_only=True, omit_defaults=True):
    at: float = field(default_factory=time.time)


class Header(Record):
    version: int


class Start(Record):
    """Fixes the system prompt and the tools for what follows."""

    system: str
    tools: list[ToolSpec]


class Said(Record):
    """A person's message, or a note from the harness."""

    text: str
    images: list[Image] = []
    id: str = ""  # of the inbox entry; a note has none


class Reply(Record):
    model: str
    text: str = ""
    calls: list[Call] = []
    stop: Stop = Stop.END
    usage: Usage = field(default_factory=Usage)
    cost: float | None = None  # in dollars; None when the model's price is unknown
    native: list[Any] = []  # the provider's own form, kept when it holds thinking


class Result(Record):
    call_id: str
    text: str
    images: list[Image] = []
    failed: bool = False
    seconds: float = 0


class Summary(Record):
    """Takes the place of all but the last `keep` messages."""

    text: str
    keep: int


class Simplified(Record):
    """The provider refused the history, so earlier messages now go without images and thinking."""


class Cleared(Record):
    """What came before is no longer in the context."""


class State(Record):
    """Something that the caller wants to find again when the transcript is next opened."""

    key: str
    value: Any


class Ended(Record):
    """Closes a turn. `notice` says why, when it was not the model that ended it."""

    notice: str = ""


Message = Said | Reply | Result
AnyRecord = Header | Start | Message | Summary | Simplified | Cleared | State | Ended
