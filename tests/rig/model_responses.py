"""The OpenAI Responses wire format."""

import json
import uuid
from collections.abc import Iterator

from .common import Json
from .model_openai import error as error
from .model_types import Reply, Request, ToolCall, Turn, signature


def _text_and_images(content: str | list[Json]) -> tuple[str, int]:
    if isinstance(content, str):
        return content, 0
    text = "\n".join(part["text"] for part in content if "text" in part)
    return text, sum(part["type"] == "input_image" for part in content)


def parse(body: Json) -> Request:
    messages: list[Turn] = []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            text, images = _text_and_images(item["output"])
            messages.append(Turn("tool", text, call_id=item["call_id"], images=images))
        elif kind == "message" and item["role"] != "assistant":
            text, images = _text_and_images(item["content"])
            messages.append(Turn(item["role"], text, images=images))
        else:
            if not messages or messages[-1].role != "assistant":
                messages.append(Turn("assistant"))
            if kind == "function_call":
                call = ToolCall(item["name"], json.loads(item["arguments"]), item["call_id"])
                messages[-1].calls.append(call)
            elif kind == "reasoning":
                messages[-1].signature = item["encrypted_content"]
            else:
                messages[-1].text += _text_and_images(item["content"])[0]
    tools = {tool["name"]: tool for tool in body.get("tools") or []}
    return Request("responses", body.get("instructions", ""), tools, messages, body)


def problem(body: Json) -> str | None:
    if any(tool.get("strict") is None for tool in body.get("tools") or []):
        return "tools: strict is required"
    return None


def _items(request: Request, reply: Reply) -> Iterator[Json]:
    if reply.thinking and "reasoning.encrypted_content" in request.body.get("include", ()):
        yield {"type": "reasoning", "summary": [], "encrypted_content": signature(request)}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {"type": "message", "role": "assistant", "content": content}
    for call in reply.calls:
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.json,
        }


def whole(request: Request, reply: Reply) -> Json:
    reasons = {"length": "max_output_tokens", "refusal": "content_filter"}
    cut = reply.reason in reasons
    return {
        "id": "resp_" + uuid.uuid4().hex,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": reasons[reply.reason]} if cut else None,
        "output": [item | {"id": uuid.uuid4().hex} for item in _items(request, reply)],
        "usage": {
            "input_tokens": (reply.input_tokens or 0) + reply.cached_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens": reply.output_tokens,
        },
    }


def stream(request: Request, reply: Reply, words: list[str]) -> Iterator[tuple[str, bool]]:
    """Each server-sent event, and whether it carries a word of text."""

    def event(kind: str, **data: object) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

    response = whole(request, reply)
    yield event("response.created", response=response | {"output": [], "usage": None}), False
    for index, item in enumerate(response["output"]):
        for word in words if item["type"] == "message" else ():
            yield event("response.output_text.delta", output_index=index, delta=word), True
        yield event("response.output_item.done", output_index=index, item=item), False
    yield event(f"response.{response['status']}", response=response), False
