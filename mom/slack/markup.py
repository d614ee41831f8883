"""From a Slack message to plain text."""

import re
from collections.abc import Iterator
from typing import Any

from ..threads.wording import quoted
from .api import Json

MENTION = re.compile(r"<@([UW][A-Z0-9]+)(?:\|[^>]*)?>")
_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">"}
_TEXT_KEYS = ("author_name", "pretext", "title", "text", "value", "alt_text", "footer")


def text_of(message: Json) -> str:
    """With what it quotes or forwards, and what a bot put in blocks. Mentions stay as <@U…>."""
    parts = [message.get("text") or ""]
    # A person's rich_text blocks only repeat their text.
    repeated = "rich_text" if parts[0] and not message.get("bot_id") else None
    others = [block for block in message.get("blocks") or () if block.get("type") != repeated]
    parts += [text for text in _strings(others) if text not in parts[0]]
    for attachment in message.get("attachments") or ():
        inner = dict.fromkeys(_strings(attachment)) or [attachment.get("fallback", "")]
        parts += map(quoted, filter(None, inner))
    text = _MARKUP.sub(_unmark, "\n".join(part for part in parts if part))
    return re.sub("|".join(_ENTITIES), lambda found: _ENTITIES[found[0]], text).strip()


def files_of(message: Json) -> list[Json]:
    keys = ("id", "name", "size", "mode", "mimetype", "filetype", "file_access")
    holders = [message, *(message.get("attachments") or ())]
    return [
        {key: file[key] for key in (*keys, "url_private", "url_private_download") if key in file}
        for holder in holders
        for file in holder.get("files") or ()
    ]


def _strings(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _strings(child)
    elif isinstance(node, dict) and node.get("type") != "button":
        if node.get("type") == "link":
            yield node.get("url", "")
        for key, value in node.items():
            if isinstance(value, str):
                yield from [value] if key in _TEXT_KEYS else ()
            elif key != "files":
                yield from _strings(value)


def _unmark(found: re.Match[str]) -> str:
    target, label = found[1], found[2]
    if target.startswith("@"):
        return f"<{target}>"
    if target.startswith("#"):
        return f"#{label or target[1:]}"
    if target.startswith("!"):
        return label or f"@{target[1:]}"
    if label and target in (label, f"http://{label}", f"mailto:{label}", f"tel:{label}"):
        return label  # Slack made the link, from what was typed
    return f"{label} ({target})" if label else target
