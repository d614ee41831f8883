"""What a model script receives and returns, whichever API the bot speaks."""

import hashlib
import json
import uuid
from dataclasses import dataclass, field

from .common import Json


@dataclass
class ToolCall:
    name: str
    args: Json | str  # a string is sent as it is, so it can be cut-off JSON
    id: str = field(default_factory=lambda: "toolu_" + uuid.uuid4().hex[:20])

    @property
    def json(self) -> str:
        return self.args if isinstance(self.args, str) else json.dumps(self.args)


@dataclass
class Turn:
    """One entry of the history. Each tool result is an entry of its own, with role "tool"."""

    role: str
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    call_id: str = ""
    is_error: bool = False
    images: int = 0
    signature: str = ""  # of the thinking that was sent back


@dataclass
class Reply:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stop: str | None = (
        None  # "end", "tools", "length" or "refusal"; None picks one of the first two
    )
    input_tokens: int | None = None  # None: a quarter of the request's bytes
    output_tokens: int | None = None
    cached_tokens: int = 0
    delay: float = 0  # seconds before the first byte
    token_delay: float = 0  # seconds between words
    drop_after: int | None = None  # cut the connection after this many stream events
    status: int = 200  # anything else answers with an error whose message is `text`
    retry_after: float | None = None
    thinking: str = ""  # comes signed, and is taken back only after the same history
    end_after: int | None = None  # end the stream cleanly, but early, after this many events

    @property
    def reason(self) -> str:
        return self.stop or ("tools" if self.calls else "end")


@dataclass
class Request:
    api: str  # "anthropic", "openai" or "responses"
    system: str
    tools: dict[str, Json]  # by name, each as it was sent
    messages: list[Turn]
    body: Json
    size: int = 0  # bytes of the body
    at: float = 0
    headers: dict[str, str] = field(default_factory=dict)
    rejected: str | None = None  # why it got a 400
    reply: Reply | None = None
    first_token_at: float | None = None
    done_at: float | None = None
    aborted: bool = False  # the bot hung up before the reply ended

    @property
    def tool_results(self) -> list[Turn]:
        """The results that came after the model's last message."""
        return [turn for turn in self._news() if turn.role == "tool"]

    @property
    def user_text(self) -> str:
        """The user text that came after the model's last message."""
        return "\n".join(turn.text for turn in self._news() if turn.role == "user")

    @property
    def text(self) -> str:
        """The system prompt and every message, for `in` checks."""
        return "\n".join([self.system, *(turn.text for turn in self.messages)])

    def forget_history(self) -> None:
        self.messages, self.body, self.tools, self.system = self._news(), {}, {}, ""

    def _news(self) -> list[Turn]:
        said = [n for n, turn in enumerate(self.messages) if turn.role == "assistant"]
        return self.messages[said[-1] + 1 :] if said else self.messages


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def count_images(content: str | list[Json] | None) -> int:
    parts = content if isinstance(content, list) else []
    return sum(part.get("type") in ("image", "image_url") for part in parts)


def signature(request: Request, before: int | None = None) -> str:
    """Binds thinking to the model, the prompt and the messages that came before it."""
    seen = (request.body.get("model"), request.system, request.tools, request.messages[:before])
    return hashlib.sha1(repr(seen).encode()).hexdigest()


def thinking_problem(request: Request) -> str | None:
    for n, turn in enumerate(request.messages):
        if turn.signature and turn.signature != signature(request, n):
            return f"messages.{n}: the thinking does not belong to this history"
    return None


def pairing_problem(messages: list[Turn]) -> str | None:
    """Both APIs want each tool call answered once, before anything else is said."""
    waiting: list[str] = []
    for turn in messages:
        if turn.role == "tool":
            if turn.call_id not in waiting:
                return f"tool result {turn.call_id} has no call in the previous message"
            waiting.remove(turn.call_id)
        elif waiting:
            break
        else:
            waiting = [call.id for call in turn.calls]
    return f"tool calls {waiting} have no result right after them" if waiting else None
