"""What schedules and webhooks have in common: a stored job, and its runs."""

import uuid
from typing import Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..database import Database
from ..origin import Origin, Person
from ..threads.acting import Caller
from ..threads.messages import TERMINAL, ActionError, Answer, Message
from ..threads.router import Router
from .timing import in_words

MAX_IN_A_CHANNEL = 200
MAX_TEXT = 4000


class Surroundings(Protocol):
    """What jobs need to know of Slack."""

    async def time_zone(self, person: Person) -> str: ...

    async def obstacle(self, origin: Origin) -> tuple[str, str] | None:
        """Why a job cannot go on, and the channel in which to say so."""

    async def whisper(self, origin: Origin, text: str) -> None:
        """Show something to the asker alone, outside the history."""


class Job(Struct, omit_defaults=True):
    channel: str
    asker: Person
    text: str
    id: str = ""
    # A schedule has these,
    due: float = 0
    zone: str = "UTC"
    cron: str = ""
    condition: str = ""
    # and a webhook these.
    name: str = ""
    sealed_secret: bytes = b""
    gathering: bool = False  # payloads are joining `thread`, whose turn has not been asked for
    # Of its latest run:
    thread: str = ""
    failing: str = ""  # "condition" or "turn"
    paused: str = ""  # why

    @property
    def origin(self) -> Origin:
        """With no place to reply, its answer starts a new thread."""
        return Origin(self.channel, self.thread, "", self.asker)

    @property
    def title(self) -> str:
        return f"The webhook {self.name}" if self.name else f"The schedule {self.id}"

    def __str__(self) -> str:
        when = "on a webhook" if self.name else f"next on {in_words(self.due, self.zone)}"
        facts = [f"paused ({self.paused})" if self.paused else when]
        facts += [f"cron {self.cron}"] if self.cron else []
        facts += [f"if {self.condition}"] if self.condition else []
        return f"{self.name or self.id}: {self.text} [{'; '.join(facts)}; for {self.asker.name}]"


class Jobs:
    def __init__(self, database: Database, router: Router, surroundings: Surroundings) -> None:
        self._database, self.router, self.surroundings = database, router, surroundings
        self.by_id: dict[str, Job] = {}
        router.answer_filters.append(self._filter)

    async def open(self) -> None:
        sql = "SELECT job FROM jobs ORDER BY rowid"
        jobs = await self._database.run(lambda db: [_decode(row[0]) for row in db.execute(sql)])
        self.by_id = {job.id: job for job in jobs}

    def of(self, channel: str) -> list[Job]:
        return [job for job in self.by_id.values() if job.channel == channel]

    def draft(self, caller: Caller, words: tuple[str, ...]) -> Job:
        if caller.channel.id == TERMINAL:
            raise ActionError("schedules and webhooks post in Slack, so ask for one there.")
        if not caller.turn or not caller.turn.origin.reply_to or not caller.turn.origin.asker.id:
            raise ActionError("only a person's request can add one, so that jobs cannot multiply.")
        if len(self.of(caller.channel.id)) >= MAX_IN_A_CHANNEL:
            raise ActionError(f"a channel holds at most {MAX_IN_A_CHANNEL} jobs. Remove one first.")
        if not 0 < len(text := " ".join(words).strip()) <= MAX_TEXT:
            raise ActionError(f"TEXT must have 1 to {MAX_TEXT} characters. Put more in a file.")
        text = caller.channel.mask().hide(text)
        return Job(caller.channel.id, caller.turn.origin.asker, text, uuid.uuid4().hex[:8])

    async def add(self, job: Job) -> None:
        await self._database.execute(
            "INSERT INTO jobs VALUES (?, ?)", job.id, msgspec.json.encode(job)
        )
        self.by_id[job.id] = job

    async def save(self, job: Job) -> None:
        """One that was removed meanwhile stays removed."""
        await self._database.execute(
            "UPDATE jobs SET job = ? WHERE id = ?", msgspec.json.encode(job), job.id
        )

    async def remove(self, job: Job) -> None:
        await self._database.execute("DELETE FROM jobs WHERE id = ?", job.id)
        self.by_id.pop(job.id, None)

    async def is_running(self, job: Job) -> bool:
        """People who talk on in its last thread do not count."""
        return await self.router.services.inbox.is_waiting(job.thread)

    async def may_run(self, job: Job) -> bool:
        if not job.paused and (obstacle := await self.surroundings.obstacle(job.origin)):
            job.paused, channel = obstacle
            notice = f"{job.title} is paused, because {job.paused}. To go on, ask for it again:"
            notice += f"\n\n{job.text}"
            await self.router.say(replace(job.origin, channel=channel), notice)
            await self.save(job)
        return not job.paused

    async def run(self, job: Job, news: str, found: str = "", *, mention: bool = False) -> None:
        """The run is named after its thread, so asking twice gives one."""
        message = Message(job.thread, job.origin, news, news=True, job=job.id, mention=mention)
        message.if_failed = f"It was for: {job.text}\n\n{found}".strip()
        await self.router.submit(message)

    async def report(self, job: Job, part: str, failure: str) -> str:
        """What to say of how a part of a run went: only its first failure, and its recovery."""
        if bool(failure) == (job.failing == part):
            return ""
        job.failing = part if failure else ""
        await self.save(job)
        if failure:
            return (
                f"{job.title} failed. I will keep trying, and say when it works again.\n\n{failure}"
            )
        return f"{job.title} works again."

    async def _filter(self, message: Message, answer: Answer) -> None:
        if answer.failed and message.if_failed:
            answer.text += f"\n\n{message.if_failed}"
        if (job := self.by_id.get(message.job)) and (job.cron or job.name):
            said = await self.report(job, "turn", answer.text if answer.failed else "")
            answer.text = said if answer.failed else f"{said}\n\n{answer.text}".strip()


_decode = msgspec.json.Decoder(Job).decode
