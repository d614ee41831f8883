"""What the commands share: reaching the home's owner, errors as one line, and tables."""

import asyncio
import contextlib
import gc
import json
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

import click

from ..agent.transcript import NewerFormat
from ..config import Config, SetupError
from ..sandbox import SandboxError
from ..terminal import control
from ..terminal.asking import harmless


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        log_to_stderr("%(message)s")
        ctx.call_on_close(gc.freeze)  # or leaving would scan all that was imported
        try:
            return super().invoke(ctx)
        except (SetupError, SandboxError, NewerFormat, control.Failure) as error:
            raise click.ClickException(harmless(str(error))) from None


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": record.created,
            "level": record.levelname,
            "message": super().format(record),
        }
        return json.dumps(line | getattr(record, "facts", {}))


def log_to_stderr(layout: str, *, as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else logging.Formatter(layout))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("mom").setLevel(logging.INFO)


@contextlib.asynccontextmanager
async def reaching(config: Config) -> AsyncIterator[None]:
    """Inside this, something listens in the home: a running mom, or else this process."""
    async with contextlib.AsyncExitStack() as stack:
        while not await control.is_listening(config.home):
            try:
                stack.enter_context(control.owning(config.home, "command"))
            except control.Taken:
                await asyncio.sleep(0.1)  # the owner is starting or stopping
            else:
                from ..app import for_one_command

                logging.getLogger("mom.threads").setLevel(logging.WARNING)
                await stack.enter_async_context(for_one_command(config))
        yield


def call(_name: str, /, **arguments: object) -> Any:
    async def once(config: Config) -> Any:
        async with reaching(config):
            return await control.call(config.home, _name, arguments)

    return asyncio.run(once(Config.load()))


def say(text: str) -> None:
    click.echo(harmless(text))


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [head, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
