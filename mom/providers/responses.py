"""OpenAI's Responses API. Nothing is stored there: reasoning travels in the transcript."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterable, Iterator
from typing import TYPE_CHECKING, Any

from ..agent.model import Request
from ..agent.records import Call, Message, Reply, Result, Said, Stop
from .openai_client import Client, usage_from
from .wire import CutShort, Json, OnText, Profile, data_url

if TYPE_CHECKING:
    from openai.types.responses import (
        ResponseFunctionCallOutputItemListParam,
        ResponseInputItemParam,
        ResponseInputMessageContentListParam,
    )
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

_STOPS = {"": Stop.END, "content_filter": Stop.REFUSAL}  # any other reason is some limit


class Failed(Exception):
    """An error that arrived as an event."""

    def __init__(self, body: Json) -> None:
        self.body = body


class Api(Client):
    async def reply(self, profile: Profile, request: Request, on_text: OnText) -> Reply:
        async with await self._stream("/responses", _body(profile, request)) as events:
            return await _assemble(events, on_text)


def _body(profile: Profile, request: Request) -> ResponseCreateParamsStreaming:
    body: ResponseCreateParamsStreaming = {
        "model": profile.id,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "instructions": request.system,
        "input": [item for message in request.messages for item in _items(message)],
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,  # strict mode makes every argument required
            }
            for tool in request.tools
        ],
    }
    if request.cache_key:
        body["prompt_cache_key"] = hashlib.sha1(request.cache_key.encode()).hexdigest()
    if profile.effort:
        body["reasoning"] = {"effort": profile.effort}
    return body


def _items(message: Message) -> Iterator[ResponseInputItemParam]:
    if isinstance(message, Said):
        content: ResponseInputMessageContentListParam = [
            {"type": "input_text", "text": message.text}
        ]
        for image in message.images:
            content.append({"type": "input_image", "image_url": data_url(image), "detail": "auto"})
        yield {"role": "user", "content": content}
    elif isinstance(message, Result):
        parts: ResponseFunctionCallOutputItemListParam = [
            {"type": "input_text", "text": message.text}
        ]
        for image in message.images:
            parts.append({"type": "input_image", "image_url": data_url(image)})
        output = parts if message.images else message.text
        yield {"type": "function_call_output", "call_id": message.call_id, "output": output}
    elif message.native:
        yield from message.native
    else:
        if message.text.strip():
            yield {"role": "assistant", "content": message.text}
        for c in message.calls:
            yield {
                "type": "function_call",
                "call_id": c.id,
                "name": c.name,
                "arguments": c.arguments,
            }


async def _assemble(events: AsyncIterable[Any], on_text: OnText) -> Reply:
    items: list[Json] = []
    response: Json | None = None
    async for event in events:
        match event["type"]:
            case "response.output_text.delta" | "response.refusal.delta":
                on_text(event["delta"])
            case "response.output_item.done":
                items.append(event["item"])
            case "response.completed" | "response.incomplete":
                response = event["response"]
            case "response.failed":
                raise Failed(event["response"]["error"])
            case "error":
                raise Failed(event)
    if response is None:
        raise CutShort
    reason = (response.get("incomplete_details") or {}).get("reason") or ""
    reply = Reply("", stop=_STOPS.get(reason, Stop.LENGTH))
    reply.usage = usage_from(response.get("usage") or {}, "input_tokens", "output_tokens")
    for item in (items := items or response.get("output") or []):
        if item["type"] == "message":
            reply.text += "".join(p.get("text") or p.get("refusal") or "" for p in item["content"])
        elif item["type"] == "function_call":
            reply.calls.append(Call(item["call_id"], item["name"], item["arguments"]))
    if reply.stop is Stop.END and any(i.get("encrypted_content") or i.get("phase") for i in items):
        reply.native = items
    return reply
