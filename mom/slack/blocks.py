"""Block Kit, for text that must stay text."""

from .api import Json


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def shorten(text: str, size: int) -> str:
    return text if len(text) <= size else text[: size - 1] + "…"


def fallback(text: str) -> str:
    """For notifications."""
    return escape(shorten(" ".join(text.split()), 200)) or "…"


def plain(text: str, size: int = 3000) -> Json:
    return {"type": "plain_text", "text": shorten(text, size) or " ", "emoji": False}


def header(text: str) -> Json:
    return {"type": "header", "text": plain(text, 150)}


def section(text: str, size: int = 3000) -> Json:
    return {"type": "section", "text": plain(text, size)}


def context(text: str, link: str = "", label: str = "") -> Json:
    """`link` and `label` are mom's own, never the model's."""
    links = [{"type": "mrkdwn", "text": f"<{link}|{label}>"}] if link else []
    return {"type": "context", "elements": [plain(text), *links]}


def code(text: str) -> Json:
    inner = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text or " "}]}
    return {"type": "rich_text", "elements": [inner]}


def button(label: str, action: str, value: str, style: str = "") -> Json:
    element = {"type": "button", "text": plain(label, 75), "action_id": action, "value": value}
    return element | ({"style": style} if style else {})


def actions(*buttons: Json) -> Json:
    return {"type": "actions", "elements": list(buttons)}


def modal(title: str, blocks: list[Json], **more: object) -> Json:
    return {"type": "modal", "title": plain(title, 24), "blocks": blocks[:100], **more}
