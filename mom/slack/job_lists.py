"""Lists of schedules and webhooks, with Cancel buttons."""

from msgspec.structs import replace

from ..schedules.jobs import Job, Jobs
from ..threads.messages import Message
from ..threads.thread import Thread
from . import blocks
from .api import Api, Json, SlackError
from .directory import Directory
from .posting import post

_IN_A_MESSAGE, _IN_THE_HOME = 25, 8


class JobLists:
    def __init__(self, api: Api, directory: Directory, jobs: Jobs) -> None:
        self._api, self._directory, self._jobs = api, directory, jobs

    async def schedules(self, _: str, thread: Thread, message: Message) -> str:
        """List this channel's schedules and webhooks."""
        channel, reply_to = message.origin.channel, message.origin.reply_to
        jobs = self._jobs.of(channel)
        for at in range(0, len(jobs), _IN_A_MESSAGE):
            rows = list(map(_row, jobs[at : at + _IN_A_MESSAGE]))
            await post(self._api, channel, reply_to, "jobs", text="Schedules", blocks=rows)
        return "" if jobs else "Nothing is scheduled here."

    async def for_home(self, who: str) -> list[Json]:
        theirs = await self._channels_of(who) if self._jobs.by_id else set()
        jobs = [job for job in self._jobs.by_id.values() if job.channel in theirs]
        jobs.sort(key=lambda job: job.asker.id != who)
        shown = [blocks.header(f"Schedules ({len(jobs)})"), *map(_row, jobs[:_IN_THE_HOME])]
        if len(jobs) > _IN_THE_HOME:
            shown.append(blocks.context("Say `schedules` in a channel for the rest."))
        return shown

    async def cancel(self, body: Json) -> None:
        user = await self._directory.user(body["user"]["id"])
        job = self._jobs.by_id.get(body["actions"][0]["value"])
        allowed = not self._directory.refusal(user)
        if job and allowed and job.channel in await self._channels_of(user.person.id):
            await self._jobs.remove(job)
            place = replace(job.origin, reply_to=body["container"].get("thread_ts", ""))
            await self._jobs.router.say(place, f"{user.person.name} cancelled {job}")

    async def _channels_of(self, who: str) -> set[str]:
        try:
            return set(await self._api.channels(who))
        except SlackError:
            return set()


def _row(job: Job) -> Json:
    shown = str(replace(job, text=blocks.shorten(job.text, 150)))
    return blocks.section(shown, 450) | {"accessory": blocks.button("Cancel", "job-cancel", job.id)}
