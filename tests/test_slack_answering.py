"""What people see in Slack, whatever goes wrong on the way."""

import asyncio
import json
import random
import re
import resource
import sqlite3
import time

import psutil
import pytest
from driver import OTHER, Gate, bash, until

from mom.slack.pages import Pages
from rig import ALICE, BOB, GENERAL, MENTION, Reply
from rig.slack_state import text_of
from rig.soak import soak

WAIT = "touch began; until [ -e go ]; do sleep 0.01; done"


async def mid_command(mom, command=WAIT, text=""):
    mom.script(Reply(text, bash(command).calls), "the answer")
    asked = await mom.slack.mention("go")
    await until((mom.workspace() / "began").exists)
    return asked


async def let_it_finish(mom, asked):
    (mom.workspace() / "go").touch()
    message = await mom.finished("the answer", asked)
    await until(lambda: mom.slack.space.statuses.get((GENERAL, asked.ts)) != "processing")
    assert mom.slack.bot_messages(asked) == [message] and message.visible.count("the answer") == 1
    return message


async def test_text_and_steps_stream_into_one_message_with_details(mom):
    asked = await mid_command(mom, f"{WAIT}; echo $((6*7)) # <!channel>", "Let me look.")
    await mom.sees("bash: touch began", asked)
    [message] = mom.slack.bot_messages(asked)
    assert message.streaming and "Let me look." in message.visible and not message.pings
    await let_it_finish(mom, asked)
    assert [card["status"] for card in message.cards.values()] == ["complete"]
    await mom.slack.click("Details", BOB, asked)
    details = text_of((await until(lambda: mom.slack.space.modals))[0])
    assert "echo $((6*7))" in details and "\n42" in details and "cost $0.00" in details


@pytest.mark.parametrize(
    ("method", "error", "applied"),
    [
        ("chat.startStream", "channel_type_not_supported", False),
        ("chat.startStream", "internal_error", True),
        ("chat.stopStream", "internal_error", True),
        ("chat.stopStream", "internal_error", False),
        ("chat.stopStream", "ratelimited", False),
        ("chat.stopStream", "message_not_in_streaming_state", True),
    ],
)
async def test_the_answer_appears_once_when_streaming_fails(mom, method, error, applied):
    fault = mom.slack.fail(method, error, applied=applied)
    asked = await mid_command(mom, text="Let me look.")
    await mom.sees("Let me look.", asked)
    await let_it_finish(mom, asked)
    await until(
        lambda: (
            not sqlite3.connect(mom.home / "state.db").execute("SELECT * FROM outbox").fetchall()
        )
    )
    assert fault.hits == 1 and mom.slack.text(asked).count("Let me look.") == 1
    assert mom.slack.text(asked).count("the answer") == 1


async def test_a_stream_that_slack_has_ended_is_carried_on(mom):
    asked = await mid_command(mom)
    await mom.sees("bash:", asked)
    mom.slack.api.stream_life = 0
    await let_it_finish(mom, asked)


@pytest.mark.parametrize("error", ["internal_error", "ratelimited", "odd_new_error"])
async def test_a_post_that_slack_took_and_then_denied_is_not_repeated(mom, error):
    asked = await mom.turn()
    fault = mom.slack.fail("chat.postMessage", error, applied=error != "ratelimited")
    await mom.command("help", asked, "`compact`")
    await until(
        lambda: (
            not sqlite3.connect(mom.home / "state.db").execute("SELECT * FROM outbox").fetchall()
        )
    )
    assert fault.hits == 1 and mom.slack.text(asked).count("`compact`") == 1


async def test_nothing_pings_a_crowd_or_unfurls(mom):
    text = (
        f"a < b && c <!channel> `<!here>` <!subteam^S1|ops> <@{ALICE}> https://x.test `<!DOCTYPE>`"
    )
    for pace in (0, 0.03):
        mom.script(Reply(text, token_delay=pace))
        message = await mom.finished("DOCTYPE", await mom.slack.mention("go"))
        assert message.visible.replace("\u2060", "") == text and "<!DOCTYPE>" in message.visible
        assert message.pings == [f"@{ALICE}"]
    posts = [call.args for call in mom.slack.calls if call.method == "chat.postMessage"]
    assert all(args["unfurl_links"] == args["unfurl_media"] == "false" for args in posts)


@pytest.mark.parametrize(("rows", "pace"), [(700, 0), (700, 0.001), (6000, 0)])
async def test_a_long_answer_arrives_whole(mom, rows, pace):
    lines = [f"row{n:04d}-{'é' * 15}" for n in range(rows)]
    text = "\n".join(["```python", *lines, "```", "The end."])
    mom.script(Reply(text, token_delay=pace))
    asked = await mom.slack.mention("go")
    if rows > 5000:
        [file] = await until(lambda: [f for m in mom.slack.bot_messages(asked) for f in m.files])
        assert mom.slack.space.file_data[file["id"]].decode() == text
    else:
        await mom.finished("The end.", asked)
        assert re.findall(r"row\S+", mom.slack.text(asked)) == lines
    assert all(m.visible.count("```") in (0, 2) for m in mom.slack.bot_messages(asked))
    assert [call.error for call in mom.slack.calls if call.error] == []


@pytest.mark.parametrize("seed", range(25))
def test_pages_only_grow_fit_slack_and_lose_nothing(seed):
    rng, words = random.Random(seed), (f"w{n}." for n in range(10**6))

    def line(most):
        return " ".join(next(words) for _ in range(rng.randint(1, most)))

    kinds = [
        lambda: line(rng.choice([5, 300, 3000])),
        lambda: "\n\n".join(f"## {line(2)}" for _ in range(rng.choice([1, 60]))),
        lambda: (
            "````md\n" + "\n".join(f"```{line(9)}" for _ in range(rng.choice([2, 400]))) + "\n````"
        ),
        lambda: (
            "| A | B |\n|---|---|\n"
            + "\n".join(f"| {line(3)} | x |" for _ in range(rng.choice([2, 500])))
        ),
        lambda: "\u8a9e" * rng.choice([3, 7000]),
        lambda: "<!channel> <!here|here>",
    ]
    text = "\n\n".join(rng.choice(kinds)() for _ in range(12))
    pages, before, at = Pages(), [], 0
    while at < len(text):
        pages.feed(text[at : (at := at + rng.choice([1, 3, 40, 2000]))])
        now = pages.texts()
        assert all(new.startswith(old) for old, new in zip(before, now, strict=False))
        before = now
    assert before == Pages.of(text)
    whole = "\n".join(before)
    assert re.findall(r"w\d+\.", whole) == re.findall(r"w\d+\.", text)
    assert whole.count("\u8a9e") == text.count("\u8a9e") and "<!" not in whole
    for page in before:
        assert len(page.encode()) < 9000 and page.count("## ") < 25
        assert page.count("````") % 2 == 0 and ("| x |" not in page or "|---|---|" in page)


@pytest.mark.parametrize("by_button", [False, True])
async def test_stop_kills_the_command_and_leaves_a_valid_thread(mom, by_button):
    asked = await mid_command(mom, "touch began; setsid sleep 900 & sleep 900")
    await mom.sees("bash:", asked)
    await (
        mom.slack.press_stop(asked) if by_button else mom.slack.reply(asked, "stop", mention=False)
    )
    await mom.finished("Stopped.", asked)
    await until(lambda: mom.slack.space.statuses[GENERAL, asked.ts] == "active")
    assert await mom.shell("pgrep -x sleep || echo none", within=asked) == "none"
    assert len(mom.slack.bot_messages(asked)) == 2


@pytest.mark.parametrize("kill", [True, False])
async def test_a_turn_resumes_and_its_command_is_not_rerun(mom, kill):
    asked = await mid_command(mom, f"echo x >> runs; {WAIT}", "Let me look.")
    await mom.sees("Let me look.", asked)
    if not kill:
        assert await mom.bot.stop() == 0
        assert mom.slack.space.statuses[GENERAL, asked.ts] == "active"
    await mom.restart(kill=kill)
    await let_it_finish(mom, asked)
    assert re.match("Interrupted|Stopped", mom.last.tool_results[0].text)
    assert (mom.workspace() / "runs").read_text() == "x\n"


async def test_a_message_that_keeps_crashing_mom_is_set_aside(mom):
    asked = None
    for _ in range(4):
        mom.script(gate := Gate())
        await (mom.bot.start() if asked else asyncio.sleep(0))
        asked = asked or await mom.slack.mention("poison")
        await gate.wait()
        await mom.bot.kill()
    await mom.bot.start()
    await mom.sees("set it aside", asked)
    await mom.turn(within=asked)


async def test_requests_made_while_down_are_found_and_old_ones_asked_about(launch):
    mom = await launch(start=False)
    before_her_time = await mom.slack.mention("ancient", deliver=False)
    await mom.bot.start()
    earlier = await mom.turn()
    await mom.bot.stop()
    mom.script("caught up")
    missed = [
        await mom.slack.mention("top", OTHER, deliver=False),
        await mom.slack.reply(earlier, "follow-up", mention=False, deliver=False),
        await mom.slack.reply(await mom.slack.say("x", deliver=False), "deep", deliver=False),
        await mom.slack.dm("private", deliver=False),
    ]
    await mom.bot.start()
    for message in missed:
        await mom.finished("caught up", message)
    assert len(mom.model.requests) == 5 and not mom.slack.text(before_her_time)

    await mom.bot.stop()
    stale = mom.slack.space.post(OTHER, ALICE, time.time() - 86400, text=f"{MENTION} stale")
    with sqlite3.connect(mom.home / "state.db") as database:
        database.execute("UPDATE marks SET at = ?", [float(stale.ts) - 0.1])
    before_her_time.deleted = True
    await mom.bot.start()
    await mom.sees("If you still want it", stale)
    assert len(mom.model.requests) == 5
    await mom.turn(text="yes", within=stale)
    assert "stale" in mom.last.user_text


async def test_a_deaf_connection_is_replaced(mom):
    await mom.turn()
    mom.slack.socket.deafen()
    mom.script("heard")
    await mom.sees("heard", await mom.slack.mention("anyone there?", deliver=False))


async def test_a_torn_last_line_loses_nothing_else(mom):
    asked = await mom.turn(text="remember quince")
    await mom.bot.stop()
    path = mom.home / f"threads/{GENERAL}/{asked.ts}.jsonl"
    path.write_bytes(path.read_bytes() + b'{"type":"said","text":"\xe8\xaa')
    await mom.bot.start()
    await mom.turn(text="and plum", within=asked)
    await mom.turn(within=asked)
    assert "quince" in mom.last.text and "plum" in mom.last.text
    assert json.loads(path.read_text(errors="replace").split("\n")[0])["version"] == 1


async def test_a_disk_that_takes_no_more_loses_nothing(mom):
    mom.expects_trouble = True
    mom.script(gate := Gate("kept"), "kept")
    acknowledged = await mom.slack.mention("first")
    await gate.wait()
    process = psutil.Process(mom.bot.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    gate.opened.set()
    refused = await mom.slack.mention("second")
    await until(lambda: mom.slack.envelopes_of(refused)[0].attempts > 1, "Slack's retry")
    assert not mom.slack.envelopes_of(refused)[0].acked_at
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await mom.slack.socket.redeliver()
    for message in (acknowledged, refused):
        await mom.finished("kept", message)
        assert mom.slack.text(message).count("kept") == 1


async def test_fifty_long_turns_are_answered_within_slacks_rate_limits(mom):
    mom.slack.rate_limits = True
    steps = lambda r: sum(turn.role == "tool" for turn in r.messages)  # noqa: E731
    final = Reply("word " * 100 + "finished", token_delay=0.02)
    mom.model.script = lambda r: Reply("Hm.", bash("sleep 1").calls) if steps(r) < 5 else final
    for message in [await mom.slack.mention("go") for _ in range(50)]:
        await mom.finished("finished", message)
    assert [call.method for call in mom.slack.calls if call.error] == []
    assert any(message.streamed for message in mom.slack.bot_messages())


async def test_nothing_is_lost_or_doubled_in_a_short_storm():
    result = await soak(requests=30, seed=1)
    assert result["kills"] and (result["lost"], result["answered_twice"]) == (0, 0)


async def test_trailing_space_in_a_streamed_reply_costs_no_text(mom):
    asked = await mid_command(mom, text="Let me look.\n\n\n ")
    await mom.sees("Let me look.", asked)
    assert (await let_it_finish(mom, asked)).text == "Let me look.\n\nthe answer"


async def test_a_very_long_answer_is_posted_whole_when_files_are_refused(mom):
    mom.slack.fail("files.*", "file_uploads_disabled")
    mom.script("\n".join(f"row{n:04d}{'.' * 40}" for n in range(3000)))
    await mom.finished("row2999", asked := await mom.slack.mention("go"))
    assert mom.slack.text(asked).count("row") == 3000


async def test_a_running_turn_resumes_before_an_older_message_that_came_late(mom):
    older = await mom.slack.dm("older", deliver=False)
    mom.script(gate := Gate())
    newer = await mom.slack.reply(older, "newer", mention=False)
    await gate.wait()
    envelope = await mom.slack.emit(mom.slack.message_event(older))
    await until(lambda: envelope.acked_at)
    mom.script("answered")
    await mom.restart()
    await mom.finished("answered", newer)
    assert "newer" in mom.last.text and "older" in mom.last.text
