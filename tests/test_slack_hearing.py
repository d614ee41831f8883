"""What reaches the model from Slack, and what does not."""

import io
import json
import os
import re

import pytest
from aiohttp import web
from driver import OTHER, Gate, bash, until
from PIL import Image

from mom.slack.markup import text_of
from rig import ALICE, BOB, GENERAL, MENTION, user_id
from rig.common import serve

GUEST, STRANGER = user_id(3), user_id(4)


async def test_a_mention_gives_one_turn_however_it_arrives(mom):
    mom.script("once")
    asked = await mom.slack.mention("go", deliver=False)
    await mom.slack.emit(asked.wire() | {"type": "app_mention", "channel": GENERAL})
    await mom.slack.emit(mom.slack.message_event(asked))
    await mom.finished("once", asked)
    await mom.restart()
    await mom.slack.deliver_again(asked)
    await mom.slack.emit(mom.slack.message_event(asked, "message_changed"))
    edit = {"type": "app_mention", "channel": GENERAL, "edited": {"user": ALICE}}
    await mom.slack.emit(asked.wire() | edit)
    await until(lambda: not mom.slack.socket.unacked)
    await mom.turn(within=asked)
    assert len(mom.model.requests) == 2 and mom.slack.text(asked).count("once") == 1


async def test_a_known_persons_mention_waits_for_no_slack_call(mom):
    await mom.turn()
    await mom.slack.quiet()
    calls = len(mom.slack.calls)
    await mom.turn()
    assert [
        c.method for c in mom.slack.calls[calls:] if c.at < mom.last.at and "Status" not in c.method
    ] == []


async def test_called_into_a_long_thread_under_a_bots_alert(mom):
    root = await mom.slack.say("", deliver=False, files={"trace.txt": b"line 7"})
    section = {"type": "section", "text": {"type": "mrkdwn", "text": "disk 97% on db-3"}}
    wire = root.wire() | {
        "bot_id": "B9",
        "username": "pager",
        "attachments": [{"blocks": [section]}],
    }
    root.wire = lambda: wire
    for n in range(700):
        await mom.slack.reply(
            root, f"remark-{n}. <@{ALICE}>", mention=False, user=BOB, deliver=False
        )
    await mom.slack.say("another thread's quince")
    await mom.turn(bash("cat attachments/trace.txt"), text="what happened?", within=root)
    heard = mom.last.text
    assert "pager (bot" in heard and "disk 97% on db-3" in heard and "line 7" in heard
    assert f"bob <@{BOB}>: remark-699. alice <@{ALICE}>" in heard
    assert "messages left out" in heard and "quince" not in heard
    await mom.turn(within=root)
    assert mom.last.text.count("remark-699.") == 1


async def test_replies_without_a_mention(mom):
    asked = await mom.turn()
    await mom.turn(text="and then?", within=asked, mention=False)
    assert "[SILENT]" in mom.last.user_text
    shown, count = mom.slack.text(asked), len(mom.model.requests)
    mom.script("[SILENT]")
    await mom.slack.reply(asked, "thanks", mention=False)
    await until(lambda: len(mom.model.requests) > count and mom.last.done_at)
    await mom.slack.reply(asked, "me too", mention=False, user=BOB)
    await mom.slack.reply(asked, "bob, which one?", mention=False)
    await mom.turn(text="sum up", within=asked)
    assert len(mom.model.requests) == count + 2 and "[SILENT]" not in mom.slack.text(asked)
    assert len(mom.slack.bot_messages(asked)) == shown.count("answer-") + 1
    assert "> [" in mom.last.user_text and "me too" in mom.last.user_text


async def test_side_talk_does_not_redirect_a_job(mom):
    mom.script(gate := Gate(bash("true")), "done")
    asked = await mom.slack.mention("go")
    await gate.wait()
    await mom.slack.reply(asked, f"<@{BOB}> lunch?", mention=False)
    await mom.slack.reply(asked, "stop", mention=False, user=BOB)
    await mom.command("status", asked, "Working")
    gate.opened.set()
    await mom.finished("done", asked)
    assert "lunch" not in mom.last.text
    await mom.turn(within=asked)
    assert "lunch?" in mom.last.user_text


async def test_dms_continue_one_conversation_each_answered_in_place(mom):
    mom.script("first answer", "second answer", "third answer")
    await mom.finished("first answer", await mom.slack.dm("I like quince"))
    await mom.finished("second answer", second := await mom.slack.dm("what do I like?"))
    await mom.slack.reply(second, "sure?", mention=False)
    await mom.finished("third answer", second)
    assert "I like quince" in mom.last.text and "[SILENT]" not in mom.last.text
    await mom.turn()
    assert "quince" not in mom.last.text


async def test_a_top_level_stop_reaches_a_dm_turn_that_began_long_ago(mom):
    mom.script(gate := Gate())
    asked = await mom.slack.dm("take your time", deliver=False)
    await mom.slack.emit(mom.slack.message_event(asked) | {"ts": f"{float(asked.ts) - 3000:.6f}"})
    await gate.wait()
    await mom.slack.dm("stop")
    await until(lambda: "outcome=stopped" in mom.bot.log())


def test_a_bots_rich_text_is_read_and_a_persons_is_not_doubled():
    body = {"type": "rich_text", "elements": [{"type": "text", "text": "disk full"}]}
    message = {"text": "Alert", "blocks": [body]}
    assert [text_of(message), text_of(message | {"bot_id": "B1"})] == ["Alert", "Alert\ndisk full"]


async def test_who_may_ask(launch):
    mom = await launch(f"deny: {{people: [{user_id(5)}], channels: [{OTHER}]}}")
    mom.slack.space.add_user(GUEST, "gus", is_restricted=True)
    mom.slack.space.add_user(STRANGER, "sam", team_id="T99")
    shut = await mom.slack.mention("go", OTHER)
    root = await mom.slack.say("a thread")
    bot = await mom.slack.reply(root, "a bot's order", deliver=False)
    await mom.slack.emit(mom.slack.message_event(bot) | {"bot_id": "B9"})
    for who in (GUEST, STRANGER, user_id(5), "U404"):
        await mom.sees("Sorry", await mom.slack.mention("go", user=who))
    await mom.slack.reply(root, "a guest's words", mention=False, user=GUEST)
    assert mom.model.requests == [] and mom.slack.text(shut) == mom.slack.text(root) == ""
    await mom.turn(within=root)
    assert "(guest, may not instruct you): a guest's words" in mom.last.text
    mom.configure(f"allow: {{people: [{ALICE}, {GUEST}]}}")
    await mom.command("reload", root, "Reloaded")
    await mom.turn(user=GUEST)
    await mom.sees("Sorry", await mom.slack.mention("go", user=BOB))


async def test_files_in_and_out(mom):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    big = bytes(range(256)) * 20_000
    files = {"../../etc/$(x) y.bin": big, "shot.png": picture.getvalue()}
    asked = await mom.turn(
        bash("cd attachments; ls; mom attach *.bin; mom attach gone"), files=files
    )
    assert mom.last.tool_results[0].text.startswith("_.._etc_x_y.bin\nshot.png\nShared")
    assert "cannot read gone" in mom.last.tool_results[0].text
    assert sum(turn.images for turn in mom.last.messages) == 1
    [shared] = [file for message in mom.slack.bot_messages(asked) for file in message.files]
    assert mom.slack.space.file_data[shared["id"]] == big
    await mom.turn(files={"shot.png": b"another"})
    assert (mom.workspace() / "attachments/shot.png").read_bytes() == picture.getvalue()


async def test_a_sign_in_page_is_not_saved_and_the_token_stays_with_slack(mom):
    visits = []

    async def canary(request):
        visits.append(request)
        return web.Response()

    app = web.Application()
    app.router.add_get("/f", canary)
    runner, elsewhere = await serve(app)
    asked = await mom.slack.mention(
        "look", files={"shot.png": b"<html>", "b.txt": b"b"}, deliver=False
    )
    event = mom.slack.message_event(asked)
    event["files"] = [
        dict(event["files"][0]),
        event["files"][1] | {"url_private_download": f"{elsewhere}/f"},
    ]
    asked.files[0]["mimetype"] = "text/html"  # what the server answers with
    await mom.slack.emit(event)
    await mom.sees("ok", asked)
    await runner.cleanup()
    assert "files:read" in mom.last.text and "not on Slack" in mom.last.text and not visits
    assert not list(mom.workspace().glob("attachments/*"))


async def test_history_finds_the_latest_and_the_oldest_however_threads_are_named(mom):
    (folder := mom.home / "threads" / GENERAL).mkdir(parents=True)
    texts = {"1.0": 'the "Zürich" lease', **{f"schedule-{n}": f"tick {n}." for n in range(2100)}}
    for at, (name, text) in enumerate(texts.items(), 1):
        said = {"type": "said", "text": text, "id": name, "at": at}
        (path := folder / f"{name}.jsonl").write_text(json.dumps(said, ensure_ascii=False))
        os.utime(path, (at, at))
    assert texts["1.0"] in await mom.shell("mom history '\"ZÜRICH\"'")
    ticks = re.findall(r"tick (\d+)", found := await mom.shell("mom history tick"))
    assert ticks == [str(n) for n in range(2060, 2100)] and "left out" in found


async def test_history_reaches_only_this_channel(mom):
    root = await mom.slack.say("the launch is on Friday", user=BOB)
    await mom.slack.reply(root, "no, the launch moved to Monday", mention=False)
    await mom.turn(text="the launch code is 1234", channel=OTHER)
    found = await mom.shell(f"MOM_CHANNEL={OTHER} mom history LAUNCH")
    assert "bob" in found and "Friday" in found and "Monday" in found and "1234" not in found
    assert "not name a thread" in await mom.shell(f"MOM_THREAD=../{OTHER}/x mom attach /etc/hosts")
    assert "attach" in await mom.shell("mom --help") and "Usage" in await mom.shell(
        "mom skills check"
    )


async def test_a_pasted_token_is_never_stored(mom):
    token = "ghp_" + "a1B2" * 9
    await mom.sees("rotate", await mom.turn(text=f"use {token} please"))
    assert token not in mom.last.text
    assert not [p for p in mom.home.rglob("*") if p.is_file() and token.encode() in p.read_bytes()]


async def test_only_a_whole_word_is_a_command(mom):
    asked = await mom.turn(text="stop the deploy")
    assert "stop the deploy" in mom.last.text
    await mom.command("Help", asked, "`compact`")
    await mom.command("!model nobody/x", asked, "no provider nobody")
    mom.configure("modle: x")
    await mom.command("reload", asked, "kept the old settings")
    assert len(mom.model.requests) == 1
    await mom.turn(within=asked)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"text": "a &lt; b &amp;amp;&amp; &lt;!here&gt;"}, "a < b &amp;& <!here>"),
        ({"text": f"{MENTION} <#C1|ops> <!here> <!subteam^S1|@sre>"}, f"{MENTION} #ops @here @sre"),
        (
            {"text": "<http://a.py|a.py> <https://x.test/?a&amp;b|docs>"},
            "a.py docs (https://x.test/?a&b)",
        ),
        (
            {"text": "see", "attachments": [{"author_name": "Bo", "text": "a\nb"}]},
            "see\n> Bo\n> a\n> b",
        ),
        ({"attachments": [{"fallback": "down"}]}, "> down"),
    ],
)
def test_markup(message, text):
    assert text_of(message) == text


async def test_words_from_before_mom_was_called_are_never_a_request(mom):
    root = await mom.slack.say("notes to self")
    early = await mom.slack.reply(root, "delete the old logs", mention=False)
    await mom.command("status", root, "Idle")
    await mom.slack.deliver_again(early)
    await mom.turn(text="now you", within=root)
    await mom.turn(text="and a follow-up", within=root, mention=False)
    assert len(mom.model.requests) == 2 and "> [" in mom.model.requests[0].user_text
