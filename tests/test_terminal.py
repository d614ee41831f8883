import asyncio
import json
import os
import pty
import signal
import subprocess

import pytest
from driver import Gate, bash, until, write_skill

from rig import Reply


@pytest.mark.parametrize("serving", [False, True])
async def test_run_keeps_standard_output_for_the_answer(launch, serving):
    mom = await launch(start=serving)
    mom.script(bash("echo $MOM_CHANNEL"), "Forty\x1b[2J-two")
    code, output, errors = await mom.bot.run("run", "sum these", stdin="40\n2\n")
    assert (code, output) == (0, "Forty[2J-two\n") and "echo $MOM_CHANNEL" in errors
    assert "sum these\n\n40\n2" in mom.last.text and mom.last.tool_results[0].text == "terminal"


async def test_run_as_json_and_its_transcript_and_usage(launch):
    mom = await launch(start=False)
    mom.script(bash("echo $((6*7))"), Reply("done", input_tokens=1_000_000))
    result = json.loads((await mom.bot.run("run", "--json", "go"))[1])
    assert (result["answer"], result["steps"]) == ("done", 1)
    assert result["cost"] == pytest.approx(2.5, abs=0.01)
    transcript = (await mom.bot.run("transcript", result["thread"]))[1]
    assert "$ bash: echo $((6*7))\n  42" in transcript
    [row] = json.loads((await mom.bot.run("usage", "--by", "model", "--json"))[1])
    assert (row["model"], row["requests"], row["cost"]) == ("openai/gpt-4o", 2, result["cost"])


async def test_run_fails_when_the_turn_does(launch):
    mom = await launch(start=False)
    mom.script(Reply("no such thing", status=400))
    code, output, errors = await mom.bot.run("run", "go")
    assert (code, output) == (1, "") and "no such thing" in errors
    assert (await mom.bot.run("run"))[0] == 2


async def test_a_skill_written_in_the_terminal_is_reviewed_there(launch):
    mom = await launch(start=False)
    mom.script(write_skill("hi", check="test $(hi) = hello"), "done")
    assert "mom skills diff hi" in (await mom.bot.run("run", "go"))[2]
    assert "check passed" in (await mom.bot.run("skills", "pending"))[1]
    assert "+echo hello" in (await mom.bot.run("skills", "diff", "hi"))[1]
    assert (await mom.bot.run("skills", "approve", "hi"))[:2] == (0, "Approved hi.\n")
    assert "Usage of hi" in (await mom.bot.run("skills", "show", "hi"))[1]
    assert "Approved-by" in (await mom.bot.run("skills", "log", "hi"))[1]
    assert (await mom.bot.run("sandbox", "reset", "terminal"))[0] == 0
    assert (await mom.bot.run("sandbox", "shell", "terminal", "hi; exit 3"))[:2] == (3, "hello\n")
    assert (await mom.bot.run("skills", "revert", "hi"))[0] == 0
    assert "Says hello" not in (await mom.bot.run("skills", "list"))[1]
    assert (await mom.bot.run("skills", "approve", "hi"))[0] == 1


async def test_chat_streams_shows_steps_and_stops_on_ctrl_c(launch):
    mom = await launch(start=False)
    ours, theirs = pty.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    env = mom.bot.environment() | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([mom.bot.executable(), "chat"], env=env, **ends)

    async def type_at_prompt(keys):
        await until(lambda: screen.count(b"\x1b[?2004h") > screen.count(b"\x1b[?2004l"), "a prompt")
        screen.clear()
        os.write(ours, keys)
        await until(lambda: b"\x1b[?2004l" in screen, "the line to be taken")
        del screen[: screen.index(b"\x1b[?2004l") + 8]

    try:
        mom.script(bash("echo $((6*7))"), "It is **bold**.")
        await type_at_prompt(b"helo\x7flo there\r")
        await until(
            lambda: b"\x1b[1mbold" in screen and b"bash: echo" in screen and b"42" in screen
        )
        assert "hello there" in mom.last.text
        mom.script(gate := Gate())
        await type_at_prompt(b"wait\r")
        await gate.wait()
        process.send_signal(signal.SIGINT)
        await until(lambda: b"Stopped." in screen)
        await type_at_prompt(b"\x04")
        await until(lambda: process.poll() is not None)
        assert process.returncode == 0
    finally:
        process.kill()
        loop.remove_reader(ours)
