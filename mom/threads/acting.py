"""From a `mom …` command in a sandbox to the action that it names, and back."""

import logging
import posixpath
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import click

from ..origin import Origin, Person
from ..sandbox import Ask, Printed, SandboxError
from ..skills.format import SkillError
from .channel import Channel, transcript_path
from .messages import ActionError
from .turn import Turn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    channel: Channel
    turns: dict[tuple[str, str], Turn]
    ask: Ask
    wake: Callable[[Origin, str], Awaitable[None]]

    @property
    def turn(self) -> Turn | None:
        return self.turns.get((self.channel.id, self.ask.thread))

    def origin(self) -> Origin:
        """A program that outlives its turn can still reach the thread that started it."""
        if self.turn:
            return self.turn.origin
        channel, thread = self.channel, self.ask.thread
        try:
            known = transcript_path(channel.services.config.home, channel.id, thread).exists()
        except ValueError:
            known = False
        if not known:
            raise ActionError("MOM_THREAD does not name a thread of this channel.")
        thread = thread.partition("_")[0]  # an inner agent's is its caller's, with a suffix
        return Origin(channel.id, thread, thread if thread[0].isdigit() else "", Person("", "mom"))

    def path(self, given: str) -> str:
        return posixpath.join(self.ask.cwd, given)


async def act(caller: Caller, root: click.Group) -> Printed:
    """click parses the arguments. Its own way of running would print in the harness."""
    command: click.Command = root
    argv, context = caller.ask.argv, click.Context(root, info_name="mom")
    while isinstance(command, click.Group) and argv and argv[0] in command.commands:
        command = command.commands[argv[0]]
        context, argv = click.Context(command, context, argv[0]), argv[1:]
    try:
        if argv[:1] in (["--help"], ["-h"], ["help"]) or (
            isinstance(command, click.Group) and not argv
        ):
            return Printed(context.get_help() + "\n")
        if isinstance(command, click.Group):
            raise click.UsageError(f"No such command {argv[0]!r}.")
        command.parse_args(context, list(argv))
        assert command.callback
        printed = await command.callback(caller, **context.params)
        return printed if isinstance(printed, Printed) else Printed(f"{printed}\n")
    except click.UsageError as error:
        return Printed(remarks=f"mom: {error.format_message()}\n\n{context.get_help()}\n", code=2)
    except (ActionError, SandboxError, SkillError) as error:
        return Printed(remarks=f"mom: {error}\n", code=1)
    except Exception:
        log.exception("An action failed")
        return Printed(remarks="mom: that failed, because of a fault in mom.\n", code=1)


class _Action(click.Command):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.add_help_option = False  # click would print the help itself


class Actions(click.Group):
    command_class, group_class = _Action, type
