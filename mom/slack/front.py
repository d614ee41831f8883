"""Connects Slack's events to the router, and the router's answers to Slack."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any
from weakref import WeakValueDictionary

from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult

from ..agent.loop import Event, Retry
from ..background import Background
from ..config import Config
from ..database import Database
from ..origin import Origin
from ..schedules.jobs import Jobs
from ..skills.drafts import State
from ..threads.channel import transcript_path
from ..threads.messages import ActionError, Answer, History, Kind, Message
from ..threads.reading import records_of_turn
from ..threads.router import Router
from . import blocks, files, setup, views
from .api import Api, Json, SlackError
from .catch_up import CatchUp
from .connection import Connection
from .directory import Directory
from .display import Stage
from .hearing import Hearing
from .job_lists import JobLists
from .live import Live
from .reviews import Reviews
from .secret_forms import SecretForms
from .surroundings import SlackSurroundings

ASK_FIRST_AFTER = 6 * 3600
_STALE = "I was away when you asked this. If you still want it, mention me here and say so."


class SlackFront:
    def __init__(
        self, api: Api, identity: Json, app_token: str, router: Router, database: Database
    ) -> None:
        self._api, self._identity, self._router, self._database = api, identity, router, database
        self._services = services = router.services
        self._stage = Stage(api, identity["user_id"], identity["team_id"])
        self._directory = Directory(api, services.config, identity)
        self._hearing = hearing = Hearing(api, identity, self._directory, services.inbox)
        self.admit, self.introduce, self.present = hearing.admit, hearing.introduce, hearing.present
        self.is_private = self._directory.is_private
        self._reviews = Reviews(self._stage, services.config, self._directory, services.review)
        self._work = Background()
        self._secret_forms = SecretForms(api, self._directory, router, self._work)
        self.jobs = Jobs(database, router, SlackSurroundings(api, self._directory))
        self._job_lists = JobLists(api, self._directory, self.jobs)
        router.commands["schedules"] = self._job_lists.schedules, False
        self._catch_up = CatchUp(api, database, services.inbox, self._hear)
        self._connection = Connection(self._bolt_app(), app_token, self._catch_up.request)
        self._lives: dict[str, tuple[Live, Live | None]] = {}  # each with the one before it
        self._latest: dict[tuple[str, str], Live] = {}
        self._in_order = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, config: Config, router: Router, database: Database
    ) -> AsyncIterator["SlackFront"]:
        async with setup.api_for(config) as api:
            app_token = config.require("SLACK_APP_TOKEN", "the Slack app's app-level token")
            front = cls(api, await setup.identify(api), app_token, router, database)
            await front._catch_up.open()
            await front._reviews.open()
            try:
                yield front
            finally:
                await front._close()

    def is_connected(self) -> bool:
        return self._connection.connected

    async def run(self) -> None:
        """Hear Slack until cancelled."""
        self._work.start(self._catch_up.run(self.is_connected))
        self._work.start(self._reviews.keep_reminding(self._database))
        try:
            await self._connection.run()
        finally:
            await self._work.close()

    def watch(self, message: Message) -> Callable[[Event], None]:
        if message.id in self._lives:
            self._lives[message.id][0].watch(Retry("The turn is tried again after a full disk."))
        else:
            live, after = self._lives[message.id] = self._queue(message)
            live.begin(after, quietly=message.kind is Kind.MAYBE)
        return self._lives[message.id][0].watch

    async def deliver(self, answer: Answer) -> None:
        if answer.id in self._lives:
            live, after = self._lives[answer.id]
        elif answer.resumed:
            live, after = self._lives[answer.id] = self._queue(answer)
        else:  # a remark, which need not wait for the turn that is running
            live = Live(self._stage, answer.origin, answer.id, answer.since - 300, False)
            after = None
        origin = answer.origin
        if (ts := await live.finish(answer, after)) and not origin.reply_to and origin.thread:
            await self._services.inbox.opened(
                f"{origin.channel}:{ts}", origin.channel, origin.thread, float(ts)
            )
        self._lives.pop(answer.id, None)
        if self._latest.get(place := (answer.origin.channel, answer.origin.reply_to)) is live:
            del self._latest[place]

    async def attach(
        self, origin: Origin, name: str, size: int, data: AsyncIterator[bytes]
    ) -> None:
        with _as_action_error():
            await files.upload(self._api, origin.channel, origin.reply_to, name, size, data)

    async def request_secret(self, origin: Origin, name: str) -> None:
        with _as_action_error():
            await self._secret_forms.request(origin, name)

    async def history(self, channel: str) -> History:
        with _as_action_error():
            return await self._hearing.history(channel)

    def _queue(self, item: Message | Answer) -> tuple[Live, Live | None]:
        since = item.at if isinstance(item, Message) else item.since
        since -= 0 if item.origin.reply_to else 300  # then it is by mom's clock, not by Slack's
        live = Live(self._stage, item.origin, item.id, since, item.resumed)
        if not item.origin.reply_to:  # it starts a thread of its own, so it follows nothing
            return live, None
        after = self._latest.get(place := (item.origin.channel, item.origin.reply_to))
        self._latest[place] = live
        return live, after

    async def _close(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                await asyncio.gather(*(live.abandon() for live, _ in self._lives.values()))
        await self._reviews.close()
        await self._directory.close()

    def _bolt_app(self) -> AsyncApp:
        identity = self._identity
        known = AuthorizeResult(
            enterprise_id=identity.get("enterprise_id"),
            team_id=identity["team_id"],
            bot_user_id=identity["user_id"],
            bot_id=identity.get("bot_id"),
            bot_token=self._api.client.token,
        )

        async def authorize() -> AuthorizeResult:
            return known

        async def hear(event: Json) -> None:
            await self._hear(event.get("channel", ""), event)

        # Listeners run before the acknowledgement, and one that raises withholds it.
        quiet = logging.getLogger("slack_bolt")
        quiet.setLevel(logging.ERROR)  # it warns of having both a token and `authorize`
        app = AsyncApp(
            name="bolt",
            logger=quiet,
            client=self._api.client,
            authorize=authorize,
            process_before_response=True,
        )
        app.event("message")(hear)
        app.event("app_mention")(hear)
        app.event("agent_session_stopped")(self._afterwards(self._stop_pressed))
        app.event("app_home_opened")(self._afterwards(self._home_opened))
        app.action("details")(self._afterwards(self._show_details))
        for verb in ("submit", "approve", "reject", "revert"):
            app.action(f"review-{verb}")(self._afterwards(self._reviews.click))
        app.view("review-reason")(self._afterwards(self._reviews.reason_given))
        app.action("secret")(self._afterwards(self._secret_forms.click))
        app.view("secret")(self._secret_forms.submit)
        app.action("job-cancel")(self._afterwards(self._job_lists.cancel))
        return app

    def _afterwards(
        self, work: Callable[[Json], Coroutine[Any, Any, None]]
    ) -> Callable[..., Awaitable[None]]:
        async def listener(ack: Callable[[], Awaitable[object]], body: Json) -> None:
            await ack()
            self._work.start(work(body))

        return listener

    async def _hear(self, channel: str, event: Json) -> None:
        # Each event has a task of its own, and a quick one must not overtake the one before it.
        thread = "" if channel.startswith("D") else event.get("thread_ts") or event.get("ts", "")
        async with self._in_order.setdefault((channel, thread), asyncio.Lock()):
            if not (message := await self._hearing.message_for(channel, event)):
                return
            written = float(event.get("edited", {}).get("ts", message.at))
            if time.time() - written < ASK_FIRST_AFTER:
                await self._router.submit(message)
            else:
                await self._router.postpone(message, _STALE if message.kind is Kind.REQUEST else "")

    async def _stop_pressed(self, body: Json) -> None:
        event = body["event"]
        user, channel = await self._directory.user(event["user"]), event["channel"]
        thread = await self._services.inbox.thread_of(f"{channel}:{event['thread_ts']}")
        if not self._directory.refusal(user):
            await self._router.stop(channel, thread or event["thread_ts"], user.person.name)
            where = {"channel_id": channel, "thread_ts": event["thread_ts"]}
            await self._api.insist("agents.sessions.setStatus", status="active", **where)

    async def _home_opened(self, body: Json) -> None:
        if body["event"].get("tab") != "home":
            return
        who = body["event"]["user"]
        if refusal := self._directory.refusal(await self._directory.user(who)):
            view = {"type": "home", "blocks": [blocks.section(refusal)]}
        else:
            reviews = await self._directory.reviewer(who)
            waiting = [
                draft
                for draft in self._services.review.drafts.all_open()
                if draft.state is State.WAITING and (reviews or not draft.private)
            ]
            view = views.home(
                waiting, await self._job_lists.for_home(who), await self._services.uses.entries()
            )
        await self._api.insist("views.publish", user_id=who, view=view)

    async def _show_details(self, body: Json) -> None:
        thread, _, message_id = body["actions"][0]["value"].partition(" ")
        path = transcript_path(self._services.config.home, body["channel"]["id"], thread)
        if refusal := self._directory.refusal(await self._directory.user(body["user"]["id"])):
            view = blocks.modal("Details", [blocks.section(refusal)])
        else:
            view = await asyncio.to_thread(lambda: views.details(records_of_turn(path, message_id)))
        await self._api.call("views.open", trigger_id=body["trigger_id"], view=view)


@contextlib.contextmanager
def _as_action_error() -> Iterator[None]:
    try:
        yield
    except SlackError as error:
        raise ActionError(f"Slack refused that ({error}).") from None
