"""The Socket Mode connection, and a watchdog that replaces a deaf one."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any

import aiohttp
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.errors import SlackApiError

from .api import TOKEN_TROUBLE, Json, back_off
from .setup import refusal

log = logging.getLogger(__name__)

_PING_SECONDS = 5  # the SDK calls a connection deaf after four that go unanswered
_TOKEN_ERRORS = TOKEN_TROUBLE | {"not_allowed_token_type", "missing_scope"}


class Connection:
    def __init__(self, app: AsyncApp, token: str, on_hello: Callable[[], None]) -> None:
        self._app, self._token, self._on_hello = app, token, on_hello
        self.connected = False

    async def run(self) -> None:
        """Raises SetupError if Slack refuses the token before there has been any connection."""
        failures, ever = 0, False
        while True:
            # The SDK would retry a refused address or token for ever, so each try is a new client.
            handler = AsyncSocketModeHandler(self._app, self._token, ping_interval=_PING_SECONDS)
            handler.client.proxy = self._app.client.proxy
            handler.client.message_listeners.append(self._notice_hello)
            try:
                async with asyncio.timeout(20):
                    opened = await self._app.client.apps_connections_open(app_token=self._token)
                    handler.client.wss_uri = opened["url"]
                    await handler.connect_async()  # type: ignore[no-untyped-call]
                failures, ever = 0, True
                await self._until_deaf(handler)
                log.warning("Lost the connection to Slack. Connecting again.")
            except (SlackApiError, aiohttp.ClientError, TimeoutError) as error:
                code = next((code for code in _TOKEN_ERRORS if code in str(error)), "")
                if code and not ever:
                    raise refusal("SLACK_APP_TOKEN", code) from None
                log.warning(
                    "Cannot connect to Slack (%s). Trying again.", code or type(error).__name__
                )
                failures += 1
            finally:
                self.connected = False
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(handler.close_async(), 2)  # type: ignore[no-untyped-call]
                await handler.client.aiohttp_client_session.close()
            await back_off(failures)

    async def _until_deaf(self, handler: AsyncSocketModeHandler) -> None:
        misses = 0
        while misses < 3:  # time for the SDK to follow a planned move by itself
            self.connected = await handler.client.is_connected()
            misses = 0 if self.connected else misses + 1
            await asyncio.sleep(1)

    async def _notice_hello(self, _client: Any, message: Json, _raw: str | None) -> None:
        if message.get("type") == "hello":
            self._on_hello()
