"""Setting mom up, watching her and keeping her."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import aiohttp
import click
import msgspec
import pytest
import yaml
from driver import OTHER, bash, until, write_skill

from mom.cli import main
from mom.config import Settings
from mom.slack.setup import manifest
from mom.threads import commands
from rig import ALICE, API_KEY, APP_TOKEN, BOB, BOT_TOKEN

ROOT = Path(__file__).parent.parent
UNSET = dict.fromkeys(
    ["MOM_MODEL", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"], ""
)


async def test_init_checks_each_answer_and_can_be_run_again(launch):
    mom = await launch(start=False, **UNSET)
    mom.slack.space.add_user("U77", "person3")
    answers = [
        "openai",
        "wrong",
        "openai",
        API_KEY,
        "y",
        APP_TOKEN,
        BOT_TOKEN,
        APP_TOKEN,
        "zed",
        "person3",
        "@Alice, bob",
    ]
    code, output, _ = await mom.bot.run("init", stdin="\n".join([*answers, ""]))
    assert code == 0 and "manifest_json=" in output and "Nobody is called zed" in output
    assert "Several people are called person3" in output
    assert output.count("FAILED") == 2 and (mom.home / ".env").stat().st_mode & 0o777 == 0o600
    [hello] = mom.slack.bot_messages()
    assert hello.channel == mom.slack.space.dm_channel(ALICE) and mom.model.requests == []
    saved = (mom.home / ".env").read_text()
    assert f"{ALICE},{BOB}" in saved and "wrong" not in saved
    assert (await mom.bot.run("init", stdin="\n" * 5))[0] == 0
    assert (mom.home / ".env").read_text() == saved
    await mom.bot.start()
    await mom.turn()


async def test_doctor_names_missing_scopes_and_admits_what_it_cannot_tell(launch, unused_tcp_port):
    mom = await launch(start=False, OPENAI_BASE_URL=f"http://127.0.0.1:{unused_tcp_port}/v1")
    code, output, _ = await mom.bot.run("doctor")
    assert code == 0 and "unknown model" in output and "unknown scopes" in output
    mom.slack.scopes = [
        scope for scope in manifest()["oauth_config"]["scopes"]["bot"] if scope != "files:read"
    ]
    code, output, _ = await mom.bot.run("doctor")
    assert code == 1 and "FAILED  scopes: The app lacks files:read." in output


async def test_a_local_model_that_is_not_there(launch, tmp_path):
    mom = await launch(start=False, MOM_MODEL=f"llama/{tmp_path}/gone.gguf")
    code, _, errors = await mom.bot.run("run", "hello")
    assert code == 1 and re.fullmatch(
        r"Error: (llama-server is not on PATH|There is no file).*\n", errors
    )


async def test_logs_and_metrics_hold_no_message_text(launch, unused_tcp_port):
    mom = await launch(MOM_LOG="json", MOM_HTTP=f"127.0.0.1:{unused_tcp_port}")
    assert "# Operations" in await mom.shell("mom manual operations", text="quince")
    await until(lambda: "outcome" in mom.bot.log())
    line = json.loads(mom.bot.log().splitlines()[-1])
    assert (line["outcome"], line["steps"]) == ("answered", 2) and "quince" not in mom.bot.log()
    async with aiohttp.request("GET", f"http://127.0.0.1:{unused_tcp_port}/metrics") as response:
        samples = [line for line in (await response.text()).splitlines() if line[0] != "#"]
    assert {'mom_turns_total{outcome="answered"} 1.0', "mom_requests_total 2.0"} <= set(samples)
    manual = (ROOT / "docs/operations.md").read_text()
    assert [sample for sample in samples if re.match(r"mom_\w+", sample)[0] not in manual] == []


async def test_a_backup_made_while_serving_restores_into_an_empty_home(mom, tmp_path):
    files = "echo kept > f; ln -s /etc/passwd link; mkfifo pipe; echo Tuesdays > MEMORY.md"
    asked = await mom.turn(bash(files), write_skill("hi"), text="remember quince")
    await mom.card(asked)
    await mom.bot.run("secret", asked.channel, "TOKEN", stdin="0123456789")
    assert (await mom.bot.run("backup", str(tmp_path / "b.tar")))[0] == 0
    assert (tmp_path / "b.tar").stat().st_mode & 0o777 == 0o600
    await mom.bot.stop()
    mom.home.rename(mom.home.with_name("lost"))
    with tarfile.open(tmp_path / "b.tar") as archive:
        assert not any("passwd" in member.linkname for member in archive)
    mom.home.mkdir()
    subprocess.run(
        ["tar", "--no-same-owner", "-xf", tmp_path / "b.tar", "-C", mom.home], check=True
    )
    await mom.bot.start()
    output = await mom.shell("cat f MEMORY.md; hi; echo ${#TOKEN} >> f; tail -1 f", within=asked)
    assert output == "kept\nTuesdays\nhello\n10" and "remember quince" in mom.last.text
    await mom.approve(asked)


async def test_a_sandbox_that_never_stops_clears_old_overflow_files(sandbox):
    old, recent = [(await sandbox.run("seq 99", timeout=60, keep=9)).spill for _ in range(2)]
    ageing = f"mkdir {old}.d; touch -d '8 days ago' {old} {old}.d; touch -d '6 days ago' {recent}"
    await sandbox.run(ageing, timeout=60)
    new = (await sandbox.run("seq 99", timeout=60, keep=9)).spill
    left = (await sandbox.run("ls -d $MOM_STATE/output/*.txt", timeout=60)).tail.decode()
    assert set(left.split()) == {recent, new} and sandbox.starts == 1


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_installed_outside_the_checkout(launch, tmp_path, source):
    uv = shutil.which("uv") or ROOT / ".uv/bin/uv"
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([uv, "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
        target = next(tmp_path.glob("*.whl"))
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, tmp_path / "v"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "-p", tmp_path / "v", "-c", ROOT / "ops/lock.txt", target],
        check=True,
    )
    mom = await launch(start=False, MOM_TOOLS="+codemode")
    mom.bot.executable = lambda: str(tmp_path / "v/bin/mom")
    await mom.bot.start()
    await mom.approve(await mom.turn(write_skill("hi", setup="true", check="hi")))
    output = await mom.shell(
        "hi; web-page --help | head -1; mom manual skills | head -1", channel=OTHER
    )
    assert output.startswith("hello\nusage: web-page") and output.endswith("# Skills")
    assert (mom.home / "mom.yaml").exists() and "FAILED" not in (await mom.bot.run("doctor"))[1]


def test_the_docs_keep_in_step_with_the_code():
    settings = (ROOT / "docs/settings.md").read_text()
    rows = re.findall(r"^\| (`mom .*?) \|", settings, re.M)
    for name, command in main.commands.items():
        words = set(
            re.findall(r"\w+", " ".join(row for row in rows if row.startswith(f"`mom {name}")))
        )
        assert {name, *(command.commands if isinstance(command, click.Group) else ())} <= words
    assert {row.split()[1].strip("`") for row in rows} == set(main.commands)

    chat = (ROOT / "docs/slack.md").read_text()
    assert [word for word in commands.built_in() if f"| `{word}`" not in chat] == []

    sample = (ROOT / "workspace/mom.yaml").read_text().split("\n\n", 1)[1]
    shown = yaml.safe_load(re.sub(r"^# ", "", sample, flags=re.M))
    assert set(shown) == set(Settings.__struct_fields__)
    msgspec.convert(shown, Settings)

    source = "".join(path.read_text() for path in (ROOT / "mom").rglob("*.py"))
    read = set(re.findall(r'env\S*\.get\("(MOM_\w+)"|^    "(MOM_\w+)": "[a-z]+",$', source, re.M))
    inside = {"", "MOM_THREAD"}
    assert [n for pair in read for n in pair if n not in inside and f"`{n}`" not in settings] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("mom sk", "skills"), ("mom skills ap", "approve"), ("mom eval --ou", "--out")],
)
async def test_the_shell_completes_commands(launch, typed, offered):
    asked = {"_MOM_COMPLETE": "bash_complete", "COMP_WORDS": typed}
    mom = await launch(start=False, COMP_CWORD=str(typed.count(" ")), **asked)
    assert await mom.bot.run() == (0, f"plain,{offered}\n", "")
