import asyncio
import shlex
import sys

import click

from ..config import Config
from .running import call, reaching, say, table


@click.group()
def sandbox() -> None:
    """Prepare the base system; look into or renew a channel's sandbox."""


@sandbox.command()
def build() -> None:
    """Build the base system, unless it is there."""
    from ..sandboxes import backend_for

    async def prepare() -> None:
        backend = backend_for(Config.load())
        await backend.check()
        await backend.prepare()
        say(f"The {backend.name} sandbox is ready.")

    asyncio.run(prepare())


@sandbox.command("list")
def list_() -> None:
    """List the channels that have a sandbox."""
    rows = [(channel, "running" if awake else "asleep") for channel, awake in call("sandbox_list")]
    table(("CHANNEL", "STATE"), rows)


@sandbox.command(
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.argument("channel")
@click.argument("command", nargs=-1)
def shell(channel: str, command: tuple[str, ...]) -> None:
    """Open a shell in a channel's sandbox, or run COMMAND there.

    Each line of piped input runs in a fresh shell.
    """
    if not command and sys.stdin.isatty():
        sys.exit(asyncio.run(_attach(Config.load(), channel)))
    code, lines = 0, [command[0] if len(command) == 1 else shlex.join(command)]
    for line in lines if command else sys.stdin:
        code, output = call("sandbox_run", channel=channel, command=line)
        if output:
            say(output.removesuffix("\n"))
    sys.exit(code)


async def _attach(config: Config, channel: str) -> int:
    from ..terminal.shell import attach

    async with reaching(config):
        return await attach(config.home, channel, config.env.get("TERM", "dumb"))


@sandbox.command()
@click.argument("channel")
def reset(channel: str) -> None:
    """Drop a channel's installs. Its /workspace and /skills stay."""
    call("sandbox_reset", channel=channel)
    say(f"The sandbox of {channel} starts afresh at its next use.")


@click.command()
@click.argument("channel")
@click.argument("name")
def secret(channel: str, name: str) -> None:
    """Store a secret for a channel, typed unseen or piped in."""
    value = click.prompt("Value", hide_input=True) if sys.stdin.isatty() else sys.stdin.read()
    call("secret", channel=channel, name=name, value=value)
    say(f"Commands in {channel} now have ${name}.")
