"""The commands that run the agent."""

import asyncio
import contextlib
import json
import signal
import sys
import time

import click

from ..config import Config, SetupError
from ..terminal import asking, control
from .running import log_to_stderr, reaching

MAX_PIPED = 2**20
_STOPPED = 130


@click.command()
def serve() -> None:
    """Run the Slack bot."""
    config = Config.load()
    log_to_stderr(
        "%(asctime)s %(levelname)s %(message)s", as_json=config.env.get("MOM_LOG") == "json"
    )
    with contextlib.ExitStack() as stack:
        _take_home(config, stack)
        asyncio.run(_serve(config))


def _take_home(config: Config, stack: contextlib.ExitStack) -> None:
    for _ in range(50):  # a short command may have it
        try:
            return stack.enter_context(control.owning(config.home, "serve"))
        except control.Taken as owner:
            if str(owner) == "serve":
                fix = "Stop it, or set MOM_HOME to another folder."
                raise SetupError(f"Another mom is using {config.home}. {fix}") from None
            time.sleep(0.1)
    raise SetupError(
        f"A command such as `mom chat` or `mom sandbox shell` is using {config.home}. End it, "
        "and start it again once mom serves."
    )


async def _serve(config: Config) -> None:
    from .. import app

    serving = asyncio.create_task(app.serve(config))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await serving


@click.command()
def chat() -> None:
    """Talk to the agent in this terminal."""
    from ..terminal.chat import chat as converse

    async def talk(config: Config) -> None:
        async with reaching(config):
            model = await control.call(config.home, "check", {})
            click.echo(
                f"mom, with {model}. Ctrl-C stops a turn, Ctrl-D leaves, `help` lists commands.",
                err=True,
            )
            await converse(config.home, asking.new_thread())

    asyncio.run(talk(Config.load()))


@click.command()
@click.argument("prompt", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print one object: answer, steps and cost.")
def run(prompt: tuple[str, ...], as_json: bool) -> None:
    """Run one turn, with any piped input after the prompt.

    Only the answer goes to standard output. Exits 0 when there is one, 1 when the turn failed,
    and 130 when it was stopped.
    """
    piped = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_PIPED + 1)
    if len(piped) > MAX_PIPED:
        raise click.UsageError("The piped input is over 1 MB. Pipe less of it.")
    typed = " ".join(prompt).encode(errors="replace").decode()
    if not (text := f"{typed}\n\n{piped.decode('utf-8-sig', 'replace')}".strip()):
        raise click.UsageError("Give a prompt, or pipe one in.")
    thread, events = asking.new_thread(), []

    def watch(event: control.Json) -> None:
        if event["type"] in ("call", "reply"):
            events.append(event)
        if event["type"] in ("call", "retry", "remark"):
            click.echo(asking.one_line(event["text"], 200), err=True)

    async def once(config: Config) -> control.Json:
        async with reaching(config):
            await control.call(config.home, "check", {})
            answer = await asking.ask(config.home, thread, text, watch)
            _print(answer, thread, events, as_json)  # before waiting for any skill's check
            return answer

    answer = asyncio.run(once(Config.load()))
    sys.exit(_STOPPED if answer["stopped"] else int(answer["failed"]))


def _print(answer: control.Json, thread: str, events: list[control.Json], as_json: bool) -> None:
    if not as_json:
        click.echo(asking.harmless(answer["text"]), err=answer["failed"] or answer["stopped"])
        return
    replies = [event for event in events if event["type"] == "reply"]
    costs = [reply["cost"] for reply in replies]
    result = {
        "answer": answer["text"],
        "failed": answer["failed"],
        "stopped": answer["stopped"],
        "thread": f"terminal/{thread}",
        "steps": len(events) - len(replies),
        "input_tokens": sum(reply["input"] for reply in replies),
        "output_tokens": sum(reply["output"] for reply in replies),
        "cost": None if None in costs else sum(costs),
    }
    click.echo(json.dumps(result))
