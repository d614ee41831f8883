"""What the agent needs of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from .records import Message, Reply, ToolSpec


@dataclass(frozen=True)
class Request:
    system: str
    tools: list[ToolSpec]
    messages: list[Message]
    cache_key: str = ""  # empty for a request that nothing will follow


class Fault(Enum):
    PASSING = auto()  # overload, a rate limit, a broken connection
    OVERFLOW = auto()
    MALFORMED = auto()
    LASTING = auto()  # the key, the bill, the model's name


class ModelError(Exception):
    def __init__(self, fault: Fault, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after


class Model(Protocol):
    name: str

    @property
    def window(self) -> int:
        """In tokens."""

    async def ready(self) -> None:
        """Load whatever is needed, and find out the window."""

    def overflowed(self, complaint: str, tokens: int) -> None:
        """Lower the window, if a request of about this size being too long proves it wrong."""

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt, or raise ModelError."""


def result_cap(window: int) -> int:
    """The bytes that a tool result may have: a quarter of the window, at two bytes to a token."""
    return min(51_200, window // 2)
