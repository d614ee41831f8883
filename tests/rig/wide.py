"""Much traffic and large inputs, for mom alone: each at its usual size and at ten times that."""

import asyncio
import hashlib
import itertools
import random
from statistics import median

from .bots import Bot, Mom
from .common import now, wait_for
from .harness import running
from .jobs import Job, Jobs
from .meter import PATIENCE, answered, harness, measured, printed, require, turn
from .model_types import Reply, ToolCall
from .slack_state import ALICE, BOB, channel_id, user_id
from .workloads import Figures, step_ms


async def crowd(kind: type[Bot], out: Figures) -> None:
    """Threads asked for at once, twenty to a channel, each with a command and a read.

    The model takes a second for each reply.
    """
    for count in (100, 1000):
        async with running(kind, users=count, channels=count // 20) as rig:
            jobs, asked, peak = Jobs(rig), list[Job](), 0.0
            await turn(jobs)
            async with measured(rig, out, name := f"crowd_{count}"):
                for n in range(count):
                    write = Reply(calls=[rig.bot.shell_call(f"echo mine-{n}. > {n}")], delay=1)
                    read = Reply(calls=[ToolCall("read", {"path": str(n)})], delay=1)
                    where = {"channel": channel_id(1 + n % (count // 20)), "user": user_id(1 + n)}
                    asked.append(await jobs.ask([write, read], Reply("{answer}", delay=1), **where))
                answers = asyncio.create_task(answered(jobs, *asked))
                while not (await asyncio.wait([answers], timeout=1))[0]:
                    peak = max(peak, await asyncio.to_thread(rig.bot.memory_mb))
                await answers
            out[f"{name}_peak_with_sandboxes_mb"] = peak
            require(all(f"mine-{n}." in printed(j) for n, j in enumerate(asked)), "mixed threads")
            require(out[f"{name}_slowest_ack_ms"] < 3000, "an acknowledgement took over 3 s")
            require(peak < 1024, "mom and her sandboxes took over 1 GB")


async def long_thread(kind: type[Bot], out: Figures) -> None:
    """One turn whose steps print 1 KB each; then a restart, a reply there, and its details."""
    for count in (500, 5000):
        # With a price, the dollar budgets would end the turn, as they should.
        async with running(Mom, env={"MOM_MODEL": "anthropic/unpriced"}, start=False) as rig:
            jobs, bot, slack, name = Jobs(rig), rig.bot, rig.slack, f"steps_{count}"
            rig.model.models = {"unpriced": {"max_input_tokens": 200_000}}
            rig.model.keeps_history = False
            bot.home.mkdir()
            (bot.home / "mom.yaml").write_text(
                f"budget: {{steps: {2 * count}}}"
            )  # summaries count too
            await bot.start()
            await turn(jobs, [bot.shell("true")])
            starts = [10**6 + 1000 * n for n in range(count)]
            async with measured(rig, out, name):
                job = await turn(jobs, [bot.shell(f"seq {n} {n + 127}") for n in starts])
            results = [request.tool_results[0].text for request in job.requests[1:]]
            require([int(text[:7]) for text in results] == starts, "steps ran out of order")
            out[f"{name}_step_ms"] = step_ms(job)
            await slack.quiet()
            await bot.stop()
            await bot.start()
            await turn(jobs)
            async with measured(rig, out, f"reopen_{count}"):
                again = await turn(jobs, after=job)
            require(again.requests[0].size > 20_000, "the thread's context was lost")
            async with measured(rig, out, f"details_{count}"):
                await slack.click("Details", within=job.message)
                [view] = await wait_for(lambda slack=slack: slack.space.modals, what="the details")
            require(f"{count} steps" in str(view), "the details leave out steps")


async def workspace(kind: type[Bot], out: Figures) -> None:
    """Many people and channels: a start, a request in each channel, and work that lists people.

    That is App Home, with a schedule in every tenth channel, and finding the reviewers of a skill
    that was written in a DM.
    """
    for users, channels in ((2000, 50), (20_000, 500)):
        async with running(kind, users=users, channels=channels) as rig:
            jobs, slack, name = Jobs(rig), rig.slack, f"users_{users}"
            slack.space.add_user(reviewer := user_id(users), "last", is_admin=True)
            await turn(jobs)
            out[f"{name}_start_s"] = now() - rig.bot.started_at
            schedule = rig.bot.shell("mom schedule add --in 3d Report")
            async with measured(rig, out, f"{name}_each_channel"):
                for first in range(1, channels, 10):
                    asked = [
                        await jobs.ask(
                            [schedule] * (n == first), channel=channel_id(n), user=user_id(40 * n)
                        )
                        for n in range(first, first + 10)
                    ]
                    await answered(jobs, *asked)
            calls = len(slack.calls)
            async with measured(rig, out, f"{name}_app_home"):
                await slack.open_home(BOB)
                home = await wait_for(lambda slack=slack: slack.space.homes.get(BOB), PATIENCE)
            require(f"Schedules ({channels // 10})" in str(home), "App Home lacks schedules")
            out[f"{name}_app_home_slack_calls"] = len(slack.calls) - calls
            files = {
                "README.md": "---\nname: hi\ndescription: Greets.\n---\n",
                "check": "#!/bin/sh",
            }
            writes = [
                ToolCall("write", {"path": f"/skills/hi/{file}", "content": text})
                for file, text in files.items()
            ]
            job = await turn(jobs, [Reply(calls=writes)], channel=slack.space.dm_channel(ALICE))
            await slack.sees("Submit for review", job.message, PATIENCE)
            calls = len(slack.calls)
            async with measured(rig, out, f"{name}_review"):
                await slack.click("Submit for review")
                inbox = slack.space.dm_channel(reviewer)
                await wait_for(lambda s=slack, at=inbox: s.space.roots(at), PATIENCE, "the card")
                await slack.click("Approve", reviewer)
                await slack.sees("Approved by last", job.message, PATIENCE)
            out[f"{name}_review_slack_calls"] = len(slack.calls) - calls


async def attachment(kind: type[Bot], out: Figures) -> None:
    """A file into a channel that has a secret to hide, and out again."""
    async with running(Mom) as rig:
        jobs, bot = Jobs(rig), rig.bot
        first = await turn(jobs, [bot.shell("true")])
        await bot.run(
            "secret", first.message.channel, "TOKEN", stdin="Zq3" * 4 + "-not-a-real-token"
        )
        require("TOKEN" in printed(await turn(jobs, [bot.shell("mom secret list")])), "no secret")
        for megabytes in (20, 200):
            data = random.Random(megabytes).randbytes(megabytes << 20)
            path, digest = f"attachments/{megabytes}.bin", hashlib.sha1(data).hexdigest()
            async with measured(rig, out, f"file_in_{megabytes}mb"):
                job = await turn(jobs, files={f"{megabytes}.bin": data})
            job = await turn(jobs, [bot.shell(f"sha1sum {path}")])
            require(digest in printed(job), "the file arrived changed")
            async with measured(rig, out, f"file_out_{megabytes}mb"):
                job = await turn(jobs, [bot.shell(f"mom attach {path}")])
            [file] = [file for m in rig.slack.bot_messages(job.message) for file in m.files]
            require(rig.slack.space.file_data[file["id"]] == data, "the file left changed")


async def big_edit(kind: type[Bot], out: Figures) -> None:
    """Ten places in one file: quoted exactly, and then loosely in a file with CRLF and quotes."""
    async with running(kind) as rig:
        jobs, shell = Jobs(rig), rig.bot.shell
        for megabytes, (how, quote, end) in itertools.product(
            (2, 20), (("exact", "'", ""), ("loose", "\u2019", "\r"))
        ):
            line = f"row %07.0f isn{quote}t done yet{end}"
            lines = (megabytes << 20) // len(f"{line % 0}\n".encode())
            await turn(jobs, [shell(f'seq -f "{line}" {lines} > big; cp big old')])
            rows = [f"row {lines * n // 10:07d}" for n in range(1, 11)]
            edits = [{"oldText": f"{row} isn't", "newText": f"{row} IS"} for row in rows]
            async with measured(rig, out, f"edit_{how}_{megabytes}mb"):
                await turn(jobs, [Reply(calls=[ToolCall("edit", {"path": "big", "edits": edits})])])
            job = await turn(jobs, [shell("diff old big | grep '^>' | cut -c3-19")])
            require(printed(job).split("\n")[:10] == [f"{r} IS do" for r in rows], printed(job))


async def long_answer(kind: type[Bot], out: Figures) -> None:
    """Prose, lists and code, streamed at a word each 0.5 ms or slower."""
    async with running(kind) as rig:
        jobs = Jobs(rig)
        await turn(jobs)

        def shown_of(job: Job) -> str:
            held, messages = rig.slack.space.file_data, rig.slack.bot_messages(job.message)
            files = (held[file["id"]].decode() for m in messages for file in m.files)
            return next(files, rig.slack.text(job.message))

        for size in (10_000, 100_000):
            words, text = (f"word{n:05d}" for n in itertools.count()), ""
            for shape in itertools.cycle(("{}\n\n", "- {}\n", "- {}\n\n", "```\n{}\n```\n\n")):
                if len(text := text + shape.format(" ".join(itertools.islice(words, 40)))) > size:
                    break
            calls = len(rig.slack.calls)
            async with measured(rig, out, name := f"answer_{size}"):
                job = await jobs.ask(final=Reply(text + "{answer}", token_delay=0.0005))
                await wait_for(lambda job=job: job.answer in shown_of(job), PATIENCE, "the answer")
            await rig.slack.quiet()
            out[f"{name}_slack_calls"] = len(rig.slack.calls) - calls
            messages, shown = rig.slack.bot_messages(job.message), shown_of(job)
            wanted, found = ([w for w in t.split() if w.startswith("word")] for t in (text, shown))
            require(found == wanted, "words were lost or repeated")
            require(not any(m.streaming for m in messages), "a stream was left open")


async def endurance(kind: type[Bot], out: Figures) -> None:
    """10,000 turns, twenty at a time, in five channels. What mom holds must stay flat.

    A quarter each: an answer alone, a command, a write, and a reply in an earlier thread.
    """
    async with running(kind, users=100) as rig:
        jobs, process, marks = Jobs(rig), harness(rig), list[dict[str, float]]()
        rig.model.keeps_history = False

        async def talk(lane: int, threads: int) -> None:
            for n in range(threads):
                where = {"channel": channel_id(1 + lane % 5), "user": user_id(1 + (lane + n) % 100)}
                write = ToolCall("write", {"path": f"{lane}.txt", "content": str(n)})
                first = await turn(jobs, **where)
                await turn(jobs, [Reply(calls=[write])], **where)
                job = await turn(jobs, [rig.bot.shell(f"cat {lane}.txt")], **where)
                require(printed(job).strip() == str(n), "a command saw the wrong file")
                await turn(jobs, after=first, user=where["user"])

        for _ in range(10):
            began, cpu = now(), sum(process.cpu_times()[:2])
            await asyncio.gather(*(talk(lane, 13 - lane % 2) for lane in range(20)))
            costs = {"s": now() - began, "cpu_s": sum(process.cpu_times()[:2]) - cpu}
            await rig.slack.quiet()
            tree = rig.bot.tree()
            held = {"memory_mb": rig.bot.memory_mb(), "processes": len(tree)}
            held["descriptors"] = sum(member.num_fds() for member in tree)
            marks.append(costs | held | {"threads": sum(member.num_threads() for member in tree)})
        for key in marks[0]:
            out[f"first_1000_turns_{key}"], out[f"last_1000_turns_{key}"] = (
                marks[0][key],
                marks[-1][key],
            )
        for key in ("memory_mb", "processes", "descriptors", "threads"):
            # Pools and caches fill early, and idle connections come and go.
            early, late = max(m[key] for m in marks[:3]), median(m[key] for m in marks[-3:])
            require(late <= 1.05 * early, f"{key} grew: {[round(m[key]) for m in marks]}")


WORKLOADS = {
    each.__name__: each
    for each in (crowd, long_thread, workspace, attachment, big_edit, long_answer, endurance)
}
