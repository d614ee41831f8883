"""The client that OpenAI's two APIs share."""

import base64
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from openai import AsyncOpenAI, AsyncStream, DefaultAioHttpClient, NotFoundError

from ..agent.records import Usage
from .wire import Endpoint, Json, Profile, encode

if TYPE_CHECKING:
    from openai.types.image_generate_params import ImageGenerateParamsNonStreaming

_WINDOW_KEYS = ("context_length", "max_model_len", "context_window", "n_ctx")


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self._client = AsyncOpenAI(
            api_key=endpoint.key,
            base_url=endpoint.base_url,
            default_headers=dict(endpoint.headers),
            max_retries=0,
            http_client=DefaultAioHttpClient(),
        )

    async def describe(self, profile: Profile) -> None:
        try:
            info = await self._get(f"/models/{quote(profile.id)}")
        except NotFoundError as missing:  # many servers can only list
            try:
                listed = (await self._get("/models"))["data"]
            except NotFoundError:
                raise missing from None
            # llama.cpp serves its one model under any name.
            found = [m for m in listed if m["id"] == profile.id or m.get("owned_by") == "llamacpp"]
            if not found:
                raise
            info = found[0]
        info |= info.get("meta") or {}
        profile.window = next((int(info[key]) for key in _WINDOW_KEYS if info.get(key)), None)

    async def draw(self, profile: Profile, prompt: str, size: Any) -> tuple[bytes, Usage]:
        body: ImageGenerateParamsNonStreaming = {
            "model": profile.id,
            "prompt": prompt,
            "size": size or "auto",
        }
        made: Any = await self._client.post(
            "/images/generations", content=encode(body), cast_to=object
        )
        usage = usage_from(made.get("usage") or {}, "input_tokens", "output_tokens")
        return base64.b64decode(made["data"][0]["b64_json"]), usage

    async def close(self) -> None:
        await self._client.close()

    async def _get(self, path: str) -> Any:
        return await self._client.get(path, cast_to=object)

    async def _stream(self, path: str, body: object) -> AsyncStream[Any]:
        return await self._client.post(
            path, content=encode(body), cast_to=object, stream=True, stream_cls=AsyncStream[object]
        )


def usage_from(counts: Json, input_key: str, output_key: str) -> Usage:
    details = counts.get(f"{input_key}_details") or {}
    return Usage(
        counts.get(input_key) or 0,
        details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0,
        details.get("cache_write_tokens") or 0,
        counts.get(output_key) or 0,
    )
