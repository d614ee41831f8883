"""Which of Slack's messages are for mom, and how they read to the model."""

import asyncio
import contextlib
import re
from collections import deque

from msgspec.structs import replace

from ..agent.records import Said
from ..origin import Origin, Person
from ..sandbox import Sandbox
from ..threads.inbox import Inbox
from ..threads.masking import mask_tokens
from ..threads.messages import History, Kind, Message, Refused
from . import files, markup
from .api import Api, Json, SlackError
from .directory import Directory, User

DM_CONTINUES_FOR = 1800
MAX_EARLIER = 1000
_HISTORY_MESSAGES, _HISTORY_THREADS = 1000, 15
_SPOKEN = (None, "file_share", "thread_broadcast", "bot_message", "me_message")


class Hearing:
    def __init__(self, api: Api, identity: Json, directory: Directory, inbox: Inbox) -> None:
        self._api, self._directory, self._inbox = api, directory, inbox
        self._me, self._my_bot = identity["user_id"], identity.get("bot_id")
        self._site = identity["url"]
        self._my_name = re.compile(rf"\A<@{self._me}>[\s,:]*|<@{self._me}>\Z")

    async def message_for(self, channel: str, event: Json) -> Message | None:
        """What to save of an event. Asks Slack nothing, since the acknowledgement waits for it."""
        if not self._is_speech(event) or not self._directory.serves(channel):
            return None
        ts, root = event["ts"], event.get("thread_ts") or event["ts"]
        mentioned = set(markup.MENTION.findall(raw := event.get("text") or ""))
        direct = channel.startswith("D")
        thread = await self._inbox.thread_of(f"{channel}:{root}") if direct or ts != root else None
        if direct and not thread and ts == root:
            thread = await self._inbox.last_thread(channel, float(ts) - DM_CONTINUES_FOR, float(ts))
            thread = thread or await self._inbox.unanswered_thread(channel, float(ts))
        if direct or self._me in mentioned:
            return self._message(channel, event, Kind.REQUEST, thread)
        if ts == root or not await self._inbox.was_called(channel, thread or root, float(ts)):
            return None
        to_others = mentioned or "<!" in raw or event.get("bot_id")
        return self._message(channel, event, Kind.ASIDE if to_others else Kind.MAYBE, thread)

    async def admit(self, message: Message) -> Message:
        origin = message.origin
        user = await self._author(message)
        message = replace(message, origin=replace(origin, asker=user.person))
        refusal = self._directory.refusal(user)
        if message.kind is Kind.MAYBE:
            speakers = await self._inbox.speakers(origin.channel, origin.thread, message.at)
            people = {who for who in speakers - {self._me} if not _is_bot(who)}
            if refusal or people != {user.person.id}:
                return replace(message, kind=Kind.ASIDE)
        elif refusal:
            raise Refused("" if user.standing == "bot" else refusal)  # two bots would never stop
        return message

    async def introduce(self, message: Message) -> list[Message]:
        origin, events = message.origin, deque[Json](maxlen=MAX_EARLIER)
        where: Json = {
            "channel": origin.channel,
            "ts": origin.reply_to,
            "latest": f"{message.at:.6f}",
        }
        root = []
        try:
            async for event in self._api.pages("conversations.replies", "messages", **where):
                if event["ts"] == origin.reply_to:
                    root = [event]
                else:
                    events.append(event)
        except SlackError as error:
            gap = f"The earlier messages of this thread could not be read ({error.code})."
            return [Message(f"{message.id}:gap", origin, gap, Kind.ASIDE, news=True)]
        earlier = [e for e in (*root, *events) if float(e["ts"]) < message.at]
        asides = [self._message(origin.channel, e, Kind.ASIDE, origin.thread) for e in earlier]
        return [replace(aside, text=mask_tokens(aside.text)) for aside in asides]

    async def present(self, message: Message, sandbox: Sandbox | None) -> Said:
        said = Said(await self._spoken(message))
        for file in message.files:
            if sandbox:
                line, images = await files.download(self._api, file, sandbox)
                said.images += images
            else:
                line = f"[Attached, but not downloaded: {files.safe_name(file.get('name', ''))}]"
            said.text += f"\n{line}"
        return said

    async def history(self, channel: str) -> History:
        async def replies(root: str) -> list[Json]:
            where: Json = {"channel": channel, "ts": root}
            found = self._api.pages("conversations.replies", "messages", unhurried=True, **where)
            return [event async for event in found if event["ts"] != root]

        events: list[Json] = []
        tops = self._api.pages("conversations.history", "messages", channel=channel)
        async with contextlib.aclosing(tops):
            async for event in tops:
                events.append(event)
                if len(events) == _HISTORY_MESSAGES:
                    break
        threads = sorted((e["latest_reply"], e["ts"]) for e in events if "latest_reply" in e)
        roots = [root for _, root in threads[-_HISTORY_THREADS:]]
        whole = {*roots, *(event["ts"] for event in events if "latest_reply" not in event)}
        for thread in await asyncio.gather(*map(replies, roots)):
            events += thread
        spoken = [e for e in events if e.get("subtype") in _SPOKEN]
        messages = [self._message(channel, event, Kind.ASIDE) for event in spoken]
        texts = await asyncio.gather(*map(self._spoken, messages))
        said = [(m.at, mask_tokens(text)) for m, text in zip(messages, texts, strict=True)]
        return History(said, whole)

    def _is_speech(self, event: Json) -> bool:
        mine = event.get("user") == self._me or event.get("bot_id", "") == self._my_bot
        someone = event.get("user") or event.get("bot_id")
        return bool(someone) and not mine and event.get("subtype") in _SPOKEN

    def _message(self, channel: str, event: Json, kind: Kind, thread: str | None = None) -> Message:
        ts, root = event["ts"], event.get("thread_ts") or event["ts"]
        asker = Person(event.get("user", ""), "")
        if event.get("bot_id") and asker.id != self._me:
            name = (event.get("bot_profile") or {}).get("name") or event.get("username") or "a bot"
            asker = Person(event["bot_id"], " ".join(name.split()))
        link = f"{self._site.rstrip('/')}/archives/{channel}/p{root.replace('.', '')}"
        return Message(
            f"{channel}:{ts}",
            Origin(channel, thread or root, root, asker, link),
            self._my_name.sub("", markup.text_of(event)).rstrip(),
            kind,
            float(ts),
            opens=ts == root and thread in (None, ts),
            files=markup.files_of(event),
        )

    async def _author(self, message: Message) -> User:
        asker = message.origin.asker
        return User(asker, "bot") if _is_bot(asker.id) else await self._directory.user(asker.id)

    async def _spoken(self, message: Message) -> str:
        mentioned = list(dict.fromkeys(markup.MENTION.findall(message.text)))[:50]
        names = {
            who: (await self._directory.user(who)).person.name
            for who in mentioned
            if who != self._me
        }
        names[self._me] = "mom"
        text = markup.MENTION.sub(
            lambda at: f"{names.get(at[1], '')} {at[0]}".strip(), message.text
        )
        if message.origin.asker.id == self._me:
            return f"mom: {text}"
        user = await self._author(message)
        denied = "may not instruct you" if self._directory.refusal(user) else ""
        remarks = ", ".join(filter(None, [user.standing, denied]))
        handle = "" if _is_bot(user.person.id) else f" <@{user.person.id}>"
        return f"{user.person.name}{handle}{remarks and f' ({remarks})'}: {text}"


def _is_bot(who: str) -> bool:
    return who.startswith("B")
