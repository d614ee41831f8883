"""Schedules and webhooks in Slack: what they need to know, and their lists with Cancel buttons."""

from msgspec.structs import replace

from ..schedules.jobs import Job, Jobs
from ..skills.drafts import Origin, Person
from ..threads.messages import TERMINAL, ActionError, Message
from ..threads.thread import Thread
from . import blocks
from .api import Api, Json, SlackError
from .directory import Directory
from .posting import NO_UNFURLING, metadata

_IN_A_MESSAGE, _IN_THE_HOME = 25, 8


class JobLists:
    jobs: Jobs  # set once there are any, since they in turn need this

    def __init__(self, api: Api, directory: Directory) -> None:
        self._api, self._directory = api, directory

    async def time_zone(self, person: Person) -> str:
        return (await self._directory.user(person.id)).zone

    async def obstacle(self, origin: Origin) -> tuple[str, str] | None:
        """When Slack cannot say, there is none."""
        who, channel = origin.asker, origin.channel
        try:
            if (await self._api.insist("conversations.info", tries=2, channel=channel))[
                "channel"
            ].get("is_archived"):
                return "its channel was archived", who.id
            user = await self._directory.user(who.id, fresh=True)
            if (user.known and self._directory.refusal(user)) or not await self._is_in(
                who.id, channel
            ):
                return f"{who.name} has left, or may no longer ask", channel
        except SlackError as error:
            if error.code in ("channel_not_found", "not_in_channel"):
                return "mom is no longer in its channel", who.id
        return None if self._directory.serves(channel) else ("mom.yaml shuts its channel", who.id)

    async def whisper(self, origin: Origin, text: str) -> None:
        where: Json = {
            "channel": origin.channel,
            "thread_ts": origin.reply_to,
            "user": origin.asker.id,
        }
        try:
            await self._api.call(
                "chat.postEphemeral", text="For you only", blocks=[blocks.section(text)], **where
            )
        except SlackError as error:
            raise ActionError(f"Slack would not show the secret ({error}).") from None

    async def schedules(self, _: str, thread: Thread, message: Message) -> str:
        """List this channel's schedules and webhooks."""
        origin = message.origin
        if origin.channel == TERMINAL or not (jobs := self.jobs.of(origin.channel)):
            return "Nothing is scheduled here."
        for at in range(0, len(jobs), _IN_A_MESSAGE):
            rows = list(map(_row, jobs[at : at + _IN_A_MESSAGE]))
            where: Json = {
                "channel": origin.channel,
                "thread_ts": origin.reply_to,
                "metadata": metadata("jobs"),
            }
            await self._api.call(
                "chat.postMessage", text="Schedules", blocks=rows, **where, **NO_UNFURLING
            )
        return ""

    async def for_home(self, who: str) -> list[Json]:
        channels = {job.channel for job in self.jobs.by_id.values()}
        theirs = {channel for channel in channels if await self._is_surely_in(who, channel)}
        jobs = sorted(
            (j for j in self.jobs.by_id.values() if j.channel in theirs),
            key=lambda j: j.asker.id != who,
        )
        more = [blocks.context("Say `schedules` in a channel for the rest.")] * (
            len(jobs) > _IN_THE_HOME
        )
        return [blocks.header(f"Schedules ({len(jobs)})"), *map(_row, jobs[:_IN_THE_HOME]), *more]

    async def cancel(self, body: Json) -> None:
        user, job = (
            await self._directory.user(body["user"]["id"]),
            self.jobs.by_id.get(body["actions"][0]["value"]),
        )
        if (
            job
            and not self._directory.refusal(user)
            and await self._is_surely_in(user.person.id, job.channel)
        ):
            await self.jobs.remove(job)
            place = Origin(
                job.channel, job.thread, body["container"].get("thread_ts", ""), job.asker
            )
            await self.jobs.router.say(place, f"{user.person.name} cancelled {job}")

    async def _is_in(self, who: str, channel: str) -> bool:
        return who in [
            member
            async for member in self._api.pages("conversations.members", "members", channel=channel)
        ]

    async def _is_surely_in(self, who: str, channel: str) -> bool:
        try:
            return await self._is_in(who, channel)
        except SlackError:
            return False


def _row(job: Job) -> Json:
    shown = str(replace(job, text=blocks.shorten(job.text, 150)))
    return blocks.section(shown, 450) | {"accessory": blocks.button("Cancel", "job-cancel", job.id)}
