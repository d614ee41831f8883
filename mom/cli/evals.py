import asyncio
import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..config import Config
from ..terminal.asking import harmless
from .running import say, table

if TYPE_CHECKING:
    from ..evals.index import Run


@click.command()
@click.argument("a")
@click.argument("b")
def compare(a: str, b: str) -> None:
    """Show how B differs from A. Each is a results folder, or FOLDER:MODEL if it has several."""
    from ..evals.scores import Comparison

    sides = _runs_in(a), _runs_in(b)
    for letter, given, runs in zip("AB", (a, b), sides, strict=True):
        say(f"{letter} is {runs[0].model_name}, in {given}")
    comparison = Comparison(*sides)
    table(("CASE", "A", "B", ""), comparison.rows)
    say("\n".join(["", *comparison.lines()]))


def _runs_in(given: str) -> list["Run"]:
    from ..evals import index

    folder, _, model = (given, "", "") if Path(given).is_dir() else given.partition(":")
    runs = [run for run in index.read(Path(folder)) if not run.scripted]
    if not (models := sorted({run.model_name for run in runs})):
        raise click.ClickException(f"{folder} has no runs of a model. Give an --out of `mom eval`.")
    if model not in models and (model or len(models) > 1):
        raise click.ClickException(f"Give one of: {', '.join(f'{folder}:{m}' for m in models)}")
    return [run for run in runs if model in ("", run.model_name)]


class _OrCompare(click.Command):
    """A group would take SUITE for the name of a subcommand."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any
    ) -> click.Context:
        if args[:1] == ["compare"]:
            return compare.make_context(f"{info_name} compare", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("eval", cls=_OrCompare, context_settings={"show_default": True})
@click.argument("suite", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--model", "models", multiple=True, help="May be repeated. Default: the one set.")
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, help="Runs of each case.")
@click.option("--case", "wanted", metavar="GLOB", multiple=True, help="Only these cases.")
@click.option("--jobs", type=click.IntRange(1, 256), default=4, help="Runs at once.")
@click.option("--timeout", type=click.IntRange(1), default=900, help="Seconds for one turn.")
@click.option("--check", is_flag=True, help="Test the cases themselves, with no model.")
def eval_(
    suite: Path | None,
    out: Path,
    models: tuple[str, ...],
    repeat: int,
    wanted: tuple[str, ...],
    jobs: int,
    timeout: int,
    check: bool,
) -> None:
    """Measure how well the agent does its job.

    SUITE is a case or a folder of them; the default is built in. The same command again carries on
    after an interruption. Exits 1 if a run errored, or if --check finds a faulty case.

    `mom eval compare A B` shows how two results differ.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from .. import app
    from ..evals import cases, scores, scripts
    from ..evals.runner import Runner
    from ..sandboxes import backend_for
    from ..threads.settings import check_tools

    if check and models:
        raise click.UsageError("--check uses no model. Leave out one or the other.")
    config, chosen = Config.load(), cases.load(suite or cases.BUILT_IN, wanted)
    check_tools(config.settings)
    names = [scripts.REFERENCE, scripts.CLAIM] if check else models or [config.settings.model]
    runner = Runner(config, backend_for(config), app.for_one_run, out, jobs, timeout)
    logging.getLogger("mom.threads").setLevel(logging.WARNING)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Running", total=None)

    def report(run: "Run | None", ended: int, total: int) -> None:
        progress.update(bar, completed=ended, total=total)
        if run and (not run.scripted or scores.is_unsound(run)):
            console.out(harmless(scores.verdict(run)), highlight=False)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with progress:
            runs = asyncio.run(runner.run(chosen, list(dict.fromkeys(names)), repeat, report))
    except KeyboardInterrupt:
        click.echo("Stopped. The same command carries on from here.", err=True)
        sys.exit(130)
    say("\n".join(scores.summary(runs)))
    sys.exit(any(run.passed is None or scores.is_unsound(run) for run in runs))
