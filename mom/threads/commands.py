"""Chat commands. A bare word counts only as the whole message; with arguments it takes a `!`."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from ..agent.compaction import context_tokens
from ..agent.records import Cleared, State
from ..config import Config, SetupError
from ..sandbox import SandboxError
from ..skills.extensions import invocation
from ..skills.format import Skill, SkillError
from ..tools.bash import readable
from .channel import Channel
from .messages import Message
from .reading import dollars
from .settings import check_settings
from .thread import Command, Thread
from .turn import Turn

MAX_LISTED = 100
COMMAND_SECONDS = 300
_COMMAND = re.compile(r"!([\w-]+)(?:\s+(.+))?|([\w-]+)", re.S)
Commands = dict[str, tuple[Callable[[str, Thread, Message], Awaitable[str]], bool]]
_COMMANDS: Commands = {}


def command_in(message: Message, known: Commands, channel: Channel) -> tuple[Command, bool] | None:
    """A skill cannot take the word of a built-in command."""
    if message.news or message.files or not (found := _COMMAND.fullmatch(message.text.strip())):
        return None
    word, arguments = (found[1] or found[3]).lower(), (found[2] or "").strip("` ")
    if word in known:
        return partial(known[word][0], arguments), known[word][1]
    added = channel.extensions.command(word)
    return added and (partial(_run_added, *added, arguments), True)


async def _run_added(
    skill: Skill, program: str, arguments: str, thread: Thread, message: Message
) -> str:
    channel, command = thread.channel, invocation(skill, program, *arguments.split())
    try:
        async with channel.using_sandbox(message.origin, command) as sandbox:
            done = await sandbox.run(command, timeout=COMMAND_SECONDS, env=channel.env(thread.id))
    except SandboxError as error:
        return f"That command could not run: {error}."
    text = channel.mask().hide_excerpt(readable(done, 2000)).strip()
    ending = f"\n\nThe command of the skill `{skill.name}`"
    if done.timed_out:
        text += f"{ending} took over {COMMAND_SECONDS} seconds."
    elif done.code:
        text += f"{ending} exited with {done.code}."
    return text.strip() or "Done."


def built_in() -> Commands:
    """A table that other parts may add to. `help` lists whatever it then holds."""

    async def help_(_: str, thread: Thread, message: Message) -> str:
        """Show this."""
        lines = (f"- `{name}`: {run.__doc__}" for name, (run, _) in known.items())
        added = (f"- `{word}`: From a skill." for word in thread.channel.extensions.command_words())
        intro = "Ask me anything. These words, on their own, are commands:"
        return "\n".join([intro, *lines, *added])

    known: Commands = {**_COMMANDS, "help": (help_, False)}
    return known


def _command(
    *, waits: bool = False
) -> Callable[[Callable[[str, Thread, Message], Awaitable[str]]], None]:
    """One that `waits` changes the transcript, so it runs between turns."""

    def register(run: Callable[[str, Thread, Message], Awaitable[str]]) -> None:
        _COMMANDS[run.__name__] = run, waits

    return register


@_command()
async def stop(_: str, thread: Thread, message: Message) -> str:
    """End what I am doing in this thread."""
    stopped = await thread.stop(message.origin.asker.name)
    return "" if stopped else "I am not working on anything here."


@_command()
async def status(_: str, thread: Thread, message: Message) -> str:
    """What I am doing here, and with how much context."""
    services, transcript = thread.channel.services, await thread.transcript()
    settings = services.config.of(thread.channel.id)
    name = thread.channel.model_of(transcript)
    doing = f"Working: step {thread.turn.meter.steps + 1}" if thread.turn else "Idle"
    spent = dollars(services.ledger.today(thread.channel.id))
    return (
        f"{doing}. Model `{name}`, with about {context_tokens(transcript):,} of "
        f"{services.models.get(name).window:,} tokens in use. The sandbox is "
        f"{'running' if thread.channel.sandbox.running else 'asleep'}. "
        f"This channel has spent {spent} of ${settings.budget.day_usd:g} today."
    )


@_command(waits=True)
async def new(_: str, thread: Thread, message: Message) -> str:
    """Start with a fresh context. Files, installs and memory stay."""
    inbox = thread.channel.services.inbox
    (await thread.transcript()).append(Cleared())
    await inbox.settle(await inbox.asides(thread.channel.id, thread.id), None)
    return "Starting afresh."


@_command(waits=True)
async def compact(_: str, thread: Thread, message: Message) -> str:
    """Summarise the older part of this thread now."""
    transcript = await thread.transcript()
    if len(transcript.messages) < 2:
        return "There is nothing to summarise yet."
    before, turn = context_tokens(transcript), Turn(thread.channel, transcript, message.origin)
    await turn.run(compact_only=True)
    after = context_tokens(transcript)
    return turn.notice or f"Summarised: from about {before:,} tokens to {after:,}."


@_command()
async def reload(_: str, thread: Thread, message: Message) -> str:
    """Read the settings and the skills folder again."""
    services = thread.channel.services
    try:
        fresh = Config.load()
        check_settings(fresh)
    except SetupError as error:
        return f"I kept the old settings: {error}"
    services.config.settings, services.config.env = fresh.settings, fresh.env
    await services.review.library.refresh()
    return "Reloaded."


@_command(waits=True)
async def model(name: str, thread: Thread, message: Message) -> str:
    """Show this thread's model. `!model NAME` changes it."""
    services, transcript = thread.channel.services, await thread.transcript()
    if not name:
        current = thread.channel.model_of(transcript)
        return f"This thread uses `{current}`. Change it with `!model PROVIDER/ID`."
    if name.startswith("llama/") and name != services.config.of(thread.channel.id).model:
        return "Only whoever runs mom can choose a model that runs on her machine."
    try:
        await services.models.get(name).check()
    except SetupError as error:
        return f"I kept the model: {error}"
    transcript.append(State("model", name))
    return f"This thread now uses `{name}`."


@_command()
async def skills(words: str, thread: Thread, message: Message) -> str:
    """List the skills. `!skills WORDS` searches; `!skills on|off NAME` switches hooks and MCP."""
    channel = thread.channel
    if switch := re.fullmatch(r"(on|off) +(\S+)", words):
        try:
            await channel.extensions.switch(switch[2], switch[1] == "on")
        except SkillError as error:
            return str(error)
        await channel.servers.close_outdated()
        return f"The hooks and MCP servers of `{switch[2]}` are {switch[1]} in this channel."
    library, drafts = channel.services.review.library, channel.skills.draft_trees
    await library.refresh()
    offered = channel.skills.offered()
    found = await library.search(words, 20, offered) if words else list(offered.values())
    found.sort(key=lambda skill: skill.name not in drafts)
    lines = [
        f"- `{skill.name}`{' (draft)' * (skill.name in drafts)}: {skill.description[:200]}"
        for skill in found[:MAX_LISTED]
    ]
    if len(found) > MAX_LISTED:
        lines.append(f"- and {len(found) - MAX_LISTED} more. Search with `!skills WORDS`.")
    lines += (
        f"- `{name}` is broken: {why}." for name, why in list(library.main.broken.items())[:20]
    )
    return "\n".join(lines) or "No skills found."


@_command()
async def usage(_: str, thread: Thread, message: Message) -> str:
    """This channel's tokens and cost over 30 days."""
    ledger, tables = thread.channel.services.ledger, []
    for by in ("day", "person", "model"):
        if rows := await ledger.totals(by, 30, thread.channel.id):
            lines = [
                f"| {by.title()} | Requests | Tokens in | Tokens out | Cost |",
                "|---|--:|--:|--:|--:|",
            ]
            for row in rows:
                cost, key = dollars(row.cost, row.unpriced), row.key.replace("|", "/")
                lines.append(
                    f"| {key} | {row.requests:,} | {row.input:,} | {row.output:,} | {cost} |"
                )
            tables.append("\n".join(lines))
    return "\n\n".join(tables) or "This channel has spent nothing in the last 30 days."
