"""How a request reads to the model, with what was said around it."""

from msgspec.structs import replace

from ..agent.history import clip
from ..agent.records import Said
from .channel import Channel
from .masking import MASK
from .messages import SILENT, Kind, Message
from .reading import day_and_time
from .wording import quoted

MAX_ASIDES = 60
_ASIDE_BYTES = 4000
_NEWS_BYTES = 100_000  # for all of them, such as a burst of webhook payloads
_ASIDES_WITH_FILES = 10


async def as_heard(
    channel: Channel, message: Message, used: dict[str, list[Message]], first: bool
) -> Said:
    """A request, after whatever was said around it. `used` notes each request's asides."""
    inbox, origin = channel.services.inbox, message.origin
    asides = []
    if not message.opens:
        if first and not message.news and (earlier := await channel.front.introduce(message)):
            await inbox.add(*(replace(m, text=channel.mask().hide(m.text)) for m in earlier))
        known = {aside.id for some in used.values() for aside in some}
        asides = [a for a in await inbox.asides(origin.channel, origin.thread) if a.id not in known]
        used[message.id] = list(asides)
    heard, lines = Said("", id=message.id), []
    if (left_out := len(asides) - MAX_ASIDES) > 0:
        del asides[1 : 1 + left_out]  # the thread's root and its latest replies say the most
    for index, aside in enumerate(asides):
        recent = index == 0 or index >= len(asides) - _ASIDES_WITH_FILES
        said = await _present(channel, aside, with_files=recent)
        text = clip(said.text, _NEWS_BYTES // len(asides) if aside.news else _ASIDE_BYTES)
        lines.append(text if aside.news else quoted(text))
        heard.images += said.images
        if index == 0 and left_out > 0:
            lines.append(f"[{left_out} messages left out. `mom history WORDS` finds them.]")
    if any(not aside.news for aside in asides):
        lines.insert(0, "[Said in this thread, not to you:]")
    said = await _present(channel, message, with_files=True)
    lines.append(said.text)
    if MASK in message.text:
        lines.append("[A secret was hidden from you there. Its owner has been told to rotate it.]")
    if message.kind is Kind.MAYBE:
        lines.append(f"[If that needs nothing from you, answer only {SILENT}]")
    heard.text, heard.images = "\n".join(lines), heard.images + said.images
    return heard


async def _present(channel: Channel, message: Message, *, with_files: bool) -> Said:
    if message.news:
        return Said(f"[From mom's harness: {message.text}]")
    said = await channel.front.present(message, channel.sandbox if with_files else None)
    said.text = f"[{day_and_time(message.at)}] {said.text}"
    return said
