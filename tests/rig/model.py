"""A scripted model server that speaks Anthropic Messages and both of OpenAI's APIs."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from types import ModuleType
from typing import Self

from aiohttp import web

from . import model_anthropic, model_openai, model_responses
from .common import Json, now, serve
from .model_types import Reply, Request, pairing_problem, thinking_problem

API_KEY = "sk-ant-api03-rig-fake-model-key"

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)

Script = Callable[[Request], Reply | str | Awaitable[Reply | str]]


def in_order(*replies: Reply | str) -> Script:
    """A script that gives these replies one after another, then repeats the last."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


class Model:
    """Use as `async with Model(script) as model`. `script` may be replaced at any time."""

    def __init__(self, script: Script = lambda _: "ok") -> None:
        self.script = script
        self.requests: list[Request] = []
        self.keeps_history = True  # False: an answered request keeps only what was new in it
        self.models: dict[str, Json] | None = None  # what the Models API knows; None for any id
        self.unknown_paths: set[str] = set()
        self.url = ""
        self._failures: list[Exception] = []

    @property
    def rejected(self) -> list[Request]:
        return [request for request in self.requests if request.rejected]

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner, self.url = await serve(app)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        if self._failures:
            raise self._failures[0]  # an assertion inside a script must not go unnoticed

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        wires = {
            "/v1/messages": model_anthropic,
            "/v1/chat/completions": model_openai,
            "/v1/responses": model_responses,
        }
        wire = next((w for path, w in wires.items() if http.path.endswith(path)), None)
        if not any(
            API_KEY in http.headers.get(name, "") for name in ("x-api-key", "Authorization")
        ):
            return web.json_response(model_anthropic.error(401, "invalid key"), status=401)
        if http.method == "GET" and (asked := re.search(r"/v1/models/(.+)", http.path)):
            if (facts := {} if self.models is None else self.models.get(asked[1])) is None:
                return web.json_response(
                    model_anthropic.error(404, f"model: {asked[1]}"), status=404
                )
            return web.json_response({"id": asked[1], "type": "model", "object": "model"} | facts)
        if http.path.endswith("/v1/images/generations"):
            usage = {"input_tokens": len((await http.json())["prompt"]), "output_tokens": 1000}
            return web.json_response({"data": [{"b64_json": PIXEL}], "usage": usage})
        if wire is None:
            self.unknown_paths.add(http.path)
            raise web.HTTPNotFound
        raw = await http.read()
        at = now()
        try:
            request: Request = wire.parse(json.loads(raw))
            request.rejected = wire.problem(request.body) or pairing_problem(request.messages)
            request.rejected = request.rejected or thinking_problem(request)
        except (ValueError, KeyError, TypeError) as error:
            request = Request("unknown", "", {}, [], {}, rejected=f"malformed request: {error!r}")
        if not request.messages:
            request.rejected = request.rejected or "at least one message is required"
        request.at, request.size = at, len(raw)
        request.headers = {key.lower(): value for key, value in http.headers.items()}
        self.requests.append(request)
        reply = request.reply = await self._decide(request)
        if reply.delay:
            await asyncio.sleep(reply.delay)
        try:
            return await self._answer(http, wire, request, reply)
        except ConnectionError:
            request.aborted = True
            return web.Response()
        finally:
            request.done_at = now()
            if not self.keeps_history:
                request.forget_history()

    async def _decide(self, request: Request) -> Reply:
        if request.rejected:
            return Reply(request.rejected, status=400)
        try:
            result = self.script(request)
            reply = await result if inspect.isawaitable(result) else result
        except Exception as error:
            self._failures.append(error)
            return Reply(f"the script raised {error!r}", status=400)
        reply = Reply(reply) if isinstance(reply, str) else replace(reply)
        if reply.input_tokens is None:
            reply.input_tokens = request.size // 4
        if reply.output_tokens is None:
            reply.output_tokens = 1 + (len(reply.text) + sum(len(c.json) for c in reply.calls)) // 4
        return reply

    async def _answer(
        self, http: web.Request, wire: ModuleType, request: Request, reply: Reply
    ) -> web.StreamResponse:
        if reply.status != 200:
            headers = {} if reply.retry_after is None else {"Retry-After": f"{reply.retry_after:g}"}
            body = wire.error(reply.status, reply.text or "scripted failure")
            return web.json_response(body, status=reply.status, headers=headers)
        words = re.findall(r"\s*\S+|\s+", reply.text)
        if not request.body.get("stream"):
            request.first_token_at = now()
            await asyncio.sleep(reply.token_delay * len(words))
            if reply.drop_after is not None and http.transport:
                http.transport.close()
            return web.json_response(wire.whole(request, reply))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        for n, (event, is_word) in enumerate(wire.stream(request, reply, words)):
            if n == reply.drop_after and http.transport:
                http.transport.close()
                return response
            if n == reply.end_after:
                break
            await response.write(event.encode())
            if is_word:
                request.first_token_at = request.first_token_at or now()
                if reply.token_delay:
                    await asyncio.sleep(reply.token_delay)
        await response.write_eof()
        return response
