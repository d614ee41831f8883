"""Find the requests that were made while mom was down or disconnected."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable

from ..background import wait_until
from ..database import Database
from ..threads.inbox import Inbox
from .api import Api, Json, SlackError

log = logging.getLogger(__name__)

ACTIVE_FOR = 7 * 86400
_MARGIN = 600  # longer than Slack retries an event, and than a connection can be deaf unnoticed
_LEAST_ROOTS = 500  # one page
_MARK = "heard until"


class CatchUp:
    def __init__(
        self,
        api: Api,
        database: Database,
        inbox: Inbox,
        hear: Callable[[str, Json], Awaitable[None]],
    ) -> None:
        self._api, self._database, self._inbox, self._hear = api, database, inbox, hear
        self._wanted = asyncio.Event()
        self._heard_until = 0.0

    async def open(self) -> None:
        """The mark starts at mom's first start and only moves forward."""
        self._heard_until = await self._database.mark(_MARK) or time.time()
        await self._database.set_mark(_MARK, self._heard_until)

    def request(self) -> None:
        self._wanted.set()

    async def run(self, connected: Callable[[], bool]) -> None:
        while True:
            await wait_until(self._wanted, 60)
            began = time.time()
            try:
                if self._wanted.is_set():
                    self._wanted.clear()
                    await self._search(self._heard_until)
                if connected() and not self._wanted.is_set():
                    self._heard_until = max(self._heard_until, began - _MARGIN)
                    await self._database.set_mark(_MARK, self._heard_until)
            except Exception as error:
                log.warning("Could not catch up on missed messages (%s). Trying again.", error)
                self._wanted.set()
                await asyncio.sleep(30)

    async def _search(self, since: float) -> None:
        channels = await self._api.channels(exclude_archived=True)
        last_used = await self._inbox.last_used()
        for channel in sorted(channels, key=lambda channel: -last_used.get(channel, 0)):
            try:
                await self._search_channel(channel, since)
            except SlackError as error:
                if error.passing:
                    raise
                log.warning("Could not catch up on %s: %s", channel, error)

    async def _search_channel(self, channel: str, since: float) -> None:
        horizon = min(since, time.time() - ACTIVE_FOR)
        missed: dict[str, list[Json]] = {}
        latest_replies: dict[str, float] = {}
        async with contextlib.aclosing(self._read("conversations.history", channel, 0)) as tops:
            async for event in tops:  # newest first; an old message may have a new reply
                latest_replies[event["ts"]] = float(event.get("latest_reply", 0))
                if float(event["ts"]) > since:
                    missed[event["ts"]] = [event]
                if float(event["ts"]) < horizon and len(latest_replies) >= _LEAST_ROOTS:
                    break
        for root in await self._inbox.active_threads(channel, horizon):
            if root[0].isdigit():  # the threads of jobs have names of mom's own
                latest_replies.setdefault(root, time.time())
        roots = missed.keys() | {root for root, at in latest_replies.items() if at > since}
        if channel.startswith("D"):  # one conversation, which must keep its order
            order = sorted(roots, key=float)
        else:
            order = sorted(roots, key=lambda root: -max(float(root), latest_replies[root]))
        for root in order:
            events = missed.get(root, [])
            if latest_replies[root] > since:
                events += await self._replies(channel, root, since)
            for event in events:
                await self._hear(channel, event)

    async def _replies(self, channel: str, root: str, since: float) -> list[Json]:
        try:
            found = self._read("conversations.replies", channel, since, ts=root)
            return [event async for event in found if event["ts"] != root]
        except SlackError as error:
            if error.code != "thread_not_found":
                raise
            return []

    def _read(
        self, method: str, channel: str, since: float, ts: str | None = None
    ) -> AsyncGenerator[Json, None]:
        oldest = f"{since:.6f}"
        return self._api.pages(
            method, "messages", unhurried=True, channel=channel, oldest=oldest, ts=ts
        )
