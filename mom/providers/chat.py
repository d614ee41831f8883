"""OpenAI's Chat Completions API, as compatible servers speak it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterable, Iterator
from typing import TYPE_CHECKING, Any

from ..agent.model import Request
from ..agent.records import Call, Image, Message, Reply, Result, Said, Stop
from .openai_client import Client, usage_from
from .wire import CutShort, Json, OnText, Profile, data_url

if TYPE_CHECKING:
    from openai.types.chat import (
        ChatCompletionAssistantMessageParam,
        ChatCompletionContentPartParam,
        ChatCompletionMessageParam,
        ChatCompletionUserMessageParam,
    )
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

_STOPS = {"length": Stop.LENGTH, "content_filter": Stop.REFUSAL}


class Api(Client):
    async def reply(self, profile: Profile, request: Request, on_text: OnText) -> Reply:
        async with await self._stream("/chat/completions", _body(profile, request)) as chunks:
            return await _assemble(chunks, on_text)


def _body(profile: Profile, request: Request) -> CompletionCreateParamsStreaming:
    """No token limit is sent: servers disagree on its name, and each has its own."""
    body: CompletionCreateParamsStreaming = {
        "model": profile.id,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [{"role": "system", "content": request.system}, *_messages(request.messages)],
    }
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters,
                },
            }
            for t in request.tools
        ]
    if profile.effort:
        body["reasoning_effort"] = profile.effort
    return body


def _messages(messages: list[Message]) -> Iterator[ChatCompletionMessageParam]:
    images: list[Image] = []  # a tool message cannot hold one, so they follow the results
    for message in (*messages, None):
        if isinstance(message, Result):
            yield {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
            images += message.images
            continue
        if images:
            yield _user(Said("The images from those results:", images))
            images = []
        if message:
            yield _user(message) if isinstance(message, Said) else _assistant(message)


def _user(said: Said) -> ChatCompletionUserMessageParam:
    if not said.images:
        return {"role": "user", "content": said.text}
    parts: list[ChatCompletionContentPartParam] = [{"type": "text", "text": said.text}]
    for image in said.images:
        parts.append({"type": "image_url", "image_url": {"url": data_url(image)}})
    return {"role": "user", "content": parts}


def _assistant(reply: Reply) -> ChatCompletionAssistantMessageParam:
    message: ChatCompletionAssistantMessageParam = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = [
            {"type": "function", "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}
            for c in reply.calls
        ]
    if reply.native:  # thinking goes back in the fields that it came in, which OpenAI lacks
        for part, extra in zip(
            [message, *message.get("tool_calls", ())], reply.native, strict=False
        ):
            part.update(extra)
    return message


async def _assemble(chunks: AsyncIterable[Any], on_text: OnText) -> Reply:
    pieces: defaultdict[str, list[Any]] = defaultdict(list)
    calls: dict[object, tuple[Call, list[str], Json]] = {}
    usage: Json = {}
    reason, closed = "", False
    async for chunk in chunks:
        choice = (chunk.get("choices") or [{}])[0]
        usage = chunk.get("usage") or choice.get("usage") or usage
        reason = choice.get("finish_reason") or reason
        delta = choice.get("delta") or {}
        closed = bool(usage) and not any(delta.values())  # some servers give no finish_reason
        if text := delta.get("content") or delta.get("refusal"):
            pieces["content"].append(text)
            on_text(text)
        for key in ("reasoning_content", "reasoning", "reasoning_details"):
            pieces[key] += delta.get(key) or ()
        for part in delta.get("tool_calls") or ():
            _grow(calls, part)
    if not reason and not closed:
        raise CutShort
    reply = Reply("", "".join(pieces["content"]), stop=_STOPS.get(reason, Stop.END))
    reply.usage = usage_from(usage, "prompt_tokens", "completion_tokens")
    thinking = {key: "".join(pieces[key]) for key in ("reasoning_content", "reasoning")}
    extras = [
        {
            k: v
            for k, v in {**thinking, "reasoning_details": pieces["reasoning_details"]}.items()
            if v
        }
    ]
    for call, arguments, extra in calls.values():
        call.arguments = "".join(arguments)
        reply.calls.append(call)
        extras.append(extra)
    reply.native = extras if any(extras) else []
    return reply


def _grow(calls: dict[object, tuple[Call, list[str], Json]], part: Json) -> None:
    """Some servers number every call 0, or none at all; a new id then marks a new call."""
    index, function = part.get("index"), part.get("function") or {}
    if index in calls and part.get("id") and part["id"] != calls[index][0].id:
        earlier = calls.pop(index)
        calls[index, earlier[0].id] = earlier
    call, arguments, extra = calls.setdefault(index, (Call(part.get("id") or "", "", ""), [], {}))
    call.name = call.name or function.get("name") or ""
    arguments.append(function.get("arguments") or "")
    if part.get("extra_content"):  # Gemini's thought signature
        extra["extra_content"] = part["extra_content"]
