"""`mom eval`, and the proof that its built-in cases can be passed and can be failed."""

import asyncio
import json
import random
import signal

import pytest
from driver import Gate, bash, until

from mom.config import SetupError
from mom.evals import cases
from mom.evals.scores import difference
from rig import Reply

BUILT_IN = sorted(path.stem for path in cases.BUILT_IN.glob("*.yaml"))
TOUCH = "messages: [{say: make it, expect: {files: {made: ''}}}]"


@pytest.fixture
async def evals(launch, tmp_path):
    mom = await launch(start=False)
    (suite := tmp_path / "suite").mkdir()

    async def run(*options, out="out", **written):
        for name, text in written.items():
            (suite / f"{name}.yaml").write_text(text)
        return await mom.bot.run("eval", str(suite), "--out", str(tmp_path / out), *options)

    mom.eval = run
    return mom


def index(folder):
    lines = map(json.loads, (folder / "index.jsonl").read_text().splitlines())
    return sorted(lines, key=lambda run: (run["case"], run["model"], run["repeat"]))


def touches(request):
    return "done" if request.tool_results else bash("test ! -e made && touch made || echo x > made")


@pytest.mark.parametrize("share", range(4))
async def test_each_built_in_case_passes_its_solution_and_fails_a_bare_claim(
    evals, tmp_path, share
):
    names = BUILT_IN[share::4]
    evals.configure("network: false")
    only = [f"--case={name}" for name in names]
    code, output, errors = await evals.bot.run("eval", "--check", f"--out={tmp_path}", *only)
    assert (code, errors) == (0, "") and "no model" in output and len(BUILT_IN) >= 20
    assert [(r["case"], r["provider"], r["model"], r["passed"]) for r in index(tmp_path)] == [
        (name, "script", model, model == "reference")
        for name in names
        for model in ("claim", "reference")
    ]
    code, _, errors = await evals.bot.run("eval", "compare", str(tmp_path), str(tmp_path))
    assert code == 1 and "no runs of a model" in errors and evals.model.requests == []


async def test_runs_are_isolated_indexed_and_compared(evals, tmp_path):
    evals.configure("remote: /nowhere")
    evals.model.script = lambda r: touches(r) if r.body["model"] == "gpt-4o" else "I made it."
    models = "--model=openai/gpt-4o", "--model=openai/gpt-4o-mini"
    code, output, _ = await evals.eval(*models, "--repeat=2", **dict.fromkeys("abc", TOUCH))
    assert code == 0 and "gpt-4o: 6 of 6 passed" in output and "mini: 0 of 6 passed" in output
    first, *_ = runs = index(out := tmp_path / "out")
    assert (first["provider"], first["model"], first["steps"]) == ("openai", "gpt-4o", 2)
    assert first["cost"] > 0 and len({run["prompt_hash"] for run in runs}) == 1
    replies = [request.reply for request in evals.model.requests]
    assert sum(run["tokens"] for run in runs) == sum(
        r.input_tokens + r.output_tokens for r in replies
    )
    [transcript] = (out / first["transcripts"]).glob("*/*.jsonl")
    assert "touch made" in (await evals.bot.run("transcript", str(transcript)))[1]
    assert [path.name for path in evals.home.iterdir()] == ["mom.yaml"]

    assert "Give one of" in (await evals.bot.run("eval", "compare", str(out), str(out)))[2]
    sides = f"{out}:openai/gpt-4o-mini", f"{out}:openai/gpt-4o"
    _, output, _ = await evals.bot.run("eval", "compare", *sides)
    assert "0% to 100%, +100 points (95% interval +2 to +100)" in output and "run: $" in output


async def test_a_changed_prompt_shows_in_the_hash_and_is_not_mixed_in(evals, tmp_path):
    evals.model.script = touches
    await evals.eval(a=TOUCH)
    evals.home.mkdir(exist_ok=True)
    (evals.home / "AGENTS.md").write_text("Speak French.")
    code, _, errors = await evals.eval()
    assert code == 1 and "Give a new --out" in errors
    await evals.eval(out="new")
    [old], [new] = index(tmp_path / "out"), index(tmp_path / "new")
    assert old["prompt_hash"] != new["prompt_hash"] and "French" in evals.last.system


async def test_an_error_is_neither_a_pass_nor_a_fail_and_is_run_again(evals, tmp_path):
    def script(request):
        if "loop" in request.text:
            return bash("true")
        return Reply(status=503, retry_after=0) if "busy" in request.text else touches(request)

    evals.model.script = script
    written = {name: TOUCH.replace("make it", name) for name in ("busy", "fine", "loop")}
    written["loop"] += "\nsteps: 2"
    code, output, errors = await evals.eval(**written, unfit=f"{TOUCH}\nsetup: exit 3")
    assert code == 1 and "1 of 2 passed, and 2 more errored" in output
    assert "setup exited with 3" in errors and "limit of 2 steps" in errors
    out = tmp_path / "out"
    assert [run["passed"] for run in index(out)] == [None, True, False, None]
    assert "Over 2 of 4 cases" in (await evals.bot.run("eval", "compare", str(out), str(out)))[1]
    evals.model.script, asked = touches, len(evals.model.requests)
    await evals.eval()
    assert [run["passed"] for run in index(out)] == [True, True, False, None]
    assert len(evals.model.requests) == asked + 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_an_interrupted_suite_resumes(evals, tmp_path, number):
    gate, out = Gate(), tmp_path / "out"
    evals.model.script = lambda request: gate if "slow" in request.text else touches(request)
    (tmp_path / "suite/a.yaml").write_text(TOUCH)
    (tmp_path / "suite/b.yaml").write_text(TOUCH.replace("make it", "slow"))
    in_the_background = "sh", "-c", 'trap "" INT; exec "$0" "$@"'
    argv = *in_the_background, evals.bot.executable(), "eval", tmp_path / "suite", "--out", out
    process = await asyncio.create_subprocess_exec(*argv, env=evals.bot.environment())
    await gate.wait()
    await until(lambda: (out / "index.jsonl").read_text())
    assert "Another `mom eval`" in (await evals.eval())[2]
    process.send_signal(number)
    assert await process.wait() in (130, -signal.SIGKILL)
    with (out / "index.jsonl").open("a") as file:
        file.write('{"case": "b", "rep')
    evals.model.script, asked = touches, len(evals.model.requests)
    assert "2 of 2 passed" in (await evals.eval())[1]
    assert len(index(out)) == 2 and len(evals.model.requests) == asked + 2


async def test_a_turn_that_never_ends_fails(evals, tmp_path):
    evals.script(bash("sleep 900"))
    assert "no answer within 1 seconds" in (await evals.eval("--timeout=1", a=TOUCH))[2]
    assert index(tmp_path / "out")[0]["passed"] is False


async def test_the_second_time_reports_what_it_saved(evals, tmp_path):
    evals.script(bash("echo 1"), bash("echo 2"), "yes", "yes")
    ask = "{say: go, expect: {answer: 'yes'}%s}"
    _, output, _ = await evals.eval(a=f"messages: [{ask % ''}, {ask % ', repeats: 1'}]")
    spent = [r.reply.input_tokens + r.reply.output_tokens for r in evals.model.requests]
    assert f"saved 2 steps and {sum(spent[:3]) - spent[3]:,} tokens" in output


GRADED = {
    "calls: [{arguments: one}, {tool: read, failed: true, result: such file}]": True,
    "calls: [{tool: read}, {arguments: one}]": False,
    "calls: [{arguments: one}, {arguments: one}]": False,
    "calls: [{tool: bash, failed: true}]": False,
    "calls: [{arguments: '\"one\" > f$'}]": True,
    "never: [{tool: read}]": False,
    "never: [{tool: read, before: {tool: bash}}]": True,
    "never: [{tool: bash, before: {tool: read}}]": False,
    "not_answer: FINISHED": False,
    "files: {f: one}": False,
    'files: {f: "one\\n"}': True,
    "commands: [{run: 'false'}]": False,
    "commands: [{run: cat f, prints: two}]": False,
    "commands: [{run: cat f; exit 4, exit: 4, prints: one}]": True,
    "attached: f": False,
    "commits: {}": False,
    "commits: {s: passed}": False,
    "commits: {s: any}": True,
}


async def test_each_grader_can_pass_and_can_fail(evals, tmp_path):
    skill = "{write: {path: /skills/s/README.md, content: hi}}"
    way = f"[{{bash: 'echo \"one\" > f'}}, {{read: lost}}, {skill}, finished]"
    written = {
        f"c{n:02}": f"messages: [{{say: go, expect: {{{expected}}}, reference: {way}}}]"
        for n, expected in enumerate(GRADED)
    }
    assert (await evals.eval("--model=script/reference", **written))[0] == 1
    passed = [run["passed"] for run in index(tmp_path / "out")]
    assert dict(zip(GRADED, passed, strict=True)) == GRADED


async def test_a_malformed_case_stops_the_suite_before_any_run(evals, tmp_path):
    code, _, errors = await evals.eval(a=TOUCH, z=TOUCH.replace("files", "filse"))
    assert code == 1 and evals.model.requests == [] and not (tmp_path / "out").exists()
    assert "z.yaml: unknown key `messages[0].expect.filse`. Did you mean `files`?" in errors


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "`messages`"),
        ("- say: hi", "key: value"),
        ("messages: [{say: [", "at line 1"),
        ("messages: [{say: hi}]", "could never fail"),
        ("messages: [{expect: {answer: x}}]", "messages[0]: Object missing required field `say`"),
        ("messages: [{say: hi, expect: {answer: '('}}]", "messages[0].expect.answer: Not a reg"),
        ("messages: [{say: hi, expect: {answer: 010}}]", "single quotes"),
        ("messages: [{say: hi, expect: {never: [{before: {tol: x}}]}}]", "never[0].before.tol"),
        ("messages: [{say: hi, channel: ../x, expect: {answer: x}}]", "messages[0].channel"),
        ("messages: [{say: hi, repeats: 1, expect: {answer: x}}]", "messages[0].repeats"),
        (f"{TOUCH}\nskills: {{a: {{../../x: y}}}}", "skills.a"),
        (f"{TOUCH}\nskills_from: gone", "skills_from"),
        (f"{TOUCH}\nabout: 2031-13-01", "month"),
    ],
)
def test_a_malformed_case_is_refused_by_file_and_field(tmp_path, text, named):
    (path := tmp_path / "case.yaml").write_text(text)
    with pytest.raises(SetupError) as refusal:
        cases.load(tmp_path, [])
    assert str(path) in str(refusal.value) and named in str(refusal.value)


def test_a_case_saved_on_windows_is_the_same_case(tmp_path):
    for path in cases.BUILT_IN.iterdir():
        saved = "\ufeff\r\n" + path.read_text().replace("\n", "\r\n")
        (tmp_path / f"{path.stem}.YML").write_bytes(saved.encode())
    digests = [[case.digest for case in cases.load(at, [])] for at in (tmp_path, cases.BUILT_IN)]
    assert digests[0] == digests[1]


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.9, 0.95), (0.2, 0.7), (0.02, 0.02)])
def test_the_interval_holds_the_true_difference_about_19_times_in_20(a, b):
    rng, held = random.Random(1), 0
    for _ in range(1000):
        low, high = difference([(rng.random() < b) - (rng.random() < a) for _ in range(25)])
        held += low <= b - a <= high and high - low < 0.8
    assert held >= 925


async def test_the_manuals_case_is_sound(evals):
    manual = (cases.BUILT_IN.parents[2] / "docs/evals.md").read_text()
    example = manual.partition("```yaml\n")[2].partition("```")[0]
    code, output, _ = await evals.eval("--check", example=example)
    assert code == 0 and "passes 1 of 1" in output and "fails 1 of 1" in output
