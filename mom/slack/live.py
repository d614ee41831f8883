"""One answer in Slack: a paced preview while the turn runs, then all of it, exactly once."""

import asyncio
import contextlib
import itertools
import logging
import time

from msgspec.structs import replace

from ..agent.loop import Event, Retry, Text
from ..agent.records import Call, Reply
from ..background import wait_until
from ..origin import Origin
from ..threads.messages import SILENT, Answer
from ..threads.reading import gist
from . import blocks, files
from .api import Json, SlackError, back_off
from .display import Display, Page, Stage
from .pages import Pages
from .posting import own_messages

log = logging.getLogger(__name__)

MAX_PAGES = 12
_FIRST_PAUSE = 0.05  # an answer that is complete by then takes one call
_STATUS_AFTER = 0.5
_STATUS_LASTS = 3000  # Slack drops it after an hour
_STREAM_PACE, _EDIT_PACE = 0.7, 3
_FILE_NAME = "answer.md"


class Live:
    def __init__(self, stage: Stage, origin: Origin, key: str, since: float, doubt: bool) -> None:
        self._stage, self._origin, self._since, self._resumed = stage, origin, since, doubt
        self._display = Display(stage, origin, key, since, doubt)
        self._display.adopts_streams = doubt
        self._settled = ""  # the text of finished replies
        self._writing = ""  # the start of the next, while it could still be SILENT
        self._pages, self._begun = Pages(), False
        self._steps, self._progress = 0, ""
        self._news, self._over = asyncio.Event(), asyncio.Event()
        self._preview: asyncio.Task[None] | None = None
        self._status: asyncio.Task[None] | None = None
        self._status_at: float | None = None
        self.done = asyncio.Event()

    def begin(self, after: "Live | None", *, quietly: bool) -> None:
        self._display.adopts_streams = True
        if self._origin.reply_to:  # a job that may have nothing to say shows nothing meanwhile
            self._preview = asyncio.create_task(self._keep_previewing(after, quietly))

    def watch(self, event: Event) -> None:
        match event:
            case Text(text) if self._begun:
                self._pages.feed(text)
            case Text(text):
                self._writing += text
                if SILENT.startswith(self._writing.strip()):
                    return
                self._pages.feed("\n\n" * bool(self._settled) + self._writing.lstrip())
                self._begun = True
            case Call():
                self._steps += 1
                what = blocks.shorten(" ".join(f"{event.name}: {gist(event)[:200]}".split()), 100)
                self._progress = f"Step {self._steps} · {what}"
            case Reply() | Retry():
                text = event.text.strip() if isinstance(event, Reply) else ""
                exact = isinstance(event, Reply) and text == event.text.lstrip()
                if text and text != SILENT:
                    self._settled += "\n\n" * bool(self._settled) + text
                if self._begun != bool(text) or (self._begun and not exact):
                    self._pages = Pages()
                    self._pages.feed(self._settled)
                self._writing, self._begun = "", False
            case _:
                return
        self._news.set()

    async def finish(self, answer: Answer, after: "Live | None") -> str:
        """Returns the ts of the answer's first message, if it has one."""
        if (
            answer.mention
            and answer.text
            and (asker := f"<@{answer.origin.asker.id}>") not in answer.text
        ):
            answer = replace(answer, text=f"{asker}\n{answer.text}")
        try:
            self._over.set()
            self._news.set()
            if after:
                await after.done.wait()
            if self._preview:
                await asyncio.wait([self._preview])
            await self._insist(answer)
        finally:
            self.done.set()
        await self._clear_status()
        return self._display.first_ts

    async def abandon(self) -> None:
        """mom is shutting down, and nothing may stay on "working"."""
        if self._preview:
            self._preview.cancel()
        await self._display.leave()
        await self._clear_status()

    async def _keep_previewing(self, after: "Live | None", quietly: bool) -> None:
        if after:
            await after.done.wait()
        if not await wait_until(self._news, _STATUS_AFTER) and not quietly:
            self._set_working()
        await self._news.wait()
        pause = _FIRST_PAUSE
        while not await wait_until(self._over, pause):
            *full, last = self._pages.texts()[:MAX_PAGES] or [""]
            pages = [*map(Page, full), Page(last.rstrip(), self._progress, closed=False)]
            try:
                if last or self._progress:
                    await self._display.show(pages, final=False)
            except SlackError as error:
                log.debug("The preview failed: %s", error)
            if not self._display.is_streaming and not quietly:
                self._set_working()
            pause = _STREAM_PACE if self._display.is_streaming else _EDIT_PACE

    async def _insist(self, answer: Answer) -> None:
        texts = (
            Pages.of(answer.text)
            if len(answer.text) < 20_000
            else await asyncio.to_thread(Pages.of, answer.text)
        )
        if len(texts) > MAX_PAGES and await self._upload(answer):
            texts[MAX_PAGES - 1 :] = [f"_The whole answer is in `{_FILE_NAME}`._"]
        pages = [Page(text) for text in texts]
        if answer.steps and (texts or self._display.first_ts):
            steps = f"{answer.steps} step{'s' * (answer.steps > 1)}"
            details = blocks.button("Details", "details", f"{answer.origin.thread} {answer.id}")
            pages[-1:] = [Page(texts[-1] if texts else "", steps, [blocks.actions(details)])]
        refusals = 0
        for attempt in itertools.count():
            try:
                await self._display.show(pages, final=True, below=answer.below)
                return
            except SlackError as error:
                if (
                    not error.passing
                    and not error.about_the_token
                    and (refusals := refusals + 1) > 3
                ):
                    log.error("Slack will not take the answer to %s: %s", answer.id, error)
                    return await self._display.leave()
                self._display.literal = refusals >= 2
                await back_off(attempt)

    async def _upload(self, answer: Answer) -> bool:
        stage, data = self._stage, answer.text.encode()
        where = self._origin.channel, self._origin.reply_to
        try:
            earlier = (
                await own_messages(stage.api, stage.me, *where, self._since)
                if self._resumed
                else []
            )
            if not any(f["name"] == _FILE_NAME for m in earlier for f in m.get("files", ())):
                await files.upload(stage.api, *where, _FILE_NAME, len(data), data)
        except SlackError:
            return False
        return True

    def _set_working(self) -> None:
        async def if_there_is_room() -> None:
            if self._stage.api.has_room("agents.sessions.setStatus"):
                self._status_at = time.monotonic()
                await self._set_status("processing", tries=1)

        due = self._status_at is None or time.monotonic() - self._status_at > _STATUS_LASTS
        if due and (not self._status or self._status.done()):
            self._status = asyncio.create_task(if_there_is_room())

    async def _clear_status(self) -> None:
        if self._status:
            await self._status
        working = self._status_at is not None or self._resumed or self._display.left_working
        if working and self._origin.reply_to:
            await self._set_status("active", tries=6)

    async def _set_status(self, status: str, *, tries: int) -> None:
        where: Json = {"channel_id": self._origin.channel, "thread_ts": self._origin.reply_to}
        with contextlib.suppress(SlackError):  # not every workspace has the feature
            await self._stage.api.insist(
                "agents.sessions.setStatus", tries=tries, status=status, **where
            )
