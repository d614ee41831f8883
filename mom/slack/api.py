"""Slack's Web API, under the rate limits that all threads share."""

import asyncio
import json
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

Json = dict[str, Any]

# Calls a minute that work which can wait may bring a method to. The rest is kept for answers.
_SHARE = {
    "chat.startStream": 16,  # of 20
    "chat.stopStream": 18,  # of 20
    "chat.appendStream": 80,  # of 100
    "chat.update": 25,  # of 50
    "chat.postMessage": 20,  # of 60 in each channel
    "agents.sessions.setStatus": 24,  # of 50, and each needs a second call to undo it
    "conversations.history": 30,  # of 50
    "conversations.replies": 30,  # of 50
}
_PASSING = {"internal_error", "fatal_error", "service_unavailable", "request_timeout"}
TOKEN_TROUBLE = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}


class SlackError(Exception):
    def __init__(self, method: str, code: str, *, passing: bool) -> None:
        """A `passing` failure may go away, and its call may have taken effect."""
        super().__init__(f"{method}: {code}")
        self.code, self.passing = code, passing

    @property
    def about_the_token(self) -> bool:
        return self.code in TOKEN_TROUBLE


class Api:
    def __init__(self, token: str, url: str, proxy: str | None) -> None:
        self.session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=15, sock_read=30), proxy=proxy
        )
        # Without retry handlers: the default one can post twice.
        self.client = AsyncWebClient(token, url, session=self.session, retry_handlers=[])
        self.client.proxy = proxy  # left to itself, the SDK ignores NO_PROXY
        self._calls: defaultdict[str, deque[float]] = defaultdict(deque)
        self._barred_until: dict[str, float] = {}

    def has_room(self, method: str, channel: str = "", *, promised: int = 0) -> bool:
        """Whether a call that could be left out, such as progress, may be made now."""
        key = _limit_key(method, channel)
        return self._wait(key) <= 0 and len(self._recent(key)) + promised < _SHARE[method]

    async def call(self, method: str, *, wait: bool = True, **arguments: Any) -> Json:
        """One attempt, though with `wait` a 429 is sat out and does not count as one."""
        key = _limit_key(method, arguments.get("channel", ""))
        form = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in arguments.items()
            if value is not None and value != ""
        }
        while True:
            while wait and (seconds := self._wait(key)) > 0:
                await asyncio.sleep(seconds)
            self._recent(key).append(time.monotonic())
            try:
                response = await self.client.api_call(method, data=form)
            except SlackApiError as error:
                status, code, pause = _failure(error)
                if status == 429:
                    self._barred_until[key] = time.monotonic() + pause
                    if wait:
                        continue
                raise SlackError(method, code, passing=status >= 429 or code in _PASSING) from None
            except (aiohttp.ClientError, TimeoutError) as error:
                raise SlackError(method, type(error).__name__, passing=True) from None
            assert isinstance(response.data, dict)
            return response.data

    async def insist(self, method: str, *, tries: int = 6, **arguments: Any) -> Json:
        """For calls that are safe to repeat."""
        for attempt in range(tries - 1):
            try:
                return await self.call(method, **arguments)
            except SlackError as error:
                if not error.passing:
                    raise
                await back_off(attempt)
        return await self.call(method, **arguments)

    async def pages(
        self, method: str, key: str, *, unhurried: bool = False, **arguments: Any
    ) -> AsyncGenerator[Any, None]:
        cursor = None
        while True:
            while unhurried and not self.has_room(method):
                await asyncio.sleep(1)
            page = await self.insist(method, cursor=cursor, **{"limit": 500, **arguments})
            for item in page.get(key) or ():
                yield item
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return

    async def channels(self, user: str | None = None, **which: Any) -> list[str]:
        """Those that mom is in; or those that `user` is in, as far as mom can see them."""
        kinds = "public_channel,private_channel,im,mpim"
        listing = self.pages("users.conversations", "channels", user=user, types=kinds, **which)
        return [channel["id"] async for channel in listing]

    def _wait(self, key: str) -> float:
        return self._barred_until.get(key, 0) - time.monotonic()

    def _recent(self, key: str) -> deque[float]:
        calls = self._calls[key]
        while calls and calls[0] < time.monotonic() - 60:
            calls.popleft()
        return calls


async def back_off(attempt: int) -> None:
    await asyncio.sleep(min(60, 0.25 * 2 ** min(attempt, 8)))


def _limit_key(method: str, channel: str) -> str:
    return f"{method} {channel}" if method == "chat.postMessage" else method


def _failure(error: SlackApiError) -> tuple[int, str, float]:
    """The SDK gives aiohttp's own response when the body is not JSON."""
    response: Any = error.response
    status = getattr(response, "status_code", None) or response.status
    data = getattr(response, "data", None)
    code = data.get("error") if isinstance(data, dict) else None
    pause = response.headers.get("Retry-After") or response.headers.get("retry-after") or "5"
    return status if code or status != 200 else 502, code or f"HTTP {status}", float(pause)
