import asyncio
import base64
import io
import json
import random
from pathlib import Path

import pytest
from PIL import Image

from mom.agent.records import Call
from mom.agent.tool import Toolbox, ToolError
from mom.tools import TOOLS, Bench
from mom.tools.replace import Edit, apply_edits

CASES = [json.loads(line) for line in Path(__file__).with_name("tool_cases.jsonl").open()]


def content(spec):
    if isinstance(spec, str):
        return spec.encode()
    if "base64" in spec:
        return base64.b64decode(spec["base64"])
    template, count = spec["repeat"]
    return "".join(template.replace("{n}", str(n)) for n in range(1, count + 1)).encode()


@pytest.fixture
def use(sandbox):
    tools = Toolbox(list(TOOLS.values()), Bench(sandbox, {}))
    return lambda tool, **arguments: tools.answer(Call("1", tool, json.dumps(arguments)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_recorded_case(case, sandbox, use, tmp_path):
    for name, spec in case["files"].items():
        await sandbox.write(name, content(spec))
    result, expect = await use(case["tool"], **case["args"]), case["expect"]
    assert result.failed == expect["error"], result.text
    assert [text for text in expect["contains"] if text not in result.text] == []
    assert [text for text in expect["lacks"] if text in result.text] == []
    for name, spec in expect["files"].items():
        path = tmp_path / "channel/workspace" / name
        assert (path.read_bytes() if path.exists() else None) == (
            spec if spec is None else content(spec)
        )


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ('“a” "a"', '"a"', "b", "“a” b"),  # an exact match beside a lookalike
        ("x² “q” y", '"q"', "z", "x² z y"),
        ("“a”  \nb", '"a"\nb', "c", "c"),
        ("“a”  \nb", '"a"', "c", "c  \nb"),
        ("“a” b", '"a" ', "c ", "c b"),
        ("a\r\nb", "\nb", "\nc", "a\r\nc"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("\ufeffa\n", "\ufeffa", "\ufeffb", "\ufeffb\n"),
        ("ﬁne “x”", 'fine "x"', "ok", "ok"),
        ("one\ntwo", "one", "o\rne", "o\nne\ntwo"),
    ],
)
def test_an_edit_changes_only_its_match(before, old, new, after):
    assert apply_edits(before.encode(), [Edit(old, new)]).decode() == after


@pytest.mark.parametrize(
    ("before", "old", "advice"),
    [
        ("abc", "  ", "not in the file"),
        ("ﬁ“x”", 'i"x"', "not in the file"),  # half a ligature
        ("x\n  if a:\n\tb\n", "if a:\n  b", "line 2"),
        ("a\nb\na\n", "a", "lines 1, 3"),
    ],
)
def test_a_failed_edit_says_how_to_succeed(before, old, advice):
    with pytest.raises(ToolError, match=advice):
        apply_edits(before.encode(), [Edit(old, "new")])


@pytest.mark.parametrize("seed", range(20))
def test_random_edits_keep_every_other_byte(seed):
    rng = random.Random(seed)
    noise = [
        b" ",
        b"\t",
        b"\n",
        b"\r\n",
        b"\xff ",
        *(c.encode() for c in "a\u00b2\ufb01\u2019\u8a9e"),
    ]
    before, after, edits = b"", b"", []
    for n in range(30):
        gap = b"".join(rng.choices(noise, k=rng.randrange(8)))
        word = rng.choice(['<{}"x">', "<{}\u201cx\u201d>", '<{}"x">  ']).format(n)
        changed = n == 0 or rng.random() < 0.5
        before += gap + word.encode()
        after += gap + (word.replace(word.rstrip(), f"[{n}]") if changed else word).encode()
        edits += [Edit(f'<{n}"x">', f"[{n}]")] * changed
    rng.shuffle(edits)
    assert apply_edits(before, edits) == after


async def test_edit_and_write_keep_mode_and_links(use):
    await use("bash", command="echo one > real; chmod 750 real; ln -s real link")
    await use("edit", path="link", edits={"oldText": "one", "newText": "two"})
    assert (
        await use("bash", command="stat -c %a real; readlink link; cat real")
    ).text == "750\nreal\ntwo"
    assert (await use("write", path="real", content=None)).failed
    assert (await use("read", path="real")).text == "two\n"


async def test_edits_of_one_file_from_many_threads_all_land(use):
    await use("write", path="f", content="".join(f"<{n}>" for n in range(20)))
    edits = ([{"oldText": f"<{n}>", "newText": "x"}] for n in range(20))
    await asyncio.gather(*(use("edit", path="f", edits=each) for each in edits))
    assert (await use("read", path="f")).text == "x" * 20


async def test_special_files_are_refused_rather_than_waited_for(use):
    await use("bash", command="mkfifo pipe")
    for result in (await use("read", path="pipe"), await use("write", path="pipe", content="x")):
        assert result.failed and "not a regular file" in result.text


async def test_read_counts_lines_exactly(use):
    await use("write", path="f", content="a\nb\n")
    assert (await use("read", path="f", limit=2)).text == "a\nb\n"
    assert "offset=2" in (await use("read", path="f", limit=1)).text
    assert (await use("read", path="f", offset=3)).failed
    await use("bash", command="seq 3000000 > big")
    assert (await use("read", path="big", offset=2_999_999)).text == "2999999\n3000000\n"


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP"])
async def test_images_are_known_by_content_and_shrunk(use, sandbox, kind):
    Image.new("RGB", (4000, 1000), "red").save(data := io.BytesIO(), kind)
    await sandbox.write("picture.txt", data.getvalue())
    result = await use("read", path="picture.txt")
    shown = Image.open(io.BytesIO(base64.b64decode(result.images[0].base64)))
    assert shown.size == (2000, 500) and result.images[0].media_type == Image.MIME[shown.format]
    await sandbox.write("cut", data.getvalue()[:40])
    assert (await use("read", path="cut")).failed


async def test_overflow_goes_to_a_bounded_file(use):
    result = await use("bash", command="seq 10000000")
    path = result.text.rpartition(" ")[2].rstrip("]")
    assert "10000000\n" in result.text and len(result.text) < 52_000
    assert (await use("read", path=path, limit=2)).text.startswith("1\n2\n")
    assert (await use("bash", command=f"stat -c %s {path}")).text == str(32 * 2**20)


async def test_output_keeps_its_order_and_loses_its_colours(use):
    result = await use("bash", command=r"echo a; printf '\e[31mb\e[0m\n' >&2; echo c")
    assert result.text == "a\nb\nc"


async def test_a_timeout_kills_the_whole_tree(use):
    escapes = "(setsid sleep 901 &); env -i setsid sleep 902 & (env -i sleep 903 &)"
    result = await use("bash", command=f"echo began; {escapes}; sleep 904", timeout=1)
    assert result.failed and "began" in result.text and "timeout" in result.text
    assert (
        await use("bash", command="while pgrep -x sleep; do :; done >/dev/null", timeout=20)
    ).text == "(no output)"


async def test_a_background_child_neither_holds_the_call_nor_dies(use):
    chatty = "(until [ -e go ]; do echo chatter; sleep 0.01; done; echo more && touch survived) &"
    assert not (await use("bash", command=f"{chatty} echo started", timeout=30)).failed
    wait = "touch go; until [ -e survived ]; do sleep 0.01; done"
    assert not (await use("bash", command=wait, timeout=30)).failed


async def test_the_optional_tools(use):
    make = "mkdir d; echo Needle > d/a.py; echo needle | tee .b d/c.py; echo c.py > .gitignore"
    await use("bash", command=make)
    assert (await use("ls")).text.split() == [".b", ".gitignore", "d/"]
    found = await use("grep", pattern="needle", ignoreCase=True)
    assert found.text.split() == ["./.b:1:needle", "./d/a.py:1:Needle"]
    assert (await use("find", pattern="*.py")).text.split() == ["d/a.py"]
    assert (await use("grep", pattern="$(touch x)", literal=True)).text == "(nothing found)"
    assert "more" in (await use("ls", limit=1)).text and (await use("ls", path="gone")).failed
