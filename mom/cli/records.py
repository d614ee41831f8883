"""The commands that read what happened."""

import csv
import json
import os
import re
import sys
import time
from pathlib import Path

import click

from ..agent.transcript import read_records
from ..config import Config
from ..threads.reading import as_text, dollars
from .running import call, say, table

_LINK = re.compile(r"/archives/(\w+)/p(\d+)(\d{6})(?:.*[?&]thread_ts=([\d.]+))?")
_BAR = 20


@click.command()
@click.argument("thread")
def transcript(thread: str) -> None:
    """Show a thread, given its Slack link, CHANNEL/THREAD or its file."""
    if link := _LINK.search(thread):
        channel, root = link[1], link[4] or f"{link[2]}.{link[3]}"
        thread = f"{channel}/{call('thread_of', message=f'{channel}:{root}') or root}"
    path = Config.load().home / "threads" / f"{thread}.jsonl"
    path = Path(thread) if thread.endswith(".jsonl") else path
    if not path.is_file():
        raise click.ClickException(
            f"There is no transcript {path}. Give a Slack link or CHANNEL/THREAD."
        )
    say("\n".join(as_text(read_records(path))).strip())


@click.command()
@click.option(
    "--by",
    type=click.Choice(["day", "channel", "person", "model"]),
    default="day",
    show_default=True,
)
@click.option("--days", type=click.IntRange(1, 10_000), default=30, show_default=True)
@click.option("--csv", "form", flag_value="csv", help="Print CSV.")
@click.option("--json", "form", flag_value="json", help="Print JSON.")
def usage(by: str, days: int, form: str | None) -> None:
    """Show tokens and cost. `unpriced` counts requests to models whose price is unknown."""
    head = (by, "requests", "input", "output", "cost", "unpriced")
    rows = [list(row.values()) for row in call("usage", by=by, days=days)]
    if form == "json":
        click.echo(json.dumps([dict(zip(head, row, strict=True)) for row in rows]))
    elif form == "csv":
        csv.writer(sys.stdout).writerows([head, *rows])
    else:
        most = max((row[4] for row in rows), default=0) or 1
        shown = [
            (
                key,
                *(f"{n:,}" for n in counts),
                dollars(cost, unpriced),
                "█" * round(_BAR * cost / most),
            )
            for key, *counts, cost, unpriced in rows
        ]
        table([*map(str.upper, head[:5]), ""], shown)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, resolve_path=True), required=False)
def backup(file: str | None) -> None:
    """Write a tar file of the home. Unpack it into an empty home to restore it."""
    file = file or os.path.abspath(time.strftime("mom-%Y%m%d-%H%M%S.tar"))
    call("backup", file=file)
    say(f"Wrote {file}. It holds mom's keys.")
