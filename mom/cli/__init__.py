"""The `mom` command: arguments and printing only."""

import click

from . import agent, doctor, records, sandbox, skills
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

    On its own, this serves Slack if there are Slack tokens, and otherwise opens a chat.
    """
    if not context.invoked_subcommand:
        context.invoke(agent.default_command())


for _command in (
    agent.serve,
    agent.chat,
    agent.run,
    skills.skills,
    sandbox.sandbox,
    sandbox.secret,
    doctor.doctor,
    records.transcript,
    records.usage,
):
    main.add_command(_command)
