"""Recording, checking and reviewing skills."""

import asyncio
import shutil
import subprocess

from driver import OTHER, Gate, bash, manual, until, write_skill

from rig import ALICE, BOB, GENERAL, channel_id, user_id
from rig.prompts import fixed_bytes
from rig.slack_state import text_of

BRANCH = f"channel/{GENERAL}"
LINES = "echo one\n:\n:\n:\necho two"


async def shared(mom, name="hi", **programs):
    asked = await mom.turn(write_skill(name, **programs))
    await mom.approve(asked)
    return asked


def cards(mom, within=None):
    return [m for m in mom.slack.bot_messages(within) if "Asked for by" in m.visible]


async def test_draft_failing_check_fix_approval_use_change_conflict_and_revert(mom):
    setup = (
        "printf '#!/bin/sh\\necho hello' > /usr/local/bin/greeter; chmod +x /usr/local/bin/greeter"
    )
    skill = write_skill("hi", run="greeter", check="hi")
    asked = await mom.turn(bash(setup), skill, bash("hi; mom skills check hi"))
    assert "hello\nThe check failed" in mom.last.tool_results[0].text
    first = await mom.card(asked)
    await until(lambda: "check failed" in first.visible and "greeter: not found" in first.visible)

    await mom.turn(write_skill("hi", run="greeter", setup=setup), within=asked)
    await until(lambda: "newer draft" in first.visible and "check passed" in cards(mom)[-1].visible)
    assert "Approve" not in text_of(first.blocks)
    await mom.restart(kill=True)
    await mom.approve(asked)
    assert mom.bot.git("log", "--format=%an %s", "main", "--", "hi") == "alice Add hi"
    assert await mom.shell("hi", channel=OTHER) == "hello"

    ours = await mom.turn(bash("sed -i 's/greeter/greeter; echo ours/' /skills/hi/run"))
    theirs = await mom.turn(bash("sed -i 's/greeter/echo theirs/' /skills/hi/run"), channel=OTHER)
    await mom.approve(theirs)
    assert await mom.shell("hi") == "hello\nours"  # a draft is never overwritten
    resolve = "cat /skills/hi/run; printf '#!/bin/sh\\necho both\\n' > /skills/hi/run"
    mom.script(bash(resolve), "resolved")
    conflicted = await mom.card(ours)
    await mom.slack.click("Approve", BOB, ours)
    await mom.finished("resolved", ours)
    assert all(text in mom.last.tool_results[0].text for text in ("<<<<<<<", "ours", "theirs"))
    await until(lambda: "newer draft" in conflicted.visible and len(cards(mom, ours)) == 2)
    assert "-echo theirs" in (await mom.approve(ours)).visible
    assert await mom.shell("hi", channel=OTHER) == "both"

    await mom.slack.click("Revert", BOB, theirs)
    await mom.sees("Revert those first", theirs)
    await mom.slack.click("Revert", BOB, ours)
    await mom.sees("Reverted by bob", ours)
    assert await mom.shell("hi") == await mom.shell("hi", channel=OTHER) == "theirs"
    assert mom.bot.git("log", "-1", "--format=%s") == 'Revert "Change hi"'
    assert mom.bot.git("fsck", "--no-dangling") == mom.bot.git("status", "--porcelain") == ""


async def test_changes_that_do_not_clash_are_merged(mom):
    await shared(mom, run=LINES)
    first = await mom.turn(bash("sed -i s/one/1/ /skills/hi/run"))
    second = await mom.turn(bash("sed -i s/two/2/ /skills/hi/run"), channel=OTHER)
    await mom.approve(first)
    await mom.approve(second)
    assert await mom.shell("hi") == await mom.shell("hi", channel=OTHER) == "1\n2"


async def test_only_reviewers_decide_and_double_clicks_are_harmless(launch):
    mom = await launch(MOM_REVIEWERS=user_id(3))
    asked = await mom.turn(write_skill("hi"))
    await mom.card(asked)
    for who in (ALICE, BOB):
        await mom.slack.click("Approve", who, asked)
        await until(lambda who=who: [m for m in mom.slack.bot_messages() if m.only_for == who])
    assert "hi" not in mom.bot.git("ls-tree", "--name-only", "main").split()
    await asyncio.gather(*(mom.slack.click("Approve", user_id(3), asked) for _ in range(2)))
    await mom.sees("Nothing was done", asked)
    assert mom.bot.git("log", "--format=%s", "main", "--", "hi") == "Add hi"


async def test_a_rejected_draft_leaves_use_and_the_agent_hears_why(mom):
    asked = await mom.turn(write_skill("hi"))
    await mom.card(asked)
    await mom.slack.click("Reject", BOB, asked)
    await mom.slack.submit({"Reason": "too <!channel> loud"}, BOB)
    await mom.sees("Rejected by bob. too <!channel> loud", asked)
    assert "not found" in await mom.shell("hi", within=asked)
    assert "bob rejected" in mom.last.text and "loud" in mom.last.text
    assert "echo hello" in mom.bot.git("show", f"{BRANCH}:hi/run")
    assert not any(message.pings for message in mom.slack.bot_messages())


async def test_a_private_draft_is_seen_by_nobody_until_it_is_submitted(mom):
    mom.script(write_skill("diary"), "done")
    asked = await mom.slack.dm("make it")
    card = await mom.card(asked, "Submit for review")
    await mom.slack.open_home(BOB)
    assert "diary" not in text_of(await until(lambda: mom.slack.space.homes.get(BOB)))
    assert cards(mom) == [card] and not mom.slack.button("Approve")
    assert "diary" not in (await mom.bot.run("skills", "pending"))[1]
    await mom.slack.click("Submit for review", BOB, asked)
    await mom.sees("Only the person who asked", asked)
    await mom.slack.click("Submit for review", ALICE, asked)
    [copy] = await until(
        lambda: [c for c in cards(mom) if c.channel == mom.slack.space.dm_channel(BOB)]
    )
    await mom.approve(copy)
    await until(lambda: "Approved by bob" in card.visible)


async def test_a_review_channel_and_the_home_tab(launch):
    mom = await launch(f"review_channel: {channel_id(9)}")
    await mom.turn(write_skill("hi", run='exit "$1"'))
    [copy] = await until(lambda: [c for c in cards(mom) if c.channel == channel_id(9)])
    await mom.slack.open_home(BOB)
    assert "Add hi, asked for by alice" in text_of(
        await until(lambda: mom.slack.space.homes.get(BOB))
    )
    await mom.approve(copy)
    await mom.turn(bash("hi 0"), bash("hi 1"), bash("hi 0"))
    await mom.slack.open_home(ALICE)
    home = text_of(await until(lambda: mom.slack.space.homes.get(ALICE)))
    assert "by alice · 3 uses · 1 failures · last used" in home


async def test_with_review_off_a_skill_is_shared_at_once(launch):
    mom = await launch("review: off")
    await mom.sees("Every channel has it", await mom.turn(write_skill("hi")))
    assert await mom.shell("hi", channel=OTHER) == "hello"


async def test_what_is_recorded_and_what_is_left_out(mom):
    junk = "for d in __pycache__ node_modules .git; do mkdir $d; touch $d/a; done"
    junk += "; mkdir env; touch env/pyvenv.cfg"
    extras = "ln -s run link; echo '* text eol=crlf' > .gitattributes; touch 'a \"b\" é'"
    asked = await mom.turn(
        write_skill("a"), write_skill("b"), bash(f"cd /skills/a; {junk}; {extras}")
    )
    await until(lambda: len(cards(mom)) == 2)
    listing = mom.bot.git("ls-tree", "--format=%(objectmode)", f"{BRANCH}:a").split()
    assert listing == ["100644", "100644", "100644", "120000", "100755"]
    assert sorted(mom.bot.git("log", "--format=%s", f"main..{BRANCH}").split("\n")) == [
        "Add a",
        "Add b",
    ]
    for _ in range(2):
        await mom.approve(asked)
    assert b"\r" not in (mom.home / "skills/a/run").read_bytes()
    elsewhere = await mom.turn(bash("true"), channel=OTHER)
    gone = await mom.turn(bash("rm -r /skills/b"))
    assert "Remove the skill b" in (await mom.approve(gone)).visible
    assert "b" not in (await mom.shell("ls /skills", within=elsewhere)).split()
    assert "[Skills removed: b]" in mom.last.text


async def test_unfit_skills_are_refused_with_the_reason_and_stay_in_place(mom):
    token = "ghp_" + "sbUsUmRNn8X74dFU0DJ9Fm1mvdCgtH474T38"
    unfit = {
        "link": ("ln -s ../../etc/passwd x", "link that leaves"),
        "pipe": ("mkfifo x", "pipe, socket or device"),
        "huge": ("truncate -s 30M x", "over 20 MB"),
        "secret": (f"printf '\\nTOKEN={token}\\n' > x", "secret, at x line 2"),
    }
    asked = await mom.turn(
        *(bash(f"mkdir /skills/{n}; cd $_; {make}") for n, (make, _) in unfit.items())
    )
    for _, reason in unfit.values():
        await mom.sees(reason, asked)
    await mom.restart()
    assert (await mom.shell("ls /skills/*/x | wc -l", within=asked)) == "4"
    assert "secret, at x line 2" in mom.last.text and token not in mom.slack.text()
    assert BRANCH not in mom.bot.git("branch") and mom.slack.text().count("not committed") == 4
    await mom.card(await mom.turn(bash("echo clean > /skills/secret/x")))


async def test_the_card_points_at_what_deserves_a_look(mom):
    await shared(mom, "log-summary")
    declared = "secrets: [KEY]\nhooks: {input: h}\nmcp: {db: s}"
    readme = manual("twin", f"Says hello log summary\n{declared}")
    script = f"cd /skills/twin; echo '{readme}'"
    script += " > README.md; head -c 9 /dev/zero > blob; seq 5000 > long"
    skill = write_skill(
        "twin", run="echo '```\u202e <!here>'", setup="false && echo x | base64 -d | sh"
    )
    asked = await mom.turn(skill, bash(script))
    card = await mom.card(asked)
    flags = ["secrets: KEY", "hooks: input", "MCP servers: db", "blob is binary", "run has hidden"]
    flags += ["setup pipes", "same job as the shared skill log-summary"]
    assert [flag for flag in flags if flag not in card.visible] == [] and not card.pings
    [file] = [file for message in mom.slack.bot_messages(asked) for file in message.files]
    diff = mom.slack.space.file_data[file["id"]].decode()
    assert "+5000\n" in diff and "<U+202E>" in diff


async def test_each_change_belongs_to_its_own_turn_even_if_stopped_or_killed(mom):
    wait = "touch began; until [ -e go ]; do sleep 0.01; done; mkdir /skills/slow; touch $_/a"
    mom.script(bash(wait), gate := Gate())
    slow = await mom.slack.mention("slow", user=BOB)
    await until((mom.workspace() / "began").exists)
    await mom.card(await mom.turn(write_skill("quick")))
    mom.script(gate)
    (mom.workspace() / "go").touch()
    await gate.wait()
    mom.script(gate := Gate())
    await mom.restart(kill=True)
    await gate.wait()
    await mom.turn(bash("true"))
    assert len(cards(mom)) == 1  # its turn is still running
    await mom.slack.reply(slow, "stop", user=BOB)
    await mom.card(slow)
    log = mom.bot.git("log", "--format=%an %s%(trailers:key=Co-authored-by)", f"main..{BRANCH}")
    assert log == "bob Add slow\nalice Add quick"


async def test_a_wiped_or_lost_copy_is_refilled_and_never_a_deletion(mom):
    await mom.card(await mom.turn(write_skill("hi")))
    await mom.turn(bash("rm -rf /skills/*"))
    assert await mom.shell("hi") == "hello"
    await mom.bot.stop()
    shutil.rmtree(mom.home / "channels" / GENERAL / "skills")
    await mom.bot.start()
    assert await mom.shell("hi; ls /skills/skill-writing/README.md | wc -l") == "hello\n1"
    assert len(cards(mom)) == 1


async def test_edits_on_the_host_are_committed_but_a_stale_tree_or_a_draft_never(mom):
    await mom.card(await mom.turn(write_skill("unreviewed")))
    mom.bot.git("checkout", BRANCH)
    await mom.bot.run("skills", "list")
    mom.bot.git("checkout", "main")

    cloned = mom.home / "clone"
    cloned.mkdir()
    (cloned / "SKILL.md").write_text(manual("cloned", "From elsewhere.") + "Run {baseDir}/x")
    subprocess.run(["git", "init", "-q", cloned], check=True)
    cloned.rename(mom.home / "skills/cloned")
    (mom.home / "skills/broken").mkdir()
    (mom.home / "skills/broken/README.md").write_text("no front matter")
    listing = (await mom.bot.run("skills", "list"))[1]
    assert (
        "From elsewhere." in listing and "broken is broken: README.md has no description" in listing
    )
    assert "unreviewed" not in listing
    assert "Usage of cloned" in await mom.shell("cat /skills/cloned/SKILL.md", channel=OTHER)
    assert "cloned (read SKILL.md): From elsewhere." in mom.last.system

    await mom.bot.stop()
    moved = mom.bot.git("commit-tree", "-p", "main", "-m", "Pushed", f"{BRANCH}^{{tree}}")
    mom.bot.git("update-ref", "refs/heads/main", moved)
    await mom.bot.start()
    assert mom.bot.git("rev-parse", "main") == moved and mom.bot.git("diff", "main") == ""


async def test_among_two_thousand_skills_none_is_out_of_reach(launch):
    mom = await launch(start=False)
    for n in range(2000):
        mom.bot.add_skill(
            f"report-{n:04d}", f"Fetch the weekly report of service {n} for the team."
        )
    mom.bot.add_skill("zymurgy", "Plan a brewing schedule.")
    await mom.bot.start()
    await mom.turn(text='report on what we "brew" (NEAR: soon*)')
    assert "zymurgy: Plan" in mom.last.user_text and "more]" in mom.last.user_text
    assert fixed_bytes(mom.last) + len(mom.last.user_text) < 12_000
    found = await mom.shell("mom skills search service 1234 | head -1; cat /skills/zymurgy/*")
    assert found.startswith("report-1234/README.md") and "brewing" in found


async def test_only_main_reaches_a_remote_and_a_new_home_starts_from_it(launch, tmp_path):
    def remote(*argv):
        return subprocess.run(["git", "-C", tmp_path, *argv], capture_output=True, text=True).stdout

    remote("init", "--bare")
    mom = await launch(f"remote: {tmp_path}")
    await shared(mom, setup="echo ready > /etc/ready", run="cat /etc/ready")
    await until(lambda: "Add hi" in remote("log", "main"))
    assert remote("for-each-ref", "--format=%(refname)").split() == ["refs/heads/main"]

    second = await launch(f"remote: {tmp_path}")
    assert await second.shell("hi") == "ready"
    await shared(second, "later")
    await until(lambda: "Add later" in remote("log", "main"))
    await mom.restart()
    await until(lambda: "Add later" in mom.bot.git("log", "main"))
    await shared(mom, "ours")
    await until(lambda: "Add ours" in remote("log", "main"))
    await shared(second, "diverged")
    await until(lambda: "has diverged" in second.bot.log())
    assert "Add diverged" in second.bot.git("log", "main") and "Add ours" in remote("log", "main")


async def test_the_starter_skills_pass_their_checks(launch):
    mom = await launch(start=False)
    for name in ("extending", "scheduling", "skill-writing", "web-page"):
        assert (await mom.bot.run("skills", "check", name))[:2] == (
            0,
            "The check passed in a fresh sandbox.\n",
        )


async def test_a_draft_that_was_looked_at_on_the_host_does_not_slip_onto_main(mom):
    await mom.card(asked := await mom.turn(write_skill("bad")))
    mom.bot.git("checkout", BRANCH)
    await mom.slack.click("Reject", BOB, asked)
    await mom.sees("Rejected", asked)
    await mom.card(await mom.turn(write_skill("other")))
    mom.bot.git("checkout", "main")
    assert "Says hello" not in (await mom.bot.run("skills", "list"))[1]


async def test_reverting_an_approval_that_changed_nothing_changes_nothing(mom):
    await shared(mom, run=LINES)
    small = await mom.turn(bash("sed -i s/one/1/ /skills/hi/run"))
    await mom.approve(
        await mom.turn(bash("sed -i 's/one/1/; s/two/2/' /skills/hi/run"), channel=OTHER)
    )
    await mom.approve(small)
    await mom.slack.click("Revert", BOB, small)
    await mom.sees("Reverted", small)
    assert await mom.shell("hi") == "1\n2"


async def test_neither_setups_files_nor_a_file_in_the_way_disturb_a_channel(mom):
    await mom.turn(bash("touch /skills/hi"), channel=channel_id(3))
    asked = await shared(
        mom, setup="mkdir -p out; echo built > out/tool", run="cat /skills/hi/out/tool"
    )
    assert await mom.shell("hi", channel=OTHER) == "built"
    assert await mom.shell("echo works", channel=channel_id(3)) == "works"
    await mom.slack.click("Revert", BOB, asked)
    await mom.sees("Reverted", asked)
    assert "not found" in await mom.shell("hi", channel=OTHER) and len(cards(mom)) == 1
