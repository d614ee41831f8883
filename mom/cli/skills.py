import sys
from pathlib import Path

import click

from .running import call, say, table


@click.group()
def skills() -> None:
    """The library and its review. DRAFT is a skill's name, or a number from `pending`."""


@skills.command("list")
def list_() -> None:
    """List the shared skills."""
    library = call("skills_list")
    rows = [(*row[:-1], row[-1][:100]) for row in library["skills"]]
    table(("NAME", "AUTHOR", "USES", "FAILURES", "DESCRIPTION"), rows)
    for name, why in library["broken"].items():
        say(f"{name} is broken: {why}.")


@skills.command()
@click.argument("name")
def show(name: str) -> None:
    """Print a shared skill's README and its files' names."""
    say(call("skills_show", name=name))


@skills.command()
@click.argument("name", required=False)
@click.option(
    "-n", "count", type=click.IntRange(min=1), default=50, show_default=True, help="How many."
)
def log(name: str | None, count: int) -> None:
    """Show the latest commits on main, or those of one skill."""
    say(call("skills_log", name=name, count=count))


@skills.command()
def pending() -> None:
    """List the drafts that wait for review."""
    if rows := call("skills_pending"):
        table(("DRAFT", "CHANGE", "ASKED BY", "CHANNEL", "CHECK"), rows)
    else:
        say("Nothing waits for review.")


@skills.command()
@click.argument("draft")
def diff(draft: str) -> None:
    """Show a draft's diff, its check, and what deserves a look."""
    say(call("skills_diff", which=draft))


@skills.command()
@click.argument("draft")
def approve(draft: str) -> None:
    """Put a draft on main, for every channel."""
    say(call("skills_approve", which=draft))


@skills.command()
@click.argument("draft")
@click.option("--reason", default="", help="The agent hears it.")
def reject(draft: str, reason: str) -> None:
    """Take a draft out of use. Its commit stays on the channel's branch."""
    say(call("skills_reject", which=draft, reason=reason))


@skills.command()
@click.argument("name")
def revert(name: str) -> None:
    """Undo a skill's last approved change, with a new commit."""
    say(call("skills_revert", name=name))


@skills.command()
@click.argument("name")
def check(name: str) -> None:
    """Run the setup and check of a shared skill or a draft in a fresh sandbox."""
    passed, text = call("skills_check", name=name)
    say(text)
    sys.exit(not passed)


@skills.command("import")
@click.argument("source")
@click.option("--replace", is_flag=True, help="Also import skills whose names are taken.")
def import_(source: str, replace: bool) -> None:
    """Put the skills of a git URL or a folder on main. Runs none of their code."""
    folder = Path(source).expanduser()
    lines = call(
        "skills_import",
        source=str(folder.absolute()) if folder.exists() else source,
        replace=replace,
    )
    say("\n".join(lines))
    sys.exit(not any(line.startswith("Imported") for line in lines))


@skills.command()
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True))
@click.argument("names", nargs=-1)
def export(folder: str, names: tuple[str, ...]) -> None:
    """Write all skills, or those named, in the Agent Skills format."""
    say(f"Skills written to {folder}: {call('skills_export', folder=folder, names=names)}")
