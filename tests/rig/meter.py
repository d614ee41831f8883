"""What a stretch of work costs the harness, and checks that the work was done."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psutil

from .common import now, wait_for
from .harness import Rig
from .jobs import Job, Jobs
from .model_types import Reply
from .slack_state import ALICE
from .workloads import Figures

PATIENCE = 300


def require(condition: object, failure: str) -> None:
    if not condition:
        raise RuntimeError(failure)


def harness(rig: Rig[Any]) -> psutil.Process:
    return psutil.Process(rig.bot.process.pid)


@contextlib.asynccontextmanager
async def measured(rig: Rig[Any], out: Figures, name: str) -> AsyncIterator[None]:
    """Wall time, the harness's own CPU and growth, and its slowest acknowledgement.

    Talk that is not for the bot goes on meanwhile, so that a blocked event loop shows.
    """
    process, first = harness(rig), len(rig.slack.socket.envelopes)
    before = peak = process.memory_info().rss
    talk = {"type": "message", "channel": "C0TALK", "user": ALICE, "text": "Lunch?"}

    async def watch() -> None:
        nonlocal peak
        while True:
            await rig.slack.emit(talk | {"ts": rig.slack.space.next_ts()})
            for _ in range(10):
                await asyncio.sleep(0.01)
                peak = max(peak, process.memory_info().rss)

    watching, began, cpu = asyncio.create_task(watch()), now(), sum(process.cpu_times()[:2])
    try:
        yield
    finally:
        watching.cancel()
    out[f"{name}_s"] = now() - began
    out[f"{name}_cpu_s"] = sum(process.cpu_times()[:2]) - cpu
    out[f"{name}_growth_mb"] = (peak - before) / 2**20
    sent = rig.slack.socket.envelopes[first:]
    await wait_for(lambda: all(e.acked_at for e in sent), PATIENCE, "acknowledgements")
    waits = [e.acked_at - e.sent_at for e in sent if e.acked_at and e.sent_at]
    out[f"{name}_slowest_ack_ms"] = 1000 * max(waits, default=0)


async def answered(jobs: Jobs, *asked: Job) -> None:
    """Wait for each answer. It must show once, after all of its steps, none of which failed."""
    for job in asked:
        await jobs.rig.slack.sees(job.answer, job.message, PATIENCE)
        require(jobs.rig.slack.text(job.message).count(job.answer) == 1, "an answer came twice")
        require(len(job.requests) == len(job.replies), f"{job.tag} left out steps")
        for result in (result for request in job.requests for result in request.tool_results):
            require(not result.is_error, f"{job.tag} failed: {result.text}")


async def turn(jobs: Jobs, steps: Sequence[Reply] = (), **options: Any) -> Job:
    await answered(jobs, job := await jobs.ask(steps, **options))
    return job


def printed(job: Job) -> str:
    """The result of its last step."""
    return job.requests[-1].tool_results[-1].text
