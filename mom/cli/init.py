"""Guided set-up. Each answer is checked before it is saved, so it can be stopped and run again."""

import asyncio
import contextlib
import dataclasses
import shlex
import shutil
import sys
from typing import Any

import click
from dotenv import set_key
from msgspec.structs import replace

from ..config import DEFAULT_MODELS, Config
from ..terminal import control
from .doctor import Check, check_model, passes
from .running import say
from .sandbox import build

OPEN_MODEL = "ggml-org/gpt-oss-20b-GGUF"
_OPEN_MODEL_NEEDS = "is a download of 12 GB, and needs about 16 GB of memory"


@click.command()
@click.pass_context
def init(context: click.Context) -> None:
    """Set up the model, Slack and the sandbox."""
    config = Config.load()
    with contextlib.suppress(control.Taken), control.owning(config.home, "command"):
        say(f"Settings are saved in {config.home}/.env. Enter keeps what is there.")
    _choose_model(config)
    with_slack = click.confirm("Connect Slack now? Without it, mom works in this terminal", True)
    greeted = _connect_slack(config) if with_slack else ""
    context.invoke(build)
    if greeted:
        from ..slack import setup

        asyncio.run(setup.say_hello(config, greeted))
        say("mom has said hello in a DM.")
    if context.find_root().invoked_subcommand:  # a bare `mom` goes on to start her
        program = "mom" if shutil.which("mom") else shlex.quote(sys.argv[0])
        say(f"Done. Start her with: {program} {'serve' if with_slack else 'chat'}")


def _choose_model(config: Config) -> None:
    current = config.settings.model
    if current and click.confirm(f"Keep {current}?", True) and passes("model", check_model, config):
        return
    while True:
        choices = click.Choice(["anthropic", "openai", "local"])
        provider = click.prompt(
            "Which model? `local` needs llama.cpp and no key", "anthropic", type=choices
        )
        if provider == "local":
            say(f"{OPEN_MODEL} {_OPEN_MODEL_NEEDS}.")
            answers = {
                "MOM_MODEL": "llama/" + click.prompt("A GGUF file or a hub repository", OPEN_MODEL)
            }
        else:
            variable = f"{provider.upper()}_API_KEY"
            answers = {variable: _hidden(config, variable), "MOM_MODEL": DEFAULT_MODELS[variable]}
        if _saved_if_right(config, answers, "model", check_model):
            return


def _connect_slack(config: Config) -> str:
    """Returns whom to greet."""
    from ..slack import setup

    say(f"Create the app here, and install it:\n\n{setup.creation_link()}\n")
    steps = {
        "SLACK_BOT_TOKEN": ("It is under OAuth & Permissions.", setup.check_bot_token),
        "SLACK_APP_TOKEN": (
            "Make it under Basic Information, with connections:write.",
            setup.check_app_token,
        ),
    }
    for variable, (where, check) in steps.items():
        say(f"{variable}: {where}")
        while not _saved_if_right(config, {variable: _hidden(config, variable)}, variable, check):
            pass
    return _choose_reviewers(config, asyncio.run(setup.members(config)))


def _choose_reviewers(config: Config, members: list[dict[str, Any]]) -> str:
    """Returns the first of them."""

    def called(name: str) -> list[str]:
        names = (
            (u["id"], (u["id"], u["name"], u["profile"].get("display_name", ""))) for u in members
        )
        return [who for who, theirs in names if name.strip(" @").lower() in map(str.lower, theirs)]

    question = "Who reviews skills? `admins`, or names or ids with commas, yours first"
    while True:
        typed = click.prompt(question, ",".join(config.settings.reviewer_ids()) or "admins").strip()
        names = [] if typed == "admins" else [name for name in typed.split(",") if name.strip(" @")]
        if not (unclear := [name for name in names if len(called(name)) != 1]):
            break
        who = "Several people are" if called(unclear[0]) else "Nobody is"
        say(f"{who} called {unclear[0].strip()}. Give the member id from their Slack profile.")
    chosen = [called(name)[0] for name in names]
    _save(config, {"MOM_REVIEWERS": ",".join(chosen)})
    admins = [user["id"] for user in members if user.get("is_admin") or user.get("is_owner")]
    return next(iter(chosen or admins), "")


def _hidden(config: Config, variable: str) -> str:
    kept, typed = config.env.get(variable), sys.stdin.isatty()
    return str(click.prompt(variable, kept, hide_input=typed, show_default=False)).strip()


def _saved_if_right(config: Config, answers: dict[str, str], name: str, check: Check) -> bool:
    settings = replace(config.settings, model=answers.get("MOM_MODEL", config.settings.model))
    trial = dataclasses.replace(config, env={**config.env, **answers}, settings=settings)
    if right := passes(name, check, trial):
        config.env, config.settings = trial.env, trial.settings
        _save(config, answers)
    return right


def _save(config: Config, answers: dict[str, str]) -> None:
    (path := config.home / ".env").touch(0o600)
    for variable, value in answers.items():
        set_key(path, variable, value)
    path.chmod(0o600)
    if hidden := [
        name for name, value in answers.items() if Config.load().env.get(name, "") != value
    ]:
        say(f"Unset {hidden[0]} in your environment, or it will hide what was saved.")
