import hmac
import itertools
import json
import re
import sqlite3
import time
from datetime import datetime

import aiohttp
import pytest
from driver import OTHER, Gate, bash, until

from mom.schedules import timing
from mom.threads.messages import ActionError
from rig import ALICE, BOB, GENERAL, Reply
from rig.slack_state import text_of

YEARLY = "mom schedule add --cron '0 0 1 1 *'"


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "zone", "start", "expected"),
    [
        ("30 2 * * *", "America/New_York", "2027-03-13", "03-13 07:30, 03-14 07:00, 03-15 06:30"),
        ("30 1 * * *", "America/New_York", "2027-11-06", "11-06 05:30, 11-07 05:30, 11-08 06:30"),
        ("30 2 * * *", "Europe/Berlin", "2027-03-27", "03-27 01:30, 03-28 01:00, 03-29 00:30"),
        ("30 2 * * *", "Europe/Berlin", "2027-10-30", "10-30 00:30, 10-31 00:30, 11-01 01:30"),
        ("0 0 * * 7", "UTC", "2027-01-01", "01-03 00:00, 01-10 00:00, 01-17 00:00"),
        ("0 0 5 * 1", "UTC", "2027-01-01", "01-04 00:00, 01-05 00:00, 01-11 00:00"),
    ],
)
def test_cron_neither_skips_nor_doubles_when_clocks_change(cron, zone, start, expected):
    moments = [at(f"2027-{moment}Z") for moment in expected.split(", ")]
    assert list(itertools.islice(timing.firings(cron, zone, at(f"{start} 00:00Z")), 3)) == moments
    for now in range(
        int(moments[1]), int(moments[1]) + 7200, 600
    ):  # asked anew, as after a restart
        assert next(timing.firings(cron, zone, now)) == moments[2]


def test_times_and_delays():
    now = at("2027-03-27 12:00+01:00")
    assert timing.at_time("9:00", "Europe/Berlin", now) == at("2027-03-28 09:00+02:00")
    assert timing.at_time("2027-04-01T10:00Z", "Europe/Berlin", now) == at("2027-04-01 10:00Z")
    assert timing.after_delay("1h30m", now) == now + 5400
    with pytest.raises(ActionError, match="ten years"):
        timing.after_delay("99999w", now)
    for bad in ("2020-01-01 10:00", "25:00", "tomorrow", "2030-01-01"):
        with pytest.raises(ActionError, match="14:30"):
            timing.at_time(bad, "UTC", now)
    for bad in ("* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *"):
        with pytest.raises(ActionError, match="30 8"):
            timing.standard_cron(bad, now)


def tops(mom, channel=GENERAL):
    return [m for m in mom.slack.bot_messages() if m.channel == channel and not m.thread_ts]


def stored(mom):
    rows = sqlite3.connect(mom.home / "state.db").execute("SELECT job FROM jobs")
    return [json.loads(row[0]) for row in rows]


async def fire_after_downtime(mom, *, finish=True, days=itertools.count(3)):  # noqa: B008
    """Stop mom, make every schedule overdue, and start her."""
    await mom.bot.stop()
    due = time.time() - 86400 * next(days)
    with sqlite3.connect(mom.home / "state.db") as database:
        for job in stored(mom):
            row = json.dumps(job | {"due": due}).encode(), job["id"]
            database.execute("UPDATE jobs SET job = ? WHERE id = ?", row)
    await mom.bot.start()
    if finish:
        await until(
            lambda: all(job["due"] > time.time() or job.get("paused") for job in stored(mom))
        )
        waiting = "SELECT id FROM inbox WHERE message NOT NULL UNION SELECT id FROM outbox"
        await until(lambda: not sqlite3.connect(mom.home / "state.db").execute(waiting).fetchall())


async def test_a_reminder_mentions_its_asker_in_a_new_thread_that_goes_on(mom):
    mom.slack.space.add_user(ALICE, "alice", tz="America/Vancouver")

    def script(request):
        due = "is due now" in request.text
        if not request.tool_results:
            return bash("mom schedule add --in 1s stretch")
        return "Time to stretch!" if due else "Will do."

    mom.model.script = script
    await mom.slack.mention("remind me")
    [post] = await until(lambda: tops(mom))
    assert "America/Vancouver" in mom.model.requests[1].tool_results[0].text
    assert "Time to stretch!" in post.visible and post.pings == [f"@{ALICE}"]
    assert "cannot multiply" in mom.last.tool_results[0].text and "late" not in mom.last.user_text
    await until(lambda: not stored(mom))
    await mom.turn(text="why?", within=post, mention=False)
    assert "Time to stretch!" in mom.last.text


async def test_a_missed_job_fires_once_marked_late_even_through_a_kill(mom):
    await mom.turn(bash(f"{YEARLY} report"))
    mom.script(gate := Gate(), "the report")
    await fire_after_downtime(mom, finish=False)
    await gate.wait()
    due = int(re.search(r"-(\d+)\.jsonl", str(next(mom.home.glob("threads/*/schedule-*"))))[1])
    await mom.bot.kill()
    with sqlite3.connect(mom.home / "state.db") as database:  # as if it died before moving on
        database.execute(
            "UPDATE jobs SET job = ?", [json.dumps(stored(mom)[0] | {"due": due}).encode()]
        )
    await mom.bot.start()
    await until(lambda: tops(mom) and stored(mom)[0]["due"] > time.time())
    assert "It is late" in mom.last.text
    await mom.turn()
    assert [(post.visible, post.pings) for post in tops(mom)] == [("the report", [])]


async def test_a_watcher_costs_nothing_until_it_prints_and_reports_failure_once(mom):
    await mom.turn(bash(f"touch news; {YEARLY} --if 'grep . news' tell us"))
    count = len(mom.model.requests)
    await fire_after_downtime(mom)
    (mom.workspace() / "news").rename(mom.workspace() / "away")
    await fire_after_downtime(mom)
    await fire_after_downtime(mom)
    assert len(mom.model.requests) == count
    [notice] = tops(mom)
    assert "failed" in notice.visible and "No such file" in notice.visible
    (mom.workspace() / "news").write_text("quince is ripe")
    mom.script(Reply("Let me look.", bash("true").calls), "[SILENT]")
    await fire_after_downtime(mom)
    assert "> quince is ripe" in mom.last.text
    assert len(tops(mom)) == 2 and "works again" in tops(mom)[1].visible


async def test_a_failing_job_says_so_once_and_pauses_when_its_asker_leaves(mom):
    await mom.turn(bash(f"{YEARLY} report"))
    mom.script(Reply("broken", status=400))
    await fire_after_downtime(mom)
    await fire_after_downtime(mom)
    mom.script("fine")
    await fire_after_downtime(mom)
    mom.slack.space.members[GENERAL].remove(ALICE)
    await fire_after_downtime(mom)
    failed, recovered, paused = [
        post.visible for post in await until(lambda: tops(mom)[2:] and tops(mom))
    ]
    assert (
        "broken" in failed
        and "It was for: report" in failed
        and recovered.endswith("works again.\n\nfine")
        and "alice has left" in paused
    )


async def test_lists_show_only_ones_own_channels_and_can_cancel(mom):
    asked = await mom.turn(bash(f"{YEARLY} public-job"))
    added = await mom.shell(f"{YEARLY} --tz asia/tokyo hidden-job", channel=OTHER)
    assert added.count("1 January") == 3 and "00:00 Asia/Tokyo" in added
    assert "no schedule" in await mom.shell(f"mom schedule rm {stored(mom)[1]['id']}")
    assert "Europe/Berlin" in await mom.shell(f"{YEARLY} --tz Mars x")
    mom.slack.space.members[OTHER].remove(BOB)
    await mom.slack.open_home(BOB)
    home = text_of(await until(lambda: mom.slack.space.homes.get(BOB)))
    assert "public-job" in home and "hidden-job" not in home
    assert "hidden-job" not in await mom.command("schedules", asked, "public-job")
    await mom.slack.click("Cancel", BOB, asked)
    await mom.sees("bob cancelled", asked)
    assert [job["text"] for job in stored(mom)] == ["hidden-job"]


async def test_a_program_wakes_the_thread_that_started_it(mom):
    await mom.turn(bash("tmux new -d sleep 900"))  # another thread's server is running
    wait = "until [ -e go ]; do sleep 0.01; done; mom wake build finished"
    asked = await mom.turn(bash(f"tmux new -d '{wait}'"))
    mom.script("it is built")
    (mom.workspace() / "go").touch()
    await mom.finished("it is built", asked)
    assert "> build finished" in mom.last.user_text


async def test_webhooks(launch, unused_tcp_port):
    mom = await launch(MOM_HTTP=f"127.0.0.1:{unused_tcp_port}")
    url = re.search(r"http\S+\w", await mom.shell("mom webhook add ci triage it"))[0]
    [whisper] = [m for m in mom.slack.bot_messages() if m.only_for == ALICE]
    secret = re.search(r"secret (\S+)", whisper.visible)[1]
    assert secret not in mom.last.text and secret not in json.dumps(stored(mom))
    bearer = {"Authorization": f"Bearer {secret}"}
    signed = {
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), b"two", "sha256").hexdigest()
    }

    async def post(body, headers):
        async with aiohttp.request("POST", url, data=body, headers=headers) as response:
            return response.status

    mom.script("triaged")
    assert [await post(b"x", {}), await post(b"x", signed), await post(b"x" * 2**21, bearer)] == [
        401,
        401,
        413,
    ]
    once = bearer | {"X-GitHub-Delivery": "1"}
    assert [await post(b"one", once), await post(b"one", once), await post(b"two", signed)] == [
        202
    ] * 3
    await mom.restart(kill=True)
    await until(lambda: tops(mom))
    assert re.findall(r"not an order:\n> (\w+)", mom.last.text) == ["one", "two"]
    assert "triage it" in mom.last.text and len(tops(mom)) == 1
    assert [await post(b"one", once) for _ in range(51)] == [202] * 50 + [429]
    async with aiohttp.request("GET", f"http://127.0.0.1:{unused_tcp_port}/healthz") as response:
        assert response.status == 200
