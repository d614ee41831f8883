"""The loop, its providers, compaction, memory and budgets, seen from outside."""

import json
import random
from itertools import pairwise
from types import SimpleNamespace

import pytest
from driver import OTHER, Gate, bash, call, until

from mom.agent.history import Repairer
from mom.agent.records import Call, Result, Said
from mom.agent.records import Reply as Replied
from mom.providers.errors import classify
from mom.providers.responses import Failed
from mom.providers.wire import Endpoint
from rig import API_KEY, GENERAL, Reply, ToolCall
from rig.prompts import reuse

PICTURE = "echo R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7 | base64 -d > p.gif"
APIS = ["messages", "chat", "responses"]


@pytest.fixture
def on_api(launch):
    async def on_api(api, settings=""):
        mom = await launch(start=False, MOM_MODEL=f"{api}/small", KEY=API_KEY)
        urls = {name: mom.model.url + "/v1" * (name != "messages") for name in APIS}
        providers = {
            name: {"base_url": url, "key_env": "KEY", "api": name} for name, url in urls.items()
        }
        mom.configure(f"providers: {json.dumps(providers)}\n{settings}")
        await mom.bot.start()
        return mom

    return on_api


@pytest.mark.parametrize("api", APIS)
async def test_each_api(on_api, api):
    mom = await on_api(api)

    # Calls in a reply that was cut off never run, whether or not they parse.
    whole, partial = ToolCall("bash", {"command": "touch ran"}), ToolCall("bash", '{"command": "to')
    await mom.turn(Reply(calls=[whole, partial], stop="length"), bash("ls"))
    assert all("cut off" in result.text for result in mom.model.requests[1].tool_results)
    assert mom.last.tool_results[0].text == "(no output)"

    # Images reach the model as images, and thinking goes back as it came.
    looking = call("read", path="p.gif")
    looking.thinking = "pondering"
    asked = await mom.turn(bash(PICTURE), looking)
    assert sum(turn.images for turn in mom.last.messages) == 1
    assert any(t.signature for t in mom.last.messages) or "pondering" in json.dumps(mom.last.body)

    # Overload, and streams that break or just end, are tried again and show nothing twice.
    broken = [Reply("half an answer", drop_after=4), Reply("half an answer", end_after=4)]
    await mom.turn(Reply(status=529, retry_after=0), *broken, within=asked)
    assert "half" not in mom.slack.text(asked) and "half" not in mom.last.text

    # Another model gets the history without the first one's thinking.
    other = APIS[APIS.index(api) - 1]
    await mom.command(f"!model {other}/large", asked, "now uses")
    await mom.turn(within=asked)
    assert mom.last.body["model"] == "large" and "pondering" not in json.dumps(mom.last.body)
    assert "unknown" in await mom.command("usage", asked, "Tokens in")


async def test_anthropics_cache_marks_and_what_its_models_api_says(launch):
    mom = await launch(start=False, MOM_MODEL="anthropic/new")
    able = {
        "image_input": {"supported": True},
        "thinking": {"types": {"adaptive": {"supported": True}}},
    }
    mom.model.models = {
        "new": {"max_input_tokens": 50_000, "max_tokens": 900, "capabilities": able}
    }
    await mom.bot.start()
    asked, body = await mom.turn(), mom.last.body
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert (body["thinking"], body["max_tokens"]) == ({"type": "adaptive"}, 900)
    await mom.command("status", asked, "of 50,000 tokens")


async def test_calls_run_side_by_side_but_in_order_around_changes(mom):
    commands = ["sleep 3", "sleep 1; pgrep -c sleep", "sleep 0.2; echo 1 > f", "cat f"]
    calls = [ToolCall("bash", {"command": command}) for command in commands]
    calls += [ToolCall("write", {"path": "f", "content": "2"}), ToolCall("read", {"path": "f"})]
    await mom.turn(Reply(calls=[*calls, ToolCall("nope", {}), ToolCall("bash", "[1]")]))
    texts = [result.text for result in mom.last.tool_results]
    assert (texts[1], texts[3], texts[5]) == ("1", "1", "2")
    assert "no tool nope" in texts[6] and "JSON object" in texts[7]


async def test_a_look_does_not_overtake_the_wait_before_it(mom):
    pid = await mom.shell("echo early > log; (sleep 1; echo late > log) >/dev/null & echo $!")
    wait = bash(f"sleep 0.1; tail --pid={pid} -s 0.1 -f /dev/null")
    await mom.turn(Reply(calls=wait.calls + call("read", path="log").calls))
    assert mom.last.tool_results[1].text == "late\n"


async def test_a_call_that_is_only_repeated_is_pointed_out(mom):
    await mom.turn(*map(bash, ["echo a", "echo a", "echo a", "date +%N", "date +%N"]))
    results = [turn.text for turn in mom.last.messages if turn.role == "tool"]
    assert ["Same call" in text for text in results] == [False, True, True, False, False]
    await mom.turn(*[bash("sleep 1; echo not yet")] * 2)
    assert "Same call" not in mom.last.text


async def test_a_mistaken_call_is_told_what_to_do_instead(mom):
    paths = ["uname -r", "/etc", "/bin/ls"]
    await mom.turn(*(call("read", path=path) for path in paths), bash("no-such-program"))
    *reads, missing = [turn.text for turn in mom.last.messages if turn.role == "tool"]
    assert ["call bash" in text.lower() for text in reads] == [True] * 3 and "install" in missing


@pytest.mark.parametrize("text", ["a\nb\n", "a\nb"])
async def test_a_wrong_path_or_offset_is_answered_with_the_right_one(mom, text):
    writes = [call("write", path="a.ini", content=content) for content in ("", text)]
    reads = [call("read", path="a.ini", offset=offset) for offset in (3, 9)]
    await mom.turn(*writes, *reads, call("read", path="/home/me/a.ini"))
    new, old, *past, elsewhere = [turn.text for turn in mom.last.messages if turn.role == "tool"]
    assert "a new file" in new and "new" not in old and "there is /workspace/a.ini" in elsewhere
    assert ["has 2 lines" in each for each in past] == [True, True]
    await mom.turn(call("read", path="a.ini", limit=1))
    assert "Leave out limit" in mom.last.tool_results[0].text


async def test_a_providers_variables_reach_only_that_provider(launch):
    own = {"OPENAI_ORG_ID": "org-1", "OPENAI_CUSTOM_HEADERS": "X-Gateway: k"}
    mom = await launch(start=False, OTHER_KEY=API_KEY, **own)
    other = f"{{base_url: '{mom.model.url}/v1', key_env: OTHER_KEY}}"
    mom.configure(f"providers: {{other: {other}}}\nchannels: {{{OTHER}: {{model: other/m}}}}")
    await mom.bot.start()
    for channel, expected in ((GENERAL, ["org-1", "k"]), (OTHER, [None, None])):
        await mom.turn(channel=channel)
        assert [mom.last.headers.get(h) for h in ("openai-organization", "x-gateway")] == expected


async def test_a_proxy_in_the_env_file_carries_the_models_requests(launch, unused_tcp_port):
    mom = await launch(start=False, OPENAI_BASE_URL=f"http://localhost:{unused_tcp_port}/v1")
    mom.configure("")
    (mom.home / ".env").write_text(f"HTTP_PROXY={mom.model.url}\nNO_PROXY=127.0.0.1")
    await mom.bot.start()
    await mom.turn()
    assert mom.last.headers["host"] == f"localhost:{unused_tcp_port}"


async def test_a_second_message_steers_after_the_running_command(mom):
    mom.script(bash("touch began; until [ -e go ]; do sleep 0.01; done; echo ended"), "both done")
    asked = await mom.slack.mention("first")
    await until((mom.workspace() / "began").exists)
    await mom.sees("bash:", asked)
    second = await mom.slack.reply(asked, "and second")
    await mom.command("status", asked, "Working")
    (mom.workspace() / "go").touch()
    assert (await mom.finished("both done", asked)).ts > second.ts
    assert mom.last.tool_results[0].text == "ended" and "and second" in mom.last.user_text
    assert len(mom.model.requests) == 2


@pytest.mark.parametrize(
    ("status", "text", "advice"),
    [
        (401, "bad key", "OPENAI_API_KEY"),
        (429, "insufficient_quota", "billing"),
        (400, "odd", "rejected"),
    ],
)
async def test_what_cannot_pass_is_not_tried_again(mom, status, text, advice):
    mom.script(Reply(text, status=status))
    await mom.sees(advice, asked := await mom.slack.mention("go"))
    assert len(mom.model.requests) == 1
    await mom.turn(within=asked)


async def test_an_image_that_the_provider_refuses_does_not_break_the_thread(mom):
    steps = [bash(PICTURE), call("read", path="p.gif"), "done"]
    refusal = Reply("could not process image", status=400)
    mom.model.script = lambda r: refusal if any(t.images for t in r.messages) else steps.pop(0)
    await mom.sees("done", await mom.slack.mention("look"))
    assert "refused an image" in mom.last.text


async def test_an_error_that_the_image_did_not_cause_leaves_the_image(mom):
    odd = Reply("odd", status=400)
    mom.script(bash(PICTURE), call("read", path="p.gif"), odd, odd)
    await mom.sees("rejected", asked := await mom.slack.mention("look"))
    await mom.turn(within=asked)
    assert sum(turn.images for turn in mom.last.messages) == 1


@pytest.mark.parametrize(
    ("code", "fault"),
    [("server_error", "PASSING"), ("image_too_large", "MALFORMED"), ("bio_policy", "LASTING")],
)
def test_a_failure_inside_a_stream_is_sorted_by_its_code(code, fault):
    endpoint = Endpoint("openai", "responses", None, "key", "KEY")
    assert classify(Failed({"code": code, "message": "No."}), endpoint, "m").fault.name == fault


async def test_an_empty_reply_still_gets_the_thread_an_answer(mom):
    mom.script("")
    await mom.sees("no answer", asked := await mom.slack.mention("go"))
    await mom.turn(within=asked)


async def test_a_channels_own_model_and_the_fallback(launch):
    mom = await launch(
        f"{{fallback_model: openai/spare, channels: {{{OTHER}: {{model: openai/own}}}}}}"
    )
    down = Reply(status=503, retry_after=0)
    mom.model.script = lambda r: down if r.body["model"] == "own" else f"from {r.body['model']}"
    await mom.sees("from gpt-4o", await mom.slack.mention("go"))
    await mom.sees("from spare", await mom.slack.mention("go", OTHER))


async def test_budgets_end_a_turn_and_continue_goes_on(launch):
    mom = await launch("budget: {steps: 3, turn_usd: 4, day_usd: 7}")
    mom.model.script = lambda _: bash("false")
    await mom.sees("limit of 3 steps", asked := await mom.slack.mention("go"))
    assert len(mom.model.requests) == 3
    dear = lambda _: Reply(calls=bash("true").calls, input_tokens=10, output_tokens=100_000)  # noqa: E731
    mom.configure("budget: {turn_usd: 4, day_usd: 7}")
    await mom.command("reload", asked, "Reloaded")
    mom.model.script = dear  # a dollar each, and compaction is not yet due
    await mom.command("continue", asked, "$4 for one turn")
    await mom.command("continue", asked, "$7 a day")
    await mom.restart()
    count = len(mom.model.requests)
    await mom.sees("$7 a day", await mom.slack.mention("again"))
    assert len(mom.model.requests) == count == 3 + 4 + 3
    await mom.turn(channel=OTHER)


def windowed(window, steps, summary="SUMMARY"):
    """A model that really has a window, and counts a token for every two bytes."""

    def script(request):
        if (tokens := request.size // 2) > window:
            return Reply(f"prompt is too long: {tokens} tokens > {window} maximum", status=400)
        reply = (steps.pop(0) if steps else Reply("finished")) if request.tools else Reply(summary)
        reply.input_tokens = tokens
        return reply

    return script


@pytest.mark.parametrize("known", [True, False])
async def test_compaction_carries_a_long_turn_through_a_small_window(on_api, known):
    mom = await on_api("messages", "models: {messages/small: {window: 4096}}" * known)
    steps = [bash(f"seq {n}00000 {n}01000") for n in range(1, 16)]
    for step in steps:
        step.thinking = "hm"
    mom.model.script = windowed(4096, steps)
    await mom.sees("finished", asked := await mom.slack.mention("count the beans"))
    assert "SUMMARY" in mom.last.text and "count the beans" in mom.last.text
    assert all(len(t.text) < 2500 for t in mom.last.messages if t.role == "tool")
    overflows = sum(request.reply.status == 400 for request in mom.model.requests)
    assert overflows == 0 if known else overflows >= 1
    transcript = (mom.home / f"threads/{GENERAL}/{asked.ts}.jsonl").read_text()
    assert "101000" in transcript and "1501000" in transcript
    await mom.restart()
    await mom.turn(within=asked)
    assert "SUMMARY" in mom.last.text and "101000" not in mom.last.text


async def test_a_failed_summary_loses_nothing_and_new_clears(mom):
    asked = await mom.turn(bash("echo quince"))
    mom.script("")
    await mom.command("compact", asked, "summary came back empty")
    await mom.turn(within=asked)
    assert "quince" in mom.last.text
    await mom.command("new", asked, "afresh")
    await mom.turn(within=asked)
    assert "quince" not in mom.last.text


async def test_memory_and_instructions_change_without_rewriting_history(mom):
    asked = await mom.turn(bash("echo 'Deploys are on Tuesdays' > MEMORY.md"), bash("true"))
    (mom.home / "AGENTS.md").write_bytes("\ufeffSpeak French.\r\n".encode())
    mom.bot.add_skill("fresh", "Just dropped in.")
    await until(lambda: "fresh" in mom.bot.git("ls-tree", "main"))
    await mom.command("skills", asked, "Just dropped in")
    await mom.turn(within=asked)
    assert all(
        text in mom.last.user_text for text in ("Tuesdays", "Speak French.", "Just dropped in")
    )
    assert [reuse(a, b)[1] for a, b in pairwise(mom.model.requests)] == [0, 0, 0]
    await mom.restart()
    await mom.turn()
    assert "Tuesdays" in mom.last.system and "Speak French.\n" in mom.last.system
    await mom.turn(bash("seq 100000 > MEMORY.md"), channel=OTHER)
    await mom.turn(channel=OTHER)
    assert "Tuesdays" not in mom.last.text
    assert "Cut here" in mom.last.system and len(mom.last.system) < 16_000


async def test_mom_run_starts_agents_that_nest_only_so_far_and_spend_the_callers_budget(launch):
    mom = await launch("budget: {steps: 6}")

    def script(request):
        if request.tool_results:
            return f"got<{request.tool_results[0].text}>"
        return bash("echo piped | mom run dig deeper")

    mom.model.script = script
    answer = (await mom.finished("got<got<got<", asked := await mom.slack.mention("go"))).visible
    assert "nest only 2 deep" in answer and "dig deeper\n\npiped" in mom.model.requests[1].text
    assert "dig deeper" in await mom.shell("cat /var/lib/mom/output/*_*.txt", within=asked)
    mom.model.script = lambda r: bash("mom run inner" if "outer" in r.text else "true")
    count = len(mom.model.requests)
    await mom.sees("limit of 6 steps", await mom.slack.mention("outer"))
    assert len(mom.model.requests) == count + 6


async def test_stop_reaches_an_inner_agent(mom):
    mom.script(bash("mom run inner"), bash("touch began; sleep 900"), Gate())
    asked = await mom.slack.mention("outer")
    await until((mom.workspace() / "began").exists)
    await mom.command("stop", asked, "Stopped.")
    assert (
        await mom.shell("while pgrep -x sleep; do :; done >/dev/null; echo gone", within=asked)
        == "gone"
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_history_is_repaired_into_a_valid_one_that_only_grows(seed):
    rng, model = random.Random(seed), SimpleNamespace(name="m", window=4096)
    ids, texts = ["a", "b", "", "x|y", "z" * 99], ["", " ", "text", "long " * 2000]

    def a_call():
        return Call(
            rng.choice(ids), rng.choice(["bash", "", "a b"]), rng.choice(["{}", "{", "[]", ""])
        )

    kinds = [
        lambda: Said(rng.choice(texts)),
        lambda: Result(rng.choice(ids), rng.choice(texts)),
        lambda: Replied("other", rng.choice(texts), [a_call() for _ in range(rng.randrange(3))]),
    ]
    history = [rng.choice(kinds)() for _ in range(40)]
    waiting, seen = [], set()
    for message in (repaired := Repairer()(history, model)):
        if isinstance(message, Result):
            assert message.call_id == waiting.pop(0) and 0 < len(message.text) < 2600
            continue
        assert not waiting and (message.text.strip() or message.calls)
        for each in getattr(message, "calls", ()):
            assert each.id not in seen and each.id.isalnum() and each.name.isalnum()
            assert isinstance(json.loads(each.arguments), dict)
            seen.add(each.id)
            waiting.append(each.id)
    assert not waiting
    growing, repair = [], Repairer()
    for message in [*history, Replied("other", "more")]:
        if isinstance(message, Replied):  # as the loop does, before each reply
            repair(growing, model)
        growing.append(message)
    longer = repair(growing, model)
    assert [m.text for m in longer[:-1]] == [m.text for m in repaired]
