"""Workloads for mom alone, run only when named: many skills, large output, many schedules."""

import asyncio
import json
import sqlite3
import time
from statistics import median

from .bots import Bot
from .harness import running
from .jobs import Jobs
from .meter import answered, measured
from .model_types import Reply, ToolCall
from .slack_state import ALICE
from .workloads import Figures, step_ms


async def skills(kind: type[Bot], out: Figures) -> None:
    """Twenty 5-step turns that change no skill, then five that write one, at two library sizes."""
    for count in (10, 2000):
        async with running(kind, start=False) as rig:
            for n in range(count):
                rig.bot.add_skill(f"report-{n:04d}", f"Fetch the weekly report of service {n}.")
            await rig.bot.start()
            jobs, steps = Jobs(rig), [rig.bot.shell(f"echo {n}") for n in range(5)]
            first, *plain = [await jobs.run(steps) for _ in range(21)]
            seconds = [(jobs.answered_at(job) or 0) - job.asked_at for job in (first, *plain)]
            out[f"first_turn_{count}_skills_ms"] = 1000 * seconds[0]
            out[f"turn_{count}_skills_ms"] = 1000 * median(seconds[1:])
            waits = []
            for n in range(5):
                write = ToolCall("write", {"path": f"/skills/new-{n}/run", "content": "#!/bin/sh"})
                job = await jobs.run([Reply(calls=[write])])
                card = await rig.slack.sees("Approve", job.message, 60)
                waits.append(card - (jobs.answered_at(job) or 0))
            out[f"first_answer_to_card_{count}_skills_ms"] = 1000 * waits[0]
            out[f"answer_to_card_{count}_skills_ms"] = 1000 * median(waits[1:])


async def large(kind: type[Bot], out: Figures) -> None:
    """Time, and the most that the harness's own memory grows, for very large tool work."""
    work = {
        "print_1gb": ToolCall("bash", {"command": "yes 0123456789 | head -c 1G | tee big"}),
        "read_1gb": ToolCall("read", {"path": "big", "offset": 97_000_000}),
    }
    async with running(kind) as rig:
        jobs = Jobs(rig)
        await jobs.run([rig.bot.shell("true")])
        for name, call in work.items():
            async with measured(rig, out, name):
                await answered(jobs, job := await jobs.ask([Reply(calls=[call])]))
            if (result := job.requests[-1].tool_results[0]).is_error:
                raise RuntimeError(result.text)


async def schedules(kind: type[Bot], out: Figures) -> None:
    """CPU over ten idle seconds, and forty mentions, with no schedules and with 10,000."""
    async with running(kind) as rig:
        jobs = Jobs(rig)
        for count in (0, 10_000):
            await rig.bot.stop()
            job = {"asker": {"id": ALICE, "name": "alice"}, "text": "Report", "cron": "0 0 1 1 *"}
            with sqlite3.connect(rig.bot.root / "mom/state.db") as database:
                for n in range(count):
                    own = {"id": f"{n:08x}", "channel": f"C{n % 500}", "due": time.time() + 1e5 + n}
                    row = own["id"], json.dumps(job | own).encode()
                    database.execute("INSERT INTO jobs VALUES (?, ?)", row)
            await rig.bot.start()
            await jobs.run()
            await asyncio.sleep(5)
            cpu = rig.bot.cpu_seconds()
            await asyncio.sleep(10)
            out[f"idle_cpu_{count}_schedules_percent"] = 10 * (rig.bot.cpu_seconds() - cpu)
            done = [await jobs.run() for _ in range(40)]
            waits = (job.requests[0].at - job.asked_at for job in done)
            out[f"to_model_{count}_schedules_ms"] = 1000 * median(waits)


async def codemode(kind: type[Bot], out: Figures) -> None:
    """A warm script's step beside a bash step, each from three turns of twenty."""
    async with running(kind, env={"MOM_TOOLS": "+codemode"}) as rig:
        jobs = Jobs(rig)
        for tool, key, text in (("bash", "command", "echo"), ("codemode", "code", "return")):
            steps = [Reply(calls=[ToolCall(tool, {key: f"{text} {n}"})]) for n in range(20)]
            await jobs.run(steps[:1])
            out[f"{tool}_step_ms"] = step_ms(*[await jobs.run(steps) for _ in range(3)])


WORKLOADS = {each.__name__: each for each in (skills, large, schedules, codemode)}
