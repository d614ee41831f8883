"""Slack's size limits, and the errors it answers with."""

from collections.abc import Iterator
from typing import Any

from .common import Json

POST_TEXT = 40_000  # chat.postMessage cuts off the rest
UPDATE_TEXT = 4_000  # chat.update refuses more
MARKDOWN = 12_000
MESSAGE_BLOCKS = 50
VIEW_BLOCKS = 100
# Reported by users of Slack, not documented; each is the lenient end of the reports.
STREAM_BYTES = 12_000
STREAM_CARDS = 50
BLOCKS_TEXT = 13_000

# Calls a minute, for all threads together; chat.postMessage has its limit in each channel.
RATES = {
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "chat.appendStream": 100,
    "chat.postEphemeral": 100,
    "chat.update": 50,
    "chat.delete": 50,
    "chat.postMessage": 60,
    "agents.sessions.setStatus": 50,
    "conversations.history": 50,
    "conversations.replies": 50,
    "conversations.info": 50,
    "users.info": 100,
}

_TEXT = {"section": 3_000, "header": 150, "button": 75}
_ELEMENTS = {"actions": 25, "context": 10}
_STRINGS = {"block_id": 255, "action_id": 255, "value": 2_000, "private_metadata": 3_000}


class SlackError(Exception):
    """Becomes `{"ok": false, "error": code}`."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(code)
        self.code, self.detail = code, detail


def walk(node: Any) -> Iterator[Json]:
    """Every JSON object inside `node`, outermost first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from walk(child)


def _problems(node: Json) -> Iterator[str]:
    kind, text = str(node.get("type")), node.get("text")
    if kind in ("mrkdwn", "plain_text") and not 1 <= len(text or "") <= 3_000:
        yield "a text object holds 1 to 3000 characters"
    if kind in _TEXT and isinstance(text, dict) and len(text.get("text", "")) > _TEXT[kind]:
        yield f"{kind} text is over {_TEXT[kind]} characters"
    if kind in _ELEMENTS and not 1 <= len(node.get("elements", [])) <= _ELEMENTS[kind]:
        yield f"{kind} holds 1 to {_ELEMENTS[kind]} elements"
    if kind == "section":
        fields = node.get("fields") or []
        if not text and not fields:
            yield "a section needs text or fields"
        if len(fields) > 10 or any(len(f.get("text", "")) > 2_000 for f in fields):
            yield "a section holds 10 fields of 2000 characters"
    for key, limit in _STRINGS.items():
        if isinstance(node.get(key), str) and len(node[key]) > limit:
            yield f"{key} is over {limit} characters"


def check_blocks(blocks: Any, limit: int = MESSAGE_BLOCKS, error: str = "invalid_blocks") -> None:
    if not isinstance(blocks, list) or not all(isinstance(b, dict) and "type" in b for b in blocks):
        raise SlackError("invalid_blocks_format")
    if len(blocks) > limit:
        raise SlackError(error, f"more than {limit} blocks")
    if sum(len(b.get("text", "")) for b in blocks if b["type"] == "markdown") > MARKDOWN:
        raise SlackError("msg_too_long", f"markdown blocks total over {MARKDOWN} characters")
    for node in walk(blocks):
        for problem in _problems(node):
            raise SlackError(error, problem)


def check_message(args: Json, *, update: bool = False) -> None:
    text, markdown, blocks = args.get("text"), args.get("markdown_text"), args.get("blocks")
    if markdown and (text or blocks):
        raise SlackError("markdown_text_conflict")
    if not (text or markdown or blocks or args.get("attachments")):
        raise SlackError("no_text")
    if len(markdown or "") > MARKDOWN or (update and len(text or "") > UPDATE_TEXT):
        raise SlackError("msg_too_long")
    check_blocks(blocks or [])
    if sum(len(n["text"]) for n in walk(blocks) if isinstance(n.get("text"), str)) > BLOCKS_TEXT:
        raise SlackError("msg_blocks_too_long")


def check_view(view: Json) -> None:
    check_blocks(view.get("blocks", []), VIEW_BLOCKS, "invalid_arguments")
    if view.get("type") == "modal" and not 1 <= len(view.get("title", {}).get("text", "")) <= 24:
        raise SlackError("invalid_arguments", "a modal title holds 1 to 24 characters")
    if len(view.get("private_metadata", "")) > _STRINGS["private_metadata"]:
        raise SlackError("invalid_arguments", "private_metadata is too long")


def check_chunks(chunks: list[Json]) -> None:
    for chunk in chunks:
        kind = chunk.get("type")
        if kind == "markdown_text":
            if len(chunk.get("text", "")) > MARKDOWN:
                raise SlackError("msg_too_long")
        elif kind == "blocks":
            check_blocks(chunk.get("blocks"))
        elif kind == "task_update":
            if chunk.get("status") not in ("pending", "in_progress", "complete", "error"):
                raise SlackError("invalid_chunks", "unknown task status")
        elif kind != "plan_update":
            raise SlackError("invalid_chunks", f"unknown chunk type {kind}")
