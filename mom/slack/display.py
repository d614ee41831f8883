"""Make Slack show an answer's pages: by streaming, posting or editing, from any state."""

import contextlib
import time
from dataclasses import dataclass, field

from ..origin import Origin
from . import blocks, posting
from .api import Api, Json, SlackError
from .posting import key_of, metadata, own_messages

STREAM_SECONDS = 240  # Slack ends a stream at about 300; after this the message is edited instead
_NO_STREAMS = 3600
_NOT_ANYWHERE = {"unknown_method", "feature_disabled", "not_authorized", "missing_scope"}


@dataclass
class Stage:
    """What all displays share."""

    api: Api
    me: str
    team: str
    open_streams: set[str] = field(default_factory=set)
    no_streams_until: float = 0


@dataclass(frozen=True)
class Page:
    text: str
    progress: str = ""
    footer: list[Json] = field(default_factory=list)
    closed: bool = True  # it will not change again


@dataclass
class _Post:
    ts: str
    shown: Page | None  # None when that is not known
    streaming_since: float | None = None


class Display:
    def __init__(self, stage: Stage, origin: Origin, key: str, since: float, doubt: bool) -> None:
        """With `doubt`, messages of this answer may be there already."""
        self._stage, self._api, self._origin = stage, stage.api, origin
        self._key, self._since, self.doubt = key, since, doubt
        self._posts: list[_Post] = []
        self._may_stream = origin.asker.id[:1] in ("U", "W")
        self.adopts_streams = False  # only a turn can have left a stream unfinished
        self.literal = False  # the last resort, when Slack refuses the Markdown
        self.left_working = False  # a stream has set the thread's status, and none has cleared it

    @property
    def first_ts(self) -> str:
        return self._posts[0].ts if self._posts else ""

    @property
    def is_streaming(self) -> bool:
        return bool(self._posts) and self._posts[-1].streaming_since is not None

    async def show(self, pages: list[Page], *, final: bool, below: float = 0) -> None:
        """Unless `final`, steps that the rate limits have no room for are left for next time."""
        if self.doubt:
            if not final and not self._api.has_room("conversations.replies"):
                return
            await self._look()
        while self._posts and float(self._posts[0].ts) < below:  # above a message that steered
            await self._delete(self._posts[0])
        for index, page in enumerate(pages):
            if index == len(self._posts):
                if not await self._create(page, final):
                    return
            elif not await self._bring(self._posts[index], page, final):
                return
        while final and len(self._posts) > len(pages):
            await self._delete(self._posts[-1])

    async def leave(self) -> None:
        """End any stream as it stands."""
        for post in self._posts:
            with contextlib.suppress(SlackError):
                await self._end_stream(post, final=True)
            self._stage.open_streams.discard(post.ts)

    async def _delete(self, post: _Post) -> None:
        await self._end_stream(post, final=True)
        try:
            await self._call("chat.delete", True, ts=post.ts)
        except SlackError as error:
            if error.code != "message_not_found":
                raise
        self._posts.remove(post)

    async def _look(self) -> None:
        """A stream gets its key only when it stops, so mom's keyless messages are open streams."""
        stage, origin = self._stage, self._origin
        known = {post.ts: post for post in self._posts}
        found = await own_messages(
            self._api, stage.me, origin.channel, origin.reply_to, self._since
        )
        self._posts = []
        for message in found:
            ts, key = message["ts"], key_of(message)
            stray = not key and not message.get("files") and ts not in stage.open_streams
            if ts in known:
                self._posts.append(known[ts])
            elif key == self._key or (stray and self.adopts_streams and origin.reply_to):
                self._posts.append(_Post(ts, None, None if key else 0))
        self.doubt = False

    async def _create(self, page: Page, final: bool) -> bool:
        stage, origin = self._stage, self._origin
        streams = self._may_stream and time.monotonic() > stage.no_streams_until
        if not page.closed and streams:
            # A stream that is started must be stopped, and that call has a limit too.
            room = self._api.has_room("chat.stopStream", promised=len(stage.open_streams))
            return room and self._api.has_room("chat.startStream") and await self._start(page)
        if not final and not self._api.has_room("chat.postMessage", origin.channel):
            return False
        self.doubt = True  # until Slack has answered
        where = origin.channel, origin.reply_to or self.first_ts
        ts = await posting.post(self._api, *where, self._key, wait=final, **self._content(page))
        self._posts.append(_Post(ts, page))
        self.doubt = False
        return True

    async def _start(self, page: Page) -> bool:
        stage, origin = self._stage, self._origin
        stage.open_streams.add(promise := f"starting {self._key}")
        self.doubt = True
        try:
            started = await self._call(
                "chat.startStream",
                False,
                thread_ts=origin.reply_to,
                recipient_user_id=origin.asker.id,
                recipient_team_id=stage.team,
                chunks=_chunks(Page(""), page),
            )
        except SlackError as error:
            if error.passing:
                raise
            self.doubt = self._may_stream = False
            if error.code in _NOT_ANYWHERE:
                stage.no_streams_until = time.monotonic() + _NO_STREAMS
            return await self._create(page, final=False)
        finally:
            stage.open_streams.discard(promise)
        stage.open_streams.add(started["ts"])
        self._posts.append(_Post(started["ts"], page, time.monotonic()))
        self.doubt, self.left_working = False, True
        return True

    async def _bring(self, post: _Post, page: Page, final: bool) -> bool:
        if post.streaming_since is not None:
            fresh = time.monotonic() - post.streaming_since < STREAM_SECONDS
            if fresh and post.shown and page.text.startswith(post.shown.text):
                return await self._stream(post, post.shown, page, final)
            await self._end_stream(post, final)
        if post.shown != page:
            if not final and not self._api.has_room("chat.update"):
                return False
            post.shown = None
            try:
                content = self._content(page) | {"metadata": metadata(self._key)}
                await self._call("chat.update", final, ts=post.ts, **content)
            except SlackError as error:
                self.doubt = error.code == "message_not_found"  # somebody deleted it
                raise
            post.shown = page
        return True

    async def _stream(self, post: _Post, shown: Page, page: Page, final: bool) -> bool:
        chunks = _chunks(shown, page)
        if not page.closed and not (chunks and self._api.has_room("chat.appendStream")):
            return not chunks
        post.shown = None  # appending is not safe to repeat: after a failure, the message is edited
        try:
            if page.closed:
                await self._stop(post, final, chunks=chunks or None, blocks=page.footer or None)
            else:
                await self._call("chat.appendStream", final, ts=post.ts, chunks=chunks)
        except SlackError as error:
            if error.code != "ratelimited":
                return await self._bring(post, page, final)
            post.shown = shown
            return False
        post.shown = page
        return True

    async def _end_stream(self, post: _Post, final: bool) -> None:
        if post.streaming_since is not None:
            post.shown = None
            try:
                await self._stop(post, final)
            except SlackError as error:
                if error.passing:
                    raise
                post.streaming_since = None  # it had ended already
                self._stage.open_streams.discard(post.ts)

    async def _stop(self, post: _Post, final: bool, **content: object) -> None:
        content |= {"session_status": "active" if final else "processing"}
        await self._call(
            "chat.stopStream", final, ts=post.ts, metadata=metadata(self._key), **content
        )
        post.streaming_since, self.left_working = None, not final
        self._stage.open_streams.discard(post.ts)

    def _content(self, page: Page) -> Json:
        body = [{"type": "markdown", "text": page.text}] if page.text else []
        if self.literal:
            body = [
                blocks.section(page.text[at : at + 3000]) for at in range(0, len(page.text), 3000)
            ]
        progress = [blocks.context(page.progress)] if page.progress and not page.closed else []
        text = blocks.fallback(page.text or page.progress)
        return {"text": text, "blocks": [*body, *progress, *page.footer]}

    async def _call(self, method: str, final: bool, **arguments: object) -> Json:
        return await self._api.call(method, wait=final, channel=self._origin.channel, **arguments)


def _chunks(shown: Page, page: Page) -> list[Json]:
    """All steps share one card, whose title is replaced."""
    chunks: list[Json] = []
    if text := page.text[len(shown.text) :]:
        chunks.append({"type": "markdown_text", "text": text})
    if page.progress != shown.progress or (page.closed and shown.progress):
        title = (page.progress or "Worked").replace("<", "<\u2060")  # Slack reads titles as markup
        status = "complete" if page.closed else "in_progress"
        chunks.append({"type": "task_update", "id": "steps", "title": title, "status": status})
    return chunks
