"""The OpenAI Chat Completions wire format."""

import json
import time
import uuid
from collections.abc import Iterator

from .common import Json
from .model_types import Reply, Request, ToolCall, Turn, count_images, text_of

_STOP = {"end": "stop", "tools": "tool_calls", "length": "length", "refusal": "content_filter"}


def _call(wire: Json) -> ToolCall:
    raw = wire["function"]["arguments"]
    try:
        return ToolCall(wire["function"]["name"], json.loads(raw), wire["id"])
    except ValueError:
        return ToolCall(wire["function"]["name"], raw, wire["id"])


def parse(body: Json) -> Request:
    system, messages = [], list[Turn]()
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        if role in ("system", "developer") and not messages:
            system.append(text_of(content))
            continue
        calls = [_call(call) for call in message.get("tool_calls") or []]
        call_id = message.get("tool_call_id", "")
        messages.append(Turn(role, text_of(content), calls, call_id, images=count_images(content)))
    tools = {tool["function"]["name"]: tool for tool in body.get("tools") or []}
    return Request("openai", "\n".join(system), tools, messages, body)


def problem(body: Json) -> str | None:
    for n, message in enumerate(body["messages"]):
        if message.get("content") in (None, []) and not message.get("tool_calls"):
            return f"messages.{n}: content must not be null or an empty list"
        if message.get("tool_calls") == []:
            return f"messages.{n}: tool_calls must not be an empty list"
    return None


def error(status: int, message: str) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    if "context length" in message:
        code = "context_length_exceeded"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _wire(call: ToolCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def whole(request: Request, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [_wire(call, call.json) for call in reply.calls]
    prompt, output = (reply.input_tokens or 0) + reply.cached_tokens, reply.output_tokens or 0
    return {
        "id": "chatcmpl-" + uuid.uuid4().hex,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.body.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": _STOP[reply.reason]}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        },
    }


def stream(request: Request, reply: Reply, words: list[str]) -> Iterator[tuple[str, bool]]:
    """Each server-sent event, and whether it carries a word of text."""
    head = whole(request, reply) | {"object": "chat.completion.chunk", "choices": []}
    usage = head.pop("usage")

    def event(delta: Json, finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps(head | {'choices': [choice]})}\n\n"

    yield event({"role": "assistant", "content": ""}), False
    if reply.thinking:
        yield event({"reasoning_content": reply.thinking}), False
    for word in words:
        yield event({"content": word}), True
    for index, call in enumerate(reply.calls):
        yield event({"tool_calls": [{"index": index} | _wire(call, "")]}), False
        half = len(call.json) // 2
        for piece in (call.json[:half], call.json[half:]):
            yield event({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}), False
    yield event({}, _STOP[reply.reason]), False
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield f"data: {json.dumps(head | {'usage': usage})}\n\n", False
    yield "data: [DONE]\n\n", False
