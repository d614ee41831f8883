"""Replace the older part of a context with a summary, before the window fills."""

from collections.abc import Awaitable, Callable

from .history import clip
from .model import Fault, ModelError, Request
from .records import Message, Reply, Result, Said, Stop, Summary
from .transcript import Transcript

IMAGE_TOKENS = 1200
MAX_IMAGES = 60  # providers cap their number and the request's bytes, whatever the window
MAX_IMAGE_BYTES = 20 * 2**20

_SYSTEM = "You summarise an AI agent's work so that it can carry on. Never carry on yourself."
_TASK = """\
Write a summary of the log above, in at most {words} words. Cover: the goal; what people asked \
for or ruled out; what is done, under way and blocked; decisions and their reasons; exact names, \
paths and figures still needed; skills used and how to call them; files read and changed; \
the next step."""


def tokens(message: Message) -> int:
    """An estimate."""
    size = len(message.text.encode())
    if isinstance(message, Reply):
        return 8 + (size + sum(len(call.arguments) for call in message.calls)) // 4
    return 8 + size // 4 + IMAGE_TOKENS * len(message.images)


def context_tokens(transcript: Transcript) -> int:
    """The provider's last count, plus an estimate for what came after."""
    later = 0
    for message in reversed(transcript.messages):
        if isinstance(message, Reply) and message.usage.input:
            return message.usage.input + message.usage.output + later
        later += tokens(message)
    return later + len(repr(transcript.start or "")) // 4


def is_due(transcript: Transcript, window: int) -> bool:
    images = [
        len(i.base64) for m in transcript.messages if not isinstance(m, Reply) for i in m.images
    ]
    return (
        context_tokens(transcript) > window - min(16_384, window // 4)
        or len(images) > MAX_IMAGES
        or sum(images) > MAX_IMAGE_BYTES
    )


async def summarise(
    transcript: Transcript, window: int, ask: Callable[[Request], Awaitable[Reply]]
) -> Summary:
    messages = transcript.messages
    cut = _cut(messages, min(20_000, window // 8, sum(map(tokens, messages)) // 2))
    # Results that the model has yet to see stay whole, if they fit and there is more to summarise.
    last = max((n for n, m in enumerate(messages) if not isinstance(m, Result)), default=0)
    if 1 < last < cut and sum(map(tokens, messages[last:])) < window // 5:
        cut = last
    piece_size = window  # in bytes, so that even a token for each byte overflows only just
    entries = [_flatten(message, piece_size // 3) for message in messages[:cut]]
    summary = ""
    while entries:
        count = _fitting(entries, piece_size - len(summary))
        try:
            summary = await _extend(summary, entries[:count], window, ask)
        except ModelError as error:
            if error.fault is not Fault.OVERFLOW or count == 1:
                raise
            piece_size //= 2
        else:
            del entries[:count]
    text = f"[Summary of this thread so far]\n{summary}"
    asked = [message for message in transcript.turn if isinstance(message, Said) and message.id]
    if asked and asked[-1] not in messages[cut:]:
        text += f"\n\n[The request that you are working on]\n{clip(asked[-1].text, window // 4)}"
    return Summary(text, len(messages) - cut)


def _cut(messages: list[Message], room: int) -> int:
    """Where the kept messages begin: never at a result, which must stay with its call."""
    cut = len(messages)
    for index in range(len(messages) - 1, 0, -1):
        if (room := room - tokens(messages[index])) < 0:
            break
        if not isinstance(messages[index], Result):
            cut = index
    return cut


def _fitting(entries: list[str], room: int) -> int:
    for count, entry in enumerate(entries):
        if (room := room - len(entry.encode())) < 0:
            return max(count, 1)
    return len(entries)


async def _extend(
    summary: str, entries: list[str], window: int, ask: Callable[[Request], Awaitable[Reply]]
) -> str:
    log = "\n".join([f"Earlier: {summary}", *entries] if summary else entries)
    task = _TASK.format(words=min(1000, window // 32))
    reply = await ask(Request(_SYSTEM, [], [Said(f"<log>\n{log}\n</log>\n\n{task}")]))
    if reply.stop is not Stop.END or not reply.text.strip():
        raise ModelError(Fault.LASTING, "the summary came back empty or cut off")
    return reply.text.strip()


def _flatten(message: Message, size: int) -> str:
    if isinstance(message, Said):
        return f"User: {clip(message.text, size)}"
    if isinstance(message, Result):
        return f"Result: {clip(message.text, min(size // 2, 2000))}"
    calls = (f"[{call.name} {clip(call.arguments, 2000)}]" for call in message.calls)
    return f"Agent: {clip(' '.join([message.text, *calls]), size)}"
