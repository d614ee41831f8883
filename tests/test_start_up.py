"""Bad settings give one line, with the cause and the fix."""

import sqlite3

import pytest

from mom.config import Config, SetupError


async def refusal(mom, *argv):
    code, output, errors = await mom.bot.run(*argv)
    assert code == 1 and output == ""
    lines = [line for line in errors.splitlines() if " INFO " not in line]
    assert len(lines) == 1, errors
    return lines[0]


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"SLACK_BOT_TOKEN": ""}, "SLACK_BOT_TOKEN is not set"),
        ({"SLACK_BOT_TOKEN": "xoxb-wrong"}, "refused SLACK_BOT_TOKEN"),
        ({"SLACK_APP_TOKEN": "xapp-wrong"}, "refused SLACK_APP_TOKEN"),
        ({"OPENAI_API_KEY": "wrong"}, "Check OPENAI_API_KEY"),
        ({"OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""}, "OPENAI_API_KEY is not set"),
        ({"MOM_MODEL": "anthropic/known", "ANTHROPIC_API_KEY": "wrong"}, "Check ANTHROPIC_API_KEY"),
        ({"MOM_MODEL": "anthropic/clod"}, "no model clod"),
        ({"MOM_MODEL": "openai/gtp"}, "no model gtp"),
        ({"MOM_MODEL": "anthropic/old"}, "anthropic/old is retired"),
        ({"MOM_MODEL": "claude"}, "anthropic/claude"),
        ({"MOM_MODEL": "nobody/x"}, "no provider nobody"),
        ({"MOM_TOOLS": "+grpe"}, "no tool grpe"),
        ({"MOM_SANDBOX": "jail"}, "Use one of: auto"),
    ],
)
async def test_serve_refuses(launch, env, named):
    mom = await launch(start=False, **{"MOM_MODEL": "openai/known"} | env)
    mom.model.models = {"known": {}, "old": {"lifecycle": "retired"}}
    assert named in await refusal(mom, "serve")
    assert mom.model.requests == []


async def test_a_provider_that_is_down_is_no_reason_to_exit(launch, unused_tcp_port):
    mom = await launch(OPENAI_BASE_URL=f"http://127.0.0.1:{unused_tcp_port}/v1")
    await mom.sees("I could not finish: openai is not answering", await mom.slack.mention("hello"))
    assert mom.bot.process.poll() is None


async def test_a_second_serve_is_refused_and_the_first_goes_on(mom):
    assert "Another mom is using" in await refusal(mom, "serve")
    await mom.turn()
    assert mom.home.stat().st_mode & 0o777 == 0o700


async def test_an_mcp_server_without_its_token_is_refused(launch):
    mom = await launch(
        "mcp: {a: {url: 'http://127.0.0.1/', key_env: A, channels: []}}", start=False
    )
    assert "A is not set" in await refusal(mom, "serve")


async def test_a_newer_database_is_refused_untouched(launch):
    mom = await launch(start=False)
    mom.home.mkdir()
    sqlite3.connect(path := mom.home / "state.db").execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    assert "newer mom" in await refusal(mom, "serve")
    assert path.read_bytes() == before


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in ("MOM_MODEL", "MOM_TOOLS", "MOM_SANDBOX", "MOM_REVIEWERS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MOM_HOME", str(tmp_path))

    def load(settings, dot_env=b""):
        (tmp_path / "mom.yaml").write_bytes(settings.encode())
        (tmp_path / ".env").write_bytes(dot_env)
        return Config.load()

    return load


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("modle: x", "Did you mean `model`"),
        ("Model: x", "Did you mean `model`"),
        ("channels: {C1: {budget: {step: 1}}}", "channels.C1.budget.step`. Did you mean `steps`"),
        ("budget: {steps: many}", "budget.steps: Expected `int`"),
        ("model: [", "not valid YAML"),
        ("- model", "key: value"),
        ("open_ranges: [10.1]", "open_ranges"),
        ("open_ranges: [nowhere]", "10.1.0.0/16"),
        ("a: &a {b: *a}", "refers to itself"),
        ("deny: {people: [U1]}\ndeny: {channels: [C1]}", "`deny` twice"),
    ],
)
def test_a_mistake_in_the_settings_is_named(load, settings, named):
    with pytest.raises(SetupError, match=named):
        load(settings)


def test_files_as_windows_saves_them(load):
    config = load("\ufeff\r\nreview: off\r\nbudget:\r\n", "\ufeffMOM_MODEL=a/b\r\n\r\n".encode())
    assert (config.settings.review, config.settings.model) == (False, "a/b")


def test_a_channel_overrides_only_what_it_names(load, monkeypatch):
    monkeypatch.setenv("MOM_MODEL", "from/env")
    config = load("{model: a/b, budget: {steps: 5}, channels: {C1: {budget: {day_usd: 1}}}}")
    own = config.of("C1")
    assert (own.model, own.budget.steps, own.budget.day_usd) == ("from/env", 5, 1)
    assert config.of("C2").budget.day_usd == 100


@pytest.mark.parametrize(
    ("tools", "names"),
    [("+grep,-edit", "read write bash grep"), ("[read, +ls]", "read ls"), ("[]", "")],
)
def test_tool_sets(load, tools, names):
    assert load(f"tools: {tools}").settings.tool_names() == names.split()
