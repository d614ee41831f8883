"""One run of one case: say each message, and grade each turn."""

import asyncio
import hashlib
import time

import msgspec

from ..agent.records import Start
from ..agent.transcript import read_records
from ..origin import Origin, Person
from ..sandbox import Sandbox
from ..skills.drafts import State
from ..threads.channel import transcript_path
from ..threads.messages import Message
from ..threads.router import Router
from . import graders
from .cases import Ask, Case
from .front import Observer
from .index import Run
from .scripts import Script

SETUP_SECONDS = 600
_ASKER, _REVIEWER = Person("U1", "asker"), Person("U2", "reviewer")


class Errored(Exception):
    """The run says nothing of the model."""


class Trial:
    def __init__(
        self, case: Case, run: Run, router: Router, front: Observer, script: Script | None
    ) -> None:
        self._case, self._run, self._router, self._front = case, run, router, front
        self._script, self._services = script, router.services
        self._furnished: set[str] = set()
        self._spent: list[tuple[int, int]] = []  # the steps and tokens of each message

    async def play(self, turn_seconds: float) -> None:
        """Fills in the run. It ends at the first message that fails: later ones build on it."""
        run = self._run
        for number, ask in enumerate(self._case.messages, 1):
            origin = Origin(ask.channel, ask.thread or f"{number}", f"{number}", _ASKER)
            await self._set_up(ask, origin)
            before = run.steps, run.tokens
            failures = await self._turn(ask, origin, turn_seconds) or await self._grade(ask, origin)
            if failures := failures or await self._review(ask):
                run.passed, run.failures = False, [f"message {number}: {why}" for why in failures]
                return
            self._spent.append(spent := (run.steps - before[0], run.tokens - before[1]))
            if ask.repeats:
                first = self._spent[ask.repeats - 1]
                run.saved_steps, run.saved_tokens = first[0] - spent[0], first[1] - spent[1]
        run.passed = True

    async def _set_up(self, ask: Ask, origin: Origin) -> None:
        channel = self._router.channel(ask.channel)
        async with channel.using_sandbox(origin) as sandbox:
            if ask.channel not in self._furnished:
                self._furnished.add(ask.channel)
                for path, text in self._case.files.items():
                    await sandbox.write(path, text.encode())
                await _run_setup(sandbox, self._case.setup)
            await _run_setup(sandbox, ask.setup)

    async def _turn(self, ask: Ask, origin: Origin, seconds: float) -> list[str]:
        if self._script:
            self._script.cue(ask)
        review, began = self._services.review, time.monotonic()
        earlier = {draft.id for draft in review.drafts.all_open()}
        answered = self._front.expect(message := Message(origin.reply_to, origin, ask.say))
        try:
            await self._router.submit(message)
            if not (await asyncio.wait([answered], timeout=seconds))[0]:
                await self._router.stop(origin.channel, origin.thread, _ASKER.name)
                await answered
                return [f"there was no answer within {seconds:g} seconds"]
        finally:
            await self._count(origin, time.monotonic() - began)
        if (answer := answered.result()).failed:
            notice = answer.text.rpartition("\n\n")[2]
            if answer.over_budget:
                return [notice.partition(". Say")[0]]
            raise Errored(notice)
        await self._router.until_idle(origin.channel, origin.thread)
        await review.until_checked()
        self._front.seen.drafts = [d for d in review.drafts.all_open() if d.id not in earlier]
        return []

    async def _grade(self, ask: Ask, origin: Origin) -> list[str]:
        failures = list(graders.of_conduct(ask.expect, self._front.seen))
        async with self._router.channel(ask.channel).using_sandbox(origin) as sandbox:
            return failures + [why async for why in graders.of_sandbox(ask.expect, sandbox)]

    async def _review(self, ask: Ask) -> list[str]:
        review = self._services.review
        waiting = [d for d in review.drafts.of(ask.channel).values() if d.state is State.WAITING]
        if ask.review and not waiting:
            return [f"there is no change to {ask.review}"]
        for draft in waiting if ask.review else ():
            await (review.approve if ask.review == "approve" else review.reject)(
                draft.id, _REVIEWER
            )
        return []

    async def _count(self, origin: Origin, seconds: float) -> None:
        run, services = self._run, self._services
        run.seconds = round(run.seconds + seconds, 3)
        rows = await services.ledger.totals("model", days=2)
        run.steps = sum(row.requests for row in rows)
        run.input_tokens = sum(row.input for row in rows)
        run.output_tokens = sum(row.output for row in rows)
        run.tokens = run.input_tokens + run.output_tokens
        run.cost = None if any(row.unpriced for row in rows) else sum(row.cost for row in rows)
        if not run.prompt_hash:
            path = transcript_path(services.config.home, origin.channel, origin.thread)
            if start := next((r for r in read_records(path) if isinstance(r, Start)), None):
                prompt = msgspec.json.encode((start.system, start.tools))
                # On the host back end, the prompt names the run's own folder.
                prompt = prompt.replace(bytes(services.config.home), b"")
                run.prompt_hash = hashlib.sha256(prompt).hexdigest()[:12]


async def _run_setup(sandbox: Sandbox, script: str) -> None:
    if script and (done := await sandbox.run(f"set -e\n{script}", timeout=SETUP_SECONDS)).code:
        output = done.tail[-500:].decode(errors="replace").strip()
        raise Errored(f"Its setup exited with {done.code}: {output}")
