"""`mom sandbox shell`, on a real terminal and from a pipe."""

import asyncio
import contextlib
import os
import signal
import subprocess
import termios

import pytest
from driver import manual, until

from rig import GENERAL


class Window:
    def __init__(self, bot, channel):
        self.ours, self.theirs = os.openpty()
        termios.tcsetwinsize(self.ours, (30, 100))
        self.mode, self.screen = termios.tcgetattr(self.theirs), bytearray()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", bot.executable(), "sandbox", "shell", channel],
            env=bot.environment() | {"TERM": "xterm-unheard-of"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs),
        )

    async def shows(self, text, after=""):
        self.screen.clear()
        os.write(self.ours, after.encode())
        await until(lambda: text.encode() in self.screen, text)

    async def exit_code(self):
        await until(lambda: self.process.poll() is not None, "the shell's end")
        assert termios.tcgetattr(self.theirs) == self.mode
        return self.process.returncode


@contextlib.asynccontextmanager
async def opened(mom, channel):
    window, loop = Window(mom.bot, channel), asyncio.get_running_loop()
    loop.add_reader(window.ours, lambda: window.screen.extend(os.read(window.ours, 2**16)))
    try:
        await window.shows("workspace")
        yield window
        assert b"Traceback" not in window.screen
    finally:
        window.process.kill()
        loop.remove_reader(window.ours)
        os.close(window.ours)
        os.close(window.theirs)


@pytest.mark.parametrize("backend", ["bubblewrap", "host"])
async def test_it_behaves_as_a_terminal(launch, backend):
    mom = await launch(start=False, MOM_SANDBOX=backend)
    async with opened(mom, "terminal") as window:
        await window.shows("é2", after="mkdir sub; cd sub; echo é$((1+1))\r")
        await window.shows("/sub 30 100 256", after="echo $PWD $(stty size) $(tput colors)\r")
        await window.shows("y\r\ny\r\n", after="yes\r")
        await window.shows("workspace", after="\x03")
        await window.shows("code 130", after="echo code $?\r")
        watch = "until [[ $(stty size) != 30* ]]; do sleep 0.1; done; stty size\r"
        termios.tcsetwinsize(window.ours, (40, 90))
        await window.shows("40 90", after=watch)
        os.write(window.ours, b"sleep 600 & exit 3\r")
        assert await window.exit_code() == 3


@pytest.mark.parametrize("ending", ["exit", signal.SIGHUP, signal.SIGKILL])
async def test_a_skill_changed_there_is_recorded_however_it_ends(mom, ending):
    async with opened(mom, "terminal") as window:
        write = f"mkdir /skills/hi; printf -- {manual('hi')!r} >/skills/hi/README.md"
        await window.shows("wrote 2", after=f"{write}; echo wrote $((1+1))\r")
        if ending == "exit":
            os.write(window.ours, b"exit\r")
        else:
            window.process.send_signal(ending)
        await until(lambda: mom.bot.git("branch", "--list", "channel/terminal"), "the commit")
    assert "Usage of hi" in mom.bot.git("show", "channel/terminal:hi/README.md")


async def test_turns_go_on_beside_it_and_a_reset_ends_it(mom):
    await mom.shell("echo quince > f")
    async with opened(mom, GENERAL) as window:
        await window.shows("quince", after="echo pear >> f; cat f\r")
        assert await mom.shell("cat f") == "quince\npear"
        await mom.bot.run("sandbox", "reset", GENERAL)
        assert await window.exit_code() == 1
        await until(lambda: b"Error: the sandbox has stopped" in window.screen)


async def test_piped_lines_run_one_by_one(launch):
    mom = await launch(start=False)
    done = await mom.bot.run("sandbox", "shell", "terminal", stdin="echo a\ncd /\npwd; exit 4\n")
    assert done[:2] == (4, "a\n/workspace\n")
