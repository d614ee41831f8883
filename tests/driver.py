"""Shorthand for the tests that drive a running mom."""

import asyncio
import itertools

from rig import BOB, GENERAL, Reply, ToolCall, channel_id, in_order, wait_for

OTHER = channel_id(2)
PATIENCE = 60


def bash(command, **more):
    return Reply(calls=[ToolCall("bash", {"command": command, **more})])


def call(tool, **arguments):
    return Reply(calls=[ToolCall(tool, arguments)])


def manual(name, description="Says hello."):
    return f"---\nname: {name}\ndescription: {description}\n---\nUsage of {name}.\n"


def write_skill(name, description="Says hello.", **programs):
    """One reply that writes a skill. Programs are shell scripts."""
    files = {"README.md": manual(name, description)}
    files |= {
        file: f"#!/bin/sh\n{body}\n" for file, body in ({"run": "echo hello"} | programs).items()
    }
    paths = {f"/skills/{name}/{file}": text for file, text in files.items()}
    return Reply(calls=[ToolCall("write", {"path": p, "content": t}) for p, t in paths.items()])


async def until(condition, what=""):
    return await wait_for(condition, PATIENCE, what)


class Gate:
    """A reply that the model holds back until the test opens the gate."""

    def __init__(self, reply="late"):
        self.reached, self.opened, self.reply = asyncio.Event(), asyncio.Event(), reply

    def __await__(self):
        self.reached.set()
        yield from self.opened.wait().__await__()
        return self.reply

    async def wait(self):
        await asyncio.wait_for(self.reached.wait(), PATIENCE)


class Driver:
    def __init__(self, rig):
        self.slack, self.model, self.bot = rig.slack, rig.model, rig.bot
        self.home = rig.bot.home
        self.expects_trouble = False
        self._numbers = itertools.count()

    def configure(self, settings):
        self.home.mkdir(exist_ok=True)
        (self.home / "mom.yaml").write_text(settings)

    def script(self, *replies):
        self.model.script = in_order(*replies)

    @property
    def last(self):
        return self.model.requests[-1]

    async def sees(self, text, within=None):
        await self.slack.sees(text, within, PATIENCE)

    async def finished(self, text, within):
        """Wait until `text` is in a message that is no longer streaming."""

        def shown():
            return [
                m for m in self.slack.bot_messages(within) if text in m.visible and not m.streaming
            ]

        return (await until(shown, repr(text)))[-1]

    async def turn(self, *steps, text="please", channel=GENERAL, within=None, **options):
        """Ask, have the model take `steps`, and wait for its answer. Returns the question."""
        answer = f"answer-{next(self._numbers)}."
        self.script(*steps, answer)
        if within:
            asked = await self.slack.reply(within, text, **options)
        else:
            asked = await self.slack.mention(text, channel, **options)
        await self.finished(answer, asked)
        return asked

    async def shell(self, command, **options):
        """What a command prints in a channel's sandbox."""
        await self.turn(bash(command), **options)
        return self.last.tool_results[0].text

    async def command(self, word, within, expected, **options):
        await self.slack.reply(within, word, **options)
        return (await self.finished(expected, within)).visible

    async def card(self, within, button="Approve"):
        return (await until(lambda: self.slack.button(button, within=within), button))[0]

    async def approve(self, within):
        card = await self.card(within)
        await self.slack.click("Approve", BOB, within)
        await until(lambda: "Approved by bob" in card.visible, "the approval")
        return card

    async def restart(self, *, kill=False):
        await (self.bot.kill() if kill else self.bot.stop())
        await self.bot.start()

    def workspace(self, channel=GENERAL):
        return self.home / "channels" / channel / "workspace"

    def check_the_end(self):
        assert not self.slack.unknown_methods
        assert [request.rejected for request in self.model.rejected] == []
        if self.bot.log_path.exists() and not self.expects_trouble:
            assert "Traceback" not in self.bot.log(), self.bot.log()
