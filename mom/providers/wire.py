"""What the three APIs' modules have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import msgspec

from ..agent.model import Request
from ..agent.records import Image, Reply

Json = dict[str, Any]
OnText = Callable[[str], None]


@dataclass(frozen=True)
class Endpoint:
    provider: str
    api: Literal["messages", "responses", "chat"]  # the module that speaks it
    base_url: str | None
    key: str
    key_variable: str
    headers: tuple[tuple[str, str], ...] = ()


@dataclass
class Profile:
    """What is known of one model."""

    id: str
    window: int | None = None
    max_output: int | None = None
    images: bool = True
    thinks: bool = False
    retired: bool = False
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class Wire(Protocol):
    """Errors leave as the SDK raised them."""

    async def describe(self, profile: Profile) -> None:
        """Fill in what the Models API, which is free, says."""

    async def reply(self, profile: Profile, request: Request, on_text: OnText) -> Reply: ...

    async def close(self) -> None: ...


class CutShort(Exception):
    """The SDKs raise nothing when a stream ends early but cleanly."""

    def __init__(self) -> None:
        super().__init__("the reply broke off before its end")


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def whole_characters(text: str) -> str:
    """JSON can carry half a surrogate pair, which no UTF-8 encoder takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


encode = msgspec.json.Encoder().encode
