"""The HTTP side of the Slack stand-in: tokens, bodies, faults, the call log, events."""

import asyncio
import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from aiohttp import web

from .common import Json, now, serve
from .slack_api import WebApi, content
from .slack_limits import RATES, SlackError, check_message
from .slack_socket import Envelope, SocketMode
from .slack_state import APP, APP_TOKEN, BOT_TOKEN, BOT_USER, TEAM, Message, Workspace

_JSON_ARGUMENTS = ("blocks", "attachments", "chunks", "view", "files", "metadata")


@dataclass
class Call:
    at: float
    method: str
    args: Json
    error: str | None = None


@dataclass
class Fault:
    method: str
    error: str
    times: int
    status: int
    retry_after: int
    when: Callable[[Call], bool] | None
    applied: bool
    hits: int = 0

    def matches(self, call: Call) -> bool:
        named = call.method.startswith(self.method[:-1]) and self.method.endswith("*")
        named = named or call.method == self.method
        return named and self.hits < self.times and (self.when is None or self.when(call))


async def _arguments(request: web.Request) -> Json:
    args: Json = dict(request.query)
    if request.content_type == "application/json":
        args |= json.loads(await request.read() or "{}")
    else:
        args |= dict(await request.post())
    for key in _JSON_ARGUMENTS:
        if isinstance(args.get(key), str):
            with contextlib.suppress(ValueError):
                args[key] = json.loads(args[key])
    return {key: value for key, value in args.items() if value is not None}


class SlackServer:
    def __init__(self, users: int = 5, channels: int = 10, latency: float = 0) -> None:
        self.latency = latency  # seconds added to each Web API call, before it takes effect
        self.echo = True  # send the bot's own messages back to it as events, as Slack does
        self.rate_limits = False  # refuse calls past Slack's limits for each method
        self._admitted: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self.scopes: list[str] | None = None  # named in a header, and never enforced
        self.space = Workspace(users, channels)
        self.socket = SocketMode()
        self.api = WebApi(self.space, self._echo)
        self.calls: list[Call] = []
        self.unknown_methods: set[str] = set()
        self.url = ""
        self._faults: list[Fault] = []
        self._responders: list[tuple[str, str, Message | None]] = []
        self._echoes: set[asyncio.Task[Envelope]] = set()

    @property
    def api_url(self) -> str:
        return self.url + "/api/"

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/api/{method}", self._call)
        app.router.add_get("/link/", self.socket.handle)
        app.router.add_post("/upload/{id}", self._upload)
        app.router.add_get("/files/{id}", self._download)
        app.router.add_post("/respond/{id}", self._respond)
        self._runner, self.url = await serve(app)
        self.api.base_url = self.url
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.socket.close()
        await self._runner.cleanup()

    def fail(
        self,
        method: str,
        error: str = "ratelimited",
        *,
        times: int = 1,
        status: int | None = None,
        retry_after: int = 1,
        when: Callable[[Call], bool] | None = None,
        applied: bool = False,
    ) -> Fault:
        """Fail the next calls of `method` ("chat.*" works). `ratelimited` is an HTTP 429.

        With `applied`, the call takes effect and only its answer is a failure.
        """
        status = status or (429 if error == "ratelimited" else 200)
        self._faults.append(Fault(method, error, times, status, retry_after, when, applied))
        return self._faults[-1]

    async def emit(self, event: Json) -> Envelope:
        """Send any Events API event."""
        stamp = self.space.next_ts()
        payload: Json = {"type": "event_callback", "team_id": TEAM, "api_app_id": APP}
        payload |= {"event_id": "Ev" + stamp.replace(".", ""), "event_time": int(time.time())}
        payload["authorizations"] = [{"team_id": TEAM, "user_id": BOT_USER, "is_bot": True}]
        payload["event"] = {"event_ts": event.get("ts", stamp)} | event
        return await self.socket.send("events_api", payload)

    def response_url(self, channel: str, user: str, message: Message | None = None) -> str:
        self._responders.append((channel, user, message))
        return f"{self.url}/respond/{len(self._responders) - 1}"

    def message_event(self, message: Message, subtype: str = "") -> Json:
        event: Json = message.wire()
        if subtype:
            detail: Json = {"message": event}
            if subtype == "message_deleted":
                detail = {"deleted_ts": message.ts}
            detail |= {"previous_message": event, "ts": self.space.next_ts()}
            event = {"type": "message", "subtype": subtype, "hidden": True} | detail
        elif message.files:
            event["subtype"] = "file_share"
        kind = self.space.channel_type(message.channel)
        return event | {"channel": message.channel, "channel_type": kind}

    def _echo(self, message: Message, subtype: str) -> None:
        if self.echo and not message.only_for:
            task = asyncio.create_task(self.emit(self.message_event(message, subtype)))
            self._echoes.add(task)
            task.add_done_callback(self._echoes.discard)

    def _run(self, call: Call, token: str) -> Json:
        if token != (APP_TOKEN if call.method == "apps.connections.open" else BOT_TOKEN):
            known = token in (APP_TOKEN, BOT_TOKEN)
            raise SlackError("not_allowed_token_type" if known else "invalid_auth")
        handler = getattr(self.api, call.method.replace(".", "_"), None)
        if handler is None or "_" in call.method or "." not in call.method:
            self.unknown_methods.add(call.method)
            raise SlackError("unknown_method")
        try:
            return {"ok": True, **handler(call.args)}
        except KeyError as missing:
            raise SlackError("invalid_arguments", f"missing required field: {missing}") from None

    def _seconds_over_the_limit(self, call: Call) -> int:
        channel = call.args.get("channel", "") if call.method == "chat.postMessage" else ""
        recent = self._admitted[call.method, channel]
        recent[:] = [at for at in recent if at > call.at - 60]
        if len(recent) >= RATES.get(call.method, math.inf):
            return math.ceil(recent[0] + 60 - call.at)
        recent.append(call.at)
        return 0

    async def _call(self, request: web.Request) -> web.Response:
        call = Call(now(), request.match_info["method"], await _arguments(request))
        self.calls.append(call)
        token = call.args.pop("token", "")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ") or token
        if self.latency:
            await asyncio.sleep(self.latency)
        if self.rate_limits and (seconds := self._seconds_over_the_limit(call)):
            call.error = "ratelimited"
            failure = {"ok": False, "error": call.error}
            return web.json_response(failure, status=429, headers={"Retry-After": str(seconds)})
        if fault := next((f for f in self._faults if f.matches(call)), None):
            fault.hits, call.error = fault.hits + 1, fault.error
            if fault.applied:
                with contextlib.suppress(SlackError):
                    self._run(call, token)
            headers = {"Retry-After": str(fault.retry_after)} if fault.status == 429 else {}
            failure = {"ok": False, "error": fault.error}
            return web.json_response(failure, status=fault.status, headers=headers)
        try:
            scopes = {"x-oauth-scopes": ",".join(self.scopes)} if self.scopes else {}
            return web.json_response(self._run(call, token), headers=scopes)
        except SlackError as error:
            call.error = error.code
            detail = {"response_metadata": {"messages": [error.detail]}} if error.detail else {}
            return web.json_response({"ok": False, "error": error.code, **detail})

    async def _upload(self, request: web.Request) -> web.Response:
        if request.content_type == "multipart/form-data":
            parts = (await request.post()).values()
            data = next(p.file.read() for p in parts if isinstance(p, web.FileField))
        else:
            data = await request.read()
        self.space.file_data[request.match_info["id"]] = data
        return web.Response(text=f"OK - {len(data)}")

    async def _download(self, request: web.Request) -> web.Response:
        fid = request.match_info["id"]
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            # Slack answers a download without a token with its sign-in page, not an error.
            return web.Response(text="<html>Sign in to Slack</html>", content_type="text/html")
        if fid not in self.space.file_data:
            raise web.HTTPNotFound
        kind = self.space.files[fid]["mimetype"]
        return web.Response(body=self.space.file_data[fid], content_type=kind)

    async def _respond(self, request: web.Request) -> web.Response:
        channel, user, original = self._responders[int(request.match_info["id"])]
        args = await _arguments(request)
        self.calls.append(call := Call(now(), "response_url", args))
        try:
            self.apply_response(args, channel, user, original)
        except SlackError as error:
            call.error = error.code
            return web.Response(text=error.code, status=400)
        return web.Response(text="ok")

    def apply_response(self, args: Json, channel: str, user: str, original: Message | None) -> None:
        """Show what came through a response_url or a slash command's acknowledgement."""
        if original and args.get("delete_original"):
            original.deleted = True
            return
        check_message(args)
        if original and args.get("replace_original", True):
            vars(original).update(content(args))
            original.touch()
        else:
            only_for = None if args.get("response_type") == "in_channel" else user
            where = {"only_for": only_for, "thread_ts": args.get("thread_ts")}
            self.space.post(channel, BOT_USER, **content(args), **where)
