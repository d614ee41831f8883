"""What the `mom` command does inside a sandbox, with that channel's authority only."""

import asyncio
import posixpath
import uuid

import click

from ..agent.history import clip
from ..agent.records import Ended, Said
from ..agent.transcript import Transcript, read_records
from ..config import STARTER
from ..sandbox import Printed, SandboxError
from ..skills import packs
from ..skills.drafts import Verdict
from ..skills.format import SkillError, check_files, describe
from . import reading, secrets
from .acting import Actions, Caller
from .channel import transcript_path
from .messages import ActionError
from .turn import Turn
from .wording import quoted

MAX_ATTACHMENT = 2**30  # Slack's own limit
MAX_DEPTH = 2
_HISTORY_LINES = 40


mom = Actions("mom", help="Ask mom's harness for what a sandbox cannot do by itself.")
skills = Actions("skills", help="Find, check and import skills.")
secret = Actions("secret", help="Get tokens from people, as variables that only commands see.")
mom.add_command(skills)
mom.add_command(secret)
_TEXT = {"ignore_unknown_options": True}


@mom.command()
@click.argument("files", nargs=-1, required=True)
async def attach(caller: Caller, files: tuple[str, ...]) -> str:
    """Share files in this thread."""
    sandbox, origin = caller.channel.sandbox, caller.origin()
    for given in files:
        try:
            found = await sandbox.read(caller.path(given), size=0)
        except SandboxError as error:
            raise ActionError(f"cannot read {given}: {error}") from None
        if not 0 < found.size <= MAX_ATTACHMENT:
            raise ActionError(f"{given} has {found.size:,} bytes. A file must have 1 byte to 1 GB.")
        name, chunks = posixpath.basename(found.path), sandbox.read_chunks(found.path, found.size)
        await caller.channel.front.attach(
            origin, name, found.size, caller.channel.mask().hide_in_file(chunks)
        )
    return f"Shared {', '.join(files)}"


@mom.command(context_settings=_TEXT)
@click.argument("words", nargs=-1)
async def history(caller: Caller, words: tuple[str, ...]) -> str:
    """Show this channel's latest messages with all the words."""
    channel, wanted = caller.channel, " ".join(words).lower().split()
    folder = channel.services.config.home / "threads" / channel.id
    recent = await channel.front.history(channel.id)
    found = [(at, text) for at, text in recent.said if reading.has_all(text, wanted)]
    if wanted or not found:
        found += await asyncio.to_thread(
            reading.search, folder, wanted, _HISTORY_LINES + 1, recent.whole_threads
        )
    latest = sorted(found)[-_HISTORY_LINES:]
    lines = [f"[{reading.day_and_time(at)}] {clip(text, 1000)}" for at, text in latest]
    if len(found) > len(latest):
        lines.insert(0, "[Earlier ones are left out. Add words to narrow it.]")
    return "\n".join(lines) or "Nothing found in recent messages, or in mom's own threads."


@mom.command(context_settings=_TEXT)
@click.argument("prompt", nargs=-1, required=True)
async def run(caller: Caller, prompt: tuple[str, ...]) -> Printed:
    """Give a task to a fresh agent, and print its answer."""
    channel, parent, task = caller.channel, caller.turn, asyncio.current_task()
    if not parent or not task:
        raise ActionError("`mom run` works only while the turn that started it is running.")
    if parent.depth >= MAX_DEPTH:
        raise ActionError(f"agents nest only {MAX_DEPTH} deep. Do this task yourself.")
    thread = f"{parent.origin.thread}_{uuid.uuid4().hex[:8]}"
    transcript = Transcript(transcript_path(channel.services.config.home, channel.id, thread))
    unheard = [Said(f"{' '.join(prompt)}\n\n{caller.ask.piped}".strip(), id=thread)]

    async def hear() -> Said | None:
        return unheard.pop() if unheard else None

    turn = caller.turns[channel.id, thread] = Turn(
        channel, transcript, parent.origin, hear=hear, parent=parent
    )
    parent.children.add(task)
    try:
        await turn.run()
    finally:
        del caller.turns[channel.id, thread]
        parent.children.discard(task)
    answer, copy = turn.answer, f"{channel.sandbox.places.state}/output/{thread}.txt"
    transcript.append(Ended(turn.notice))
    text = await asyncio.to_thread(
        lambda: "\n".join(reading.as_text(read_records(transcript.path)))
    )
    await channel.sandbox.write(copy, text.encode())
    return Printed(f"{answer}\n", f"[Its transcript is in {copy}]\n", int(turn.failed))


@mom.command(context_settings=_TEXT)
@click.argument("text", nargs=-1, required=True)
async def wake(caller: Caller, text: tuple[str, ...]) -> str:
    """Wake the thread that started this program."""
    said = quoted(clip(caller.channel.mask().hide(" ".join(text)), 8000))
    await caller.wake(caller.origin(), f"A program that you started says:\n{said}\n")
    return "Woken."


@mom.command()
@click.argument("page", default="")
async def manual(caller: Caller, page: str) -> str:
    """Read how mom herself works."""
    pages = {path.stem: path for path in (STARTER / "docs").glob("*.md")}
    if path := pages.get(page.removesuffix(".md")):
        return path.read_text("utf-8")
    return f"Give one of these pages: {', '.join(sorted(pages))}"


@skills.command(context_settings=_TEXT)
@click.argument("words", nargs=-1, required=True)
async def search(caller: Caller, words: tuple[str, ...]) -> str:
    """List the skills that best match the words."""
    channel = caller.channel
    found = await channel.services.review.library.search(
        " ".join(words), 15, channel.skills.offered()
    )
    return "\n".join(f"{s.name}/{s.manual}: {s.description}" for s in found) or "Nothing found."


@skills.command()
@click.argument("name")
async def check(caller: Caller, name: str) -> Printed:
    """Run a skill's setup and check in a fresh sandbox."""
    channel = caller.channel
    try:
        _, files = await channel.sandbox.take_skill(name)
        if not files:
            raise SkillError("there is no such skill")
        check_files(files)
        describe(name, files)
    except (SkillError, SandboxError) as error:
        raise ActionError(f"{name}: {error}.") from None
    result = await channel.services.review.checker.check(channel.id, name, files)
    return Printed(
        f"{result.summary}\n{result.output}".strip() + "\n", code=result.verdict is Verdict.FAILED
    )


@skills.command("import")
@click.argument("source")
async def import_(caller: Caller, source: str) -> str:
    """Copy in the skills of a git URL or a folder. Runs none of their code."""
    sandbox = caller.channel.sandbox
    pack = await packs.from_sandbox(sandbox, source, caller.ask.cwd)
    lines = []
    for name, files in pack.skills.items():
        if (await sandbox.put_skills([(name, "", files)])).get(name):
            sandbox.changed_skills.add(name)
            lines.append(f"Imported {name}")
        else:
            lines.append(f"Skipped {name}: there is a skill of that name")
    return "\n".join([*lines, *(f"Skipped {reason}" for reason in pack.skipped)])


@secret.command()
@click.argument("name")
async def request(caller: Caller, name: str) -> str:
    """Ask for a secret in this thread, through a form."""
    secrets.check_name(name)
    await caller.channel.front.request_secret(caller.origin(), name)
    return f"Asked for {name}. End your turn now: you will be woken when it has been entered."


@secret.command("list")
async def list_secrets(caller: Caller) -> str:
    """List the names of this channel's secrets."""
    return "\n".join(sorted(caller.channel.services.vault.of(caller.channel.id))) or "None."


@secret.command()
@click.argument("name")
async def rm(caller: Caller, name: str) -> str:
    """Forget one of this channel's secrets."""
    await caller.channel.services.vault.remove(caller.channel.id, name)
    return f"Removed {name}"
