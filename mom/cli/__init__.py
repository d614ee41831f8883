"""The `mom` command: arguments and printing only."""

import click

from ..config import Config
from . import agent, doctor, evals, init, records, sandbox, skills
from .running import Commands


@click.group(
    cls=Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="mom-slack", message="%(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """A Slack bot that writes its own tools.

    On its own, this sets mom up if need be. Then it serves Slack if there are tokens, or else
    opens a chat.
    """
    if not context.invoked_subcommand:
        if not Config.load().settings.model:
            context.invoke(init.init)
        context.invoke(agent.serve if "SLACK_BOT_TOKEN" in Config.load().env else agent.chat)


for _command in (
    agent.serve,
    agent.chat,
    agent.run,
    skills.skills,
    sandbox.sandbox,
    sandbox.secret,
    doctor.doctor,
    evals.eval_,
    init.init,
    records.backup,
    records.transcript,
    records.usage,
):
    main.add_command(_command)
