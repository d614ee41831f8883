"""The main job, end to end."""

import pytest
from driver import OTHER, bash, call, until, write_skill

from rig import ALICE, API_KEY, BOB, GENERAL
from rig.prompts import fixed_bytes

ABOUT = "Count the lines of a JSON log by level."
LOG = r"""printf '{"level":"info"}\n{"level":"error"}\n{"level":"error"}\n' > /tmp/app.log"""
SKILL = write_skill(
    "log-summary",
    ABOUT,
    run="""jq -rs 'group_by(.level)[] | "\\(.[0].level) \\(length)"' "$1" """,
    setup="command -v jq || { apt-get update -qq; apt-get install -qq jq; }",
    check=f"{LOG}; log-summary /tmp/app.log | grep -x 'error 2'",
)


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "openai/gpt-4o", "gateway/gpt-5"])
async def test_a_skill_goes_from_one_channel_through_review_to_another(launch, model):
    mom = await launch(start=False, MOM_MODEL=model, GATEWAY_KEY=API_KEY)
    gateway = f"{{base_url: '{mom.model.url}/v1', key_env: GATEWAY_KEY, api: responses}}"
    mom.configure(f"providers: {{gateway: {gateway}}}")
    await mom.bot.start()

    asked = await mom.turn(
        bash("apt-get update -qq && apt-get install -qq jq"),
        SKILL,
        bash(f"{LOG}; log-summary /tmp/app.log"),
        text="make a tool that summarises our JSON logs",
    )
    assert mom.last.tool_results[0].text == "error 2\ninfo 1"
    assert mom.slack.envelopes_of(asked)[0].acked_at

    card = await mom.card(asked)
    assert "+jq -rs" in card.visible and mom.slack.button("Reject", within=asked)
    commit = mom.bot.git("log", "-1", "--format=%an %ae%n%B", f"channel/{GENERAL}")
    assert commit.startswith(f"alice {ALICE}@")
    assert f"/archives/{GENERAL}/p{asked.ts.replace('.', '')}" in commit
    await until(lambda: "check passed" in card.visible)
    assert "not found" in await mom.shell("log-summary", channel=OTHER)
    assert "log-summary:" not in mom.last.system

    await mom.approve(asked)
    assert mom.slack.button("Revert", within=asked) and not mom.slack.button("Approve")
    assert f"Approved-by: bob <{BOB}@" in mom.bot.git("log", "-1", "main")
    assert mom.bot.git("status", "--porcelain") == ""

    first = len(mom.model.requests)
    await mom.turn(
        call("read", path="/skills/log-summary/README.md"),
        bash(f"{LOG}; log-summary /tmp/app.log"),
        channel=OTHER,
    )
    offered, read, ran = mom.model.requests[first:]
    assert f"log-summary: {ABOUT}" in offered.text and "Usage of" not in offered.text
    assert "Usage of log-summary" in read.text
    assert ran.tool_results[0].text == "error 2\ninfo 1"

    await mom.restart()
    output = await mom.shell(f"jq --version; {LOG}; log-summary /tmp/app.log", within=asked)
    assert output.startswith("jq-") and output.endswith("error 2\ninfo 1")
    assert "summarises our JSON logs" in mom.last.text


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "openai/gpt-4o"])
async def test_the_prompt_is_small_and_lists_the_starter_skills(launch, model):
    mom = await launch(MOM_MODEL=model)
    await mom.turn()
    assert list(mom.last.tools) == ["read", "write", "edit", "bash"]
    assert "skill-writing: " in mom.last.system and "<!--" not in mom.last.system
    assert fixed_bytes(mom.last) <= 3000  # at three bytes to a token, still under 1,000 tokens


async def test_pip_and_npm_installs_last(mom):
    install = "pip install -q tabulate && npm install -g --silent cowsay && echo installed"
    assert (await mom.shell(install)).endswith("installed")
    await mom.restart(kill=True)
    use = "echo a b | tabulate -f plain; cowsay moo | grep moo"
    assert await mom.shell(use) == "a  b\n< moo >"
    assert (await mom.shell(use, channel=OTHER)).count("command not found") == 2


async def test_the_host_back_end_works_when_asked_for(launch):
    mom = await launch(MOM_SANDBOX="host")
    write = "mkdir $MOM_SKILLS/hi; cd $MOM_SKILLS/hi; printf '#!/bin/sh\\necho hello' > run"
    asked = await mom.turn(bash(f"{write}; chmod +x run; hi; env | grep -c -i 'api_key\\|token'"))
    assert mom.last.tool_results[0].text.startswith("hello\n0")
    assert str(mom.workspace()) in mom.last.system
    assert "no README.md" in (await mom.card(asked)).visible
