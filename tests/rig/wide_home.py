"""Homes with a long past, for mom alone: each at its usual size and at ten times that."""

import asyncio
import contextlib
import sqlite3
import subprocess
import time
from collections.abc import AsyncIterator

from .bots import Bot, Mom
from .common import now, wait_for
from .harness import Rig, running
from .jobs import Job, Jobs
from .meter import PATIENCE, measured, printed, require, turn
from .slack_state import ALICE, BOB, BOT_USER, GENERAL, Message, channel_id
from .workloads import Figures

_YEAR, _CHANNELS, _SKILLS = 365 * 86400, 10, 200


def _add_threads(rig: Rig[Mom], like: Job, count: int) -> list[Message]:
    """A year of copies of one real thread, in Slack, in the inbox and as transcripts."""
    space, folder = rig.slack.space, rig.bot.home / "threads"
    transcript = (folder / like.message.channel / f"{like.message.ts}.jsonl").read_text()
    transcript = transcript.replace(like.tag, "the usual").replace(like.message.channel, "\0")
    roots, start = list[Message](), time.time() - _YEAR - 86400
    for n in range(_CHANNELS):
        (folder / channel_id(1 + n)).mkdir(exist_ok=True)
    for n in range(count):
        channel, at = channel_id(1 + n % _CHANNELS), start + n * _YEAR / count
        roots.append(root := space.post(channel, ALICE, at, text="please do the usual"))
        space.post(channel, BOT_USER, at + 1, text=f"case-{n}.", thread_ts=root.ts)
        own = transcript.replace(like.answer, f"case-{n}.").replace(like.message.ts, root.ts)
        (folder / channel / f"{root.ts}.jsonl").write_text(own.replace("\0", channel))
    rows = [(f"{m.channel}:{m.ts}", m.channel, m.ts, ALICE, float(m.ts)) for m in roots]
    with contextlib.closing(sqlite3.connect(rig.bot.home / "state.db")) as database, database:
        database.executemany("INSERT INTO inbox VALUES (?, ?, ?, ?, ?, 'request', 0, NULL)", rows)
    return roots


def _add_commits(bot: Mom, count: int) -> None:
    """Each changes one of 200 skills."""
    stream = []
    for n in range(count):
        name, at = f"report-{n % _SKILLS}", int(time.time()) - count + n
        text = f"---\nname: {name}\ndescription: Fetch the report of {name}.\n---\nVersion {n}.\n"
        stream += [
            f"commit refs/heads/main\ncommitter Author{n} <a@example.test> {at} +0000\n",
            f"data <<END\nChange {name}\nEND\n" + "from refs/heads/main^0\n" * (n == 0),
            f"M 100644 inline {name}/README.md\ndata {len(text)}\n{text}\n",
        ]
    command = ["git", "-C", str(bot.skills_dir()), "fast-import", "--quiet"]
    subprocess.run(command, input="".join(stream), text=True, check=True)
    bot.git("reset", "--hard")


@contextlib.asynccontextmanager
async def _old_home(
    threads: int = 0, commits: int = 0
) -> AsyncIterator[tuple[Rig[Mom], Jobs, list[Message]]]:
    """mom has just been started in it, and has answered once."""
    async with running(Mom, channels=_CHANNELS + 1, env={"MOM_HTTP": "127.0.0.1:0"}) as rig:
        rig.slack.space.add_user(BOB, "bob", is_admin=True)
        jobs = Jobs(rig)
        like = await jobs.run([rig.bot.shell("seq 200")], channel=channel_id(_CHANNELS + 1))
        await rig.bot.stop()
        roots = _add_threads(rig, like, threads)
        _add_commits(rig.bot, commits)
        await rig.bot.start()
        await turn(jobs)
        yield rig, jobs, roots


def _note_the_start(rig: Rig[Mom], out: Figures, name: str) -> None:
    out[f"{name}_start_s"] = now() - rig.bot.started_at
    out[f"{name}_start_cpu_s"] = rig.bot.cpu_seconds()
    out[f"{name}_memory_mb"] = rig.bot.memory_mb()


def _write_skill(name: str, text: str = "Usage.") -> str:
    manual = f"---\nname: {name}\ndescription: Greets {name}.\n---\n{text}\n"
    return (
        f"mkdir -p /skills/{name} && cd /skills/{name} && echo '{manual}' > README.md && "
        "echo '#!/bin/sh' > check && chmod +x check"
    )


async def past_threads(kind: type[Bot], out: Figures) -> None:
    """A start, twenty new threads, a reply in the oldest, and a search for the oldest answer."""
    for count in (10_000, 100_000):
        async with _old_home(threads=count) as (rig, jobs, roots):
            _note_the_start(rig, out, name := f"past_{count}")
            async with measured(rig, out, f"{name}_20_turns"):
                for _ in range(20):
                    await turn(jobs)
            async with measured(rig, out, f"{name}_reply"):
                job = await turn(jobs, thread_ts=roots[0].ts)
            require("case-0." in job.requests[0].text, "the old thread was forgotten")
            await turn(jobs, [rig.bot.shell("true")])
            async with measured(rig, out, f"{name}_search"):
                job = await turn(jobs, [rig.bot.shell(f"mom history case-{_CHANNELS}.")])
            require(f"mom: case-{_CHANNELS}." in printed(job), "the search missed an old answer")


async def skill_commits(kind: type[Bot], out: Figures) -> None:
    """A start, App Home, and a change to a skill from its request to its approval and revert."""
    for count in (1000, 10_000):
        async with _old_home(commits=count) as (rig, jobs, _):
            slack, bot, name = rig.slack, rig.bot, f"commits_{count}"
            _note_the_start(rig, out, name)
            async with measured(rig, out, f"{name}_app_home"):
                await slack.open_home()
                home = await wait_for(lambda slack=slack: slack.space.homes.get(ALICE), PATIENCE)
            require("by Author7 " in str(home), "App Home lacks a skill's first author")
            async with measured(rig, out, f"{name}_review"):
                job = await turn(jobs, [bot.shell("echo Changed. >> /skills/report-7/README.md")])
                for button, outcome in (("Approve", "Approved by"), ("Revert", "Reverted by")):
                    await slack.sees(button, job.message, PATIENCE)
                    await slack.click(button, BOB, job.message)
                    await slack.sees(outcome, job.message, PATIENCE)
            require(int(bot.git("rev-list", "--count", "main")) == count + 3, "commits are missing")


async def _in_the_sandbox(rig: Rig[Mom], jobs: Jobs, times: Figures) -> None:
    async def run(name: str, rest: str, expected: str) -> str:
        job = await turn(jobs, [rig.bot.shell(f"mom {name} {rest}")])
        require(expected in printed(job), f"mom {name} printed: {printed(job)}")
        times[f"sandbox {name}"] = job.requests[1].at - (job.requests[0].done_at or 0)
        return printed(job)

    pack = _write_skill("packed").replace("/skills/", "/workspace/pack/")
    await turn(jobs, [rig.bot.shell(f"echo hi > hi.txt; {pack}")])
    await run("--help", "", "attach")
    await run("manual", "skills", "README.md")
    await run("attach", "hi.txt", "Shared")
    await run("history", "case-10.", "case-10.")
    await run("run", "say something", "Nothing to add.")
    added = (await run("schedule add", "--in 3d Report", "Added")).split()[1].rstrip(".")
    await run("schedule list", "", added)
    await run("schedule rm", added, "Removed")
    await run("webhook add", "ci Look", "Added")
    await run("webhook list", "", "/hooks/")
    await run("webhook rm", "ci", "Removed")
    await run("secret request", "OTHER", "Asked for")
    await run("secret list", "", "TOKEN")
    await run("secret rm", "TOKEN", "Removed")
    await run("skills search", "report-7", "report-7/")
    await run("skills import", "pack", "Imported packed")
    await run("skills check", "packed", "passed")
    await run("wake", "up", "Woken")


async def _in_chat(rig: Rig[Mom], jobs: Jobs, times: Figures) -> None:
    job = await jobs.ask([rig.bot.shell("sleep 100")])
    await rig.slack.sees("sleep 100", job.message, PATIENCE)
    for word, expected in {
        "stop": "Stopped",
        "status": "tokens in use",
        "model": "This thread uses",
        "skills": "report-1",
        "schedules": "Nothing is scheduled",
        "usage": "Tokens in",
        "reload": "Reloaded",
        "compact": "Summarised",
        "new": "Starting afresh",
        "help": "Ask me anything",
    }.items():
        asked = now()
        await rig.slack.reply(job.message, word)
        times[f"chat {word}"] = await rig.slack.sees(expected, job.message, PATIENCE) - asked


async def _on_the_host(rig: Rig[Mom], oldest: Message, times: Figures, state: str) -> None:
    """The drafts yes-STATE and no-STATE must be waiting."""

    async def run(name: str, rest: str = "", expected: str = "", stdin: str = "") -> None:
        began = now()
        code, output, errors = await rig.bot.run(*name.split(), *rest.split(), stdin=stdin)
        times[f"{state} {name}"] = now() - began
        require(not code and expected in output, f"mom {name} printed: {output[-500:]}{errors}")

    link = f"https://rig.slack.com/archives/{oldest.channel}/p{oldest.ts.replace('.', '')}"
    await run("skills list", "", "Author7 ")
    await run("skills show", "report-7", "Version")
    await run("skills log", "web-page", "starter")
    await run("skills pending", "", f"yes-{state}")
    await run("skills diff", f"yes-{state}", "+Usage.")
    await run("skills check", f"yes-{state}", "passed")
    await run("skills approve", f"yes-{state}", "Approved")
    await run("skills export", f"{state} yes-{state}", ": 1")
    await run("skills revert", f"yes-{state}", "Reverted")
    await run("skills reject", f"no-{state}", "Rejected")
    await run("skills import", state, "Imported")
    await run("sandbox list", "", GENERAL)
    await run("sandbox reset", GENERAL, "afresh")
    await run("sandbox shell", f"{GENERAL} ls /skills", "report-7")
    await run("secret", f"{GENERAL} TOKEN", "$TOKEN", stdin="not-a-real-token")
    await run("transcript", link, "case-0.")
    await run("usage", "--by channel", GENERAL)
    await run("run", "hello", "Nothing to add.")
    if state == "served":  # these take as long either way
        await run("chat", "", "Nothing to add.", stdin="hello\n")
        await run("sandbox build", "", "ready")
        await run("doctor", "", "ok      sandbox")
        await run("init", "", "Done.", stdin="y\nn\n")


async def commands(kind: type[Bot], out: Figures) -> None:
    """Every command, in a home with both many threads and many commits.

    The figures name those that load the model, and the two slowest others of each kind.
    """
    sizes = {count: Figures() for count in (10_000, 100_000)}
    for count, times in sizes.items():
        async with _old_home(count, count // 10) as (rig, jobs, roots):
            names = [
                f"{verdict}-{state}" for verdict in ("yes", "no") for state in ("served", "alone")
            ]
            job = await turn(jobs, [rig.bot.shell(_write_skill(name)) for name in names])
            await wait_for(
                lambda rig=rig, job=job: rig.slack.text(job.message).count("check passed") == 4,
                PATIENCE,
                "the review cards",
            )
            async with measured(rig, out, f"commands_{count}"):
                await _on_the_host(rig, roots[0], times, "served")
                await _in_the_sandbox(rig, jobs, times)
                await _in_chat(rig, jobs, times)
            async with measured(rig, out, f"backup_{count}"):
                await rig.bot.run("backup", "home.tar")
            listing = ["tar", "-tf", str(rig.bot.root / "home.tar")]
            files = await asyncio.to_thread(subprocess.check_output, listing, text=True)
            require(files.count(".jsonl") > count, "the backup lacks transcripts")
            await rig.bot.stop()
            await _on_the_host(rig, roots[0], times, "alone")
    largest = sizes[max(sizes)]
    ranked = sorted(largest, key=largest.__getitem__)
    loading = [name for name in ranked if name.split()[1] in ("run", "chat", "doctor", "init")]
    for kind_of_command in ("served", "alone", "sandbox", "chat"):
        own = [name for name in ranked if name.startswith(kind_of_command)]
        for name in [n for n in own if n in loading] + [n for n in own if n not in loading][-2:]:
            for count, times in sizes.items():
                out[f"{name.replace(' ', '_')}_{count}_ms"] = 1000 * times[name]


WORKLOADS = {each.__name__: each for each in (past_threads, skill_commits, commands)}
