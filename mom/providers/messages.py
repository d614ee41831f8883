"""Anthropic's Messages API."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterable
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

import msgspec
from anthropic import AsyncAnthropic, AsyncStream, DefaultAioHttpClient

from ..agent.model import Fault, ModelError, Request
from ..agent.records import Call, Image, Message, Reply, Result, Said, Stop, Usage
from .wire import CutShort, Endpoint, Json, OnText, Profile, encode

if TYPE_CHECKING:
    from anthropic.types import (
        ContentBlockParam,
        ImageBlockParam,
        MessageParam,
        TextBlockParam,
        ToolResultBlockParam,
    )
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

MAX_OUTPUT = 32_000
_STOPS = {
    "max_tokens": Stop.LENGTH,
    "model_context_window_exceeded": Stop.LENGTH,
    "pause_turn": Stop.PAUSE,
    "refusal": Stop.REFUSAL,
}
_GROWING = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Api:
    def __init__(self, endpoint: Endpoint) -> None:
        self._client = AsyncAnthropic(
            api_key=endpoint.key,
            base_url=endpoint.base_url,
            default_headers=dict(endpoint.headers),
            max_retries=0,
            open_telemetry=False,
            http_client=DefaultAioHttpClient(),
        )

    async def describe(self, profile: Profile) -> None:
        info: Any = await self._client.get(f"/v1/models/{quote(profile.id, '')}", cast_to=object)
        profile.window, profile.max_output = info.get("max_input_tokens"), info.get("max_tokens")
        profile.retired = info.get("lifecycle") == "retired"
        with contextlib.suppress(KeyError, TypeError):
            profile.images = info["capabilities"]["image_input"]["supported"]
            profile.thinks = info["capabilities"]["thinking"]["types"]["adaptive"]["supported"]

    async def reply(self, profile: Profile, request: Request, on_text: OnText) -> Reply:
        events = await self._client.post(
            "/v1/messages",
            content=encode(_body(profile, request)),
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[object],
        )
        async with events:
            return await _assemble(events, on_text)

    async def close(self) -> None:
        await self._client.close()


def _body(profile: Profile, request: Request) -> MessageCreateParamsStreaming:
    system: TextBlockParam = {"type": "text", "text": request.system}
    body: MessageCreateParamsStreaming = {
        "model": profile.id,
        "stream": True,
        "max_tokens": min(
            MAX_OUTPUT, profile.max_output or MAX_OUTPUT, (profile.window or 2**17) // 4
        ),
        "system": [system],
        "messages": _messages(request.messages),
    }
    if request.tools:
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.parameters}
            for t in request.tools
        ]
    if request.cache_key:
        # One mark that a channel's threads share, and one that follows this thread's end.
        system["cache_control"] = body["cache_control"] = {"type": "ephemeral"}
        if profile.thinks:
            body["thinking"] = {"type": "adaptive"}
        if profile.effort:
            body["output_config"] = {"effort": profile.effort}
    return body


def _messages(messages: list[Message]) -> list[MessageParam]:
    """Each message is its own turn but for results, which must share the one after their calls."""
    turns: list[MessageParam] = []
    results: list[ContentBlockParam] = []
    for message in messages:
        if isinstance(message, Result):
            if not results:
                turns.append({"role": "user", "content": results})
            results.append(_result(message))
            continue
        results = []
        if isinstance(message, Said):
            turns.append({"role": "user", "content": _content(message)})
        else:
            turns.append({"role": "assistant", "content": message.native or _reply(message)})
    return turns


def _content(message: Said | Result) -> list[TextBlockParam | ImageBlockParam]:
    return [{"type": "text", "text": message.text}, *map(_image, message.images)]


def _image(image: Image) -> ImageBlockParam:
    kind = cast(Any, image.media_type)
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": image.base64}}


def _result(result: Result) -> ToolResultBlockParam:
    return {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": _content(result) if result.images and not result.failed else result.text,
        "is_error": result.failed,
    }


def _reply(reply: Reply) -> list[ContentBlockParam]:
    blocks: list[ContentBlockParam] = []
    if reply.text.strip():
        blocks.append({"type": "text", "text": reply.text})
    for call in reply.calls:
        arguments = cast(Json, msgspec.Raw(call.arguments))  # valid, so sent without parsing
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks


async def _assemble(events: AsyncIterable[Any], on_text: OnText) -> Reply:
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    usage: Json = {}
    reason, ended = "", False
    async for event in events:
        match event["type"]:
            case "content_block_delta":
                if key := _GROWING.get(event["delta"]["type"]):
                    pieces.setdefault((event["index"], key), []).append(event["delta"][key])
                if key == "text":
                    on_text(event["delta"]["text"])
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "message_start":
                usage = event["message"].get("usage") or {}
            case "message_delta":
                reason = event["delta"].get("stop_reason") or reason
                usage |= {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
            case "message_stop":
                ended = True
    if not ended:
        raise CutShort
    if reason == "schema_enforcement_failed":
        raise ModelError(Fault.PASSING, "The model wrote an invalid tool call.")
    for (index, key), parts in pieces.items():
        blocks[index][key] = blocks[index].get(key, "") + "".join(parts)
    return _reply_from(list(blocks.values()), _STOPS.get(reason, Stop.END), usage)


def _reply_from(blocks: list[Json], stop: Stop, usage: Json) -> Reply:
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    total = usage.get("input_tokens", 0) + read + written
    reply = Reply("", stop=stop, usage=Usage(total, read, written, usage.get("output_tokens", 0)))
    for block in blocks:
        if block["type"] == "text":
            reply.text += block["text"]
        elif block["type"] == "tool_use":
            arguments = block.pop("partial_json", "") or encode(block["input"]).decode()
            reply.calls.append(Call(block["id"], block["name"], arguments))
            with contextlib.suppress(ValueError):
                block["input"] = msgspec.json.decode(arguments, type=Json)
    signed = [bool(b.get("signature") or b.get("data")) for b in blocks if "thinking" in b["type"]]
    if signed and all(signed):
        reply.native = [b for b in blocks if b["type"] != "text" or b["text"].strip()]
    return reply
