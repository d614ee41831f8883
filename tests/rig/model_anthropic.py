"""The Anthropic Messages wire format."""

import json
import uuid
from collections.abc import Iterator

from .common import Json
from .model_types import Reply, Request, ToolCall, Turn, count_images, signature, text_of

_STOP = {"end": "end_turn", "tools": "tool_use", "length": "max_tokens", "refusal": "refusal"}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _turns(message: Json) -> Iterator[Turn]:
    role, content = message["role"], message["content"]
    if isinstance(content, str):
        yield Turn(role, content)
    elif role == "assistant":
        uses = [part for part in content if part["type"] == "tool_use"]
        calls = [ToolCall(use["name"], use["input"], use["id"]) for use in uses]
        signed = "".join(part["signature"] for part in content if part["type"] == "thinking")
        yield Turn(role, text_of(content), calls, signature=signed)
    else:
        for part in content:
            if part["type"] == "tool_result":
                inner, failed = part.get("content"), bool(part.get("is_error"))
                call_id = part["tool_use_id"]
                yield Turn("tool", text_of(inner), [], call_id, failed, count_images(inner))
            else:
                yield Turn(role, text_of([part]), images=count_images([part]))


def parse(body: Json) -> Request:
    tools = {tool["name"]: tool for tool in body.get("tools") or []}
    messages = [turn for message in body["messages"] for turn in _turns(message)]
    return Request("anthropic", text_of(body.get("system")), tools, messages, body)


def problem(body: Json) -> str | None:
    if "max_tokens" not in body:
        return "max_tokens: field required"
    marked = [*(body.get("tools") or []), body]
    marked += body["system"] if isinstance(body.get("system"), list) else []
    for n, message in enumerate(body["messages"]):
        content = message["content"]
        if not content and not (message["role"] == "assistant" and n == len(body["messages"]) - 1):
            return f"messages.{n}: content must not be empty"
        for part in content if isinstance(content, list) else []:
            marked.append(part)
            if part["type"] == "text" and not part["text"].strip():
                return f"messages.{n}: text blocks must not be empty"
            if part["type"] == "tool_use" and not isinstance(part["input"], dict):
                return f"messages.{n}: tool_use.input must be an object"
    if sum(bool(part.get("cache_control")) for part in marked) > 4:
        return "at most 4 blocks may carry cache_control"
    return None


def error(status: int, message: str) -> Json:
    return {
        "type": "error",
        "error": {"type": _ERRORS.get(status, "api_error"), "message": message},
    }


def _use(call: ToolCall) -> Json:
    args = call.args if isinstance(call.args, dict) else {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": args}


def whole(request: Request, reply: Reply) -> Json:
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    return {
        "id": "msg_" + uuid.uuid4().hex,
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model"),
        "content": text + [_use(call) for call in reply.calls],
        "stop_reason": _STOP[reply.reason],
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": 0,
        },
    }


def stream(request: Request, reply: Reply, words: list[str]) -> Iterator[tuple[str, bool]]:
    """Each server-sent event, and whether it carries a word of text."""

    def event(kind: str, **data: object) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

    message = whole(request, reply)
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield event("message_start", message=message | opening), False
    first = int(bool(reply.thinking))
    if reply.thinking:
        empty = {"type": "thinking", "thinking": "", "signature": ""}
        yield event("content_block_start", index=0, content_block=empty), False
        for key, value in (("thinking", reply.thinking), ("signature", signature(request))):
            delta = {"type": f"{key}_delta", key: value}
            yield event("content_block_delta", index=0, delta=delta), False
        yield event("content_block_stop", index=0), False
    if words:
        empty = {"type": "text", "text": ""}
        yield event("content_block_start", index=first, content_block=empty), False
        for word in words:
            delta = {"type": "text_delta", "text": word}
            yield event("content_block_delta", index=first, delta=delta), True
        yield event("content_block_stop", index=first), False
    for index, call in enumerate(reply.calls, first + bool(words)):
        block: Json = _use(call) | {"input": {}}
        yield event("content_block_start", index=index, content_block=block), False
        half = len(call.json) // 2
        for piece in (call.json[:half], call.json[half:]):
            delta = {"type": "input_json_delta", "partial_json": piece}
            yield event("content_block_delta", index=index, delta=delta), False
        yield event("content_block_stop", index=index), False
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=ending, usage=usage), False
    yield event("message_stop"), False
