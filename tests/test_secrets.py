import base64
import itertools
import json
import random
import re

import pytest
from driver import OTHER, bash, call, manual, until, write_skill

from mom.threads.masking import Mask
from rig import ALICE, GENERAL, Reply, user_id

VALUE = "plum/Jam+0123456789"


async def enter(mom, name="TOKEN", value=VALUE):
    asked = await mom.turn(bash(f"mom secret request {name}"))
    mom.script("woken")
    await mom.slack.click("Enter secret", ALICE, asked)
    await mom.slack.submit({"Value": value})
    await mom.finished("woken", asked)
    return asked


def assert_it_is_nowhere(mom):
    sent = [r.body for r in mom.model.requests] + [c.args for c in mom.slack.calls]
    assert VALUE not in json.dumps(sent) and VALUE not in mom.bot.log()
    own = [
        p for p in mom.home.rglob("*") if p.is_file() and not {"workspace", "system"} & set(p.parts)
    ]
    assert [p for p in own if VALUE.encode() in p.read_bytes()] == []


async def test_a_secret_reaches_its_channels_commands_and_nothing_else(mom):
    asked = await enter(mom)
    assert "$TOKEN" in mom.last.user_text and not mom.slack.button("Enter secret")
    await mom.restart()
    printing = 'echo ${#TOKEN} $TOKEN; echo "me:$TOKEN" | base64; echo $TOKEN | tee MEMORY.md f'
    output = await mom.shell(f"{printing}; mom attach f; mom secret list", within=asked)
    assert output.startswith(
        f"{len(VALUE)} [secret TOKEN]\nbWU6[secret TOKEN #"
    ) and output.endswith("TOKEN")
    assert list(mom.slack.space.file_data.values()) == [b"*" * len(VALUE) + b"\n"]
    await mom.turn(text=f"is it {VALUE}?")
    assert await mom.shell("echo ${#TOKEN}; mom secret list", channel=OTHER) == "0\nNone."
    assert (mom.home / "secret.key").stat().st_mode & 0o777 == 0o600
    assert_it_is_nowhere(mom)
    await mom.turn(bash("mom secret rm TOKEN"), bash("echo ${#TOKEN}"))
    assert mom.last.tool_results[0].text == "0"


async def test_a_secret_that_the_model_spells_out_is_not_streamed(mom):
    await enter(mom, value="correct horse battery staple")
    mom.script(
        Reply("It is correct horse battery staple. " + "More. " * 20 + "End.", token_delay=0.1)
    )
    message = await mom.finished("End.", await mom.slack.mention("go"))
    assert "It is [secret TOKEN]." in message.visible
    assert not any("horse" in text for _, text in message.versions)


async def test_a_mask_never_replaces_the_value(mom):
    await enter(mom)
    await mom.turn(
        bash('echo "key=$TOKEN" > conf'),
        call("write", path="conf", content="key=[secret TOKEN]\na=1\n"),
        call("edit", path="conf", oldText="[secret TOKEN]\na=1", newText="[secret TOKEN]\na=2"),
        bash("echo 'key=[secret TOKEN]' > conf"),
    )
    assert "only stands for a secret" in mom.last.tool_results[0].text
    await mom.turn(call("write", path="report", content="It logged [secret TOKEN]"))
    assert (mom.workspace() / "report").read_text() == "It logged [secret TOKEN]"
    assert "single quotes" in await mom.shell('mom schedule add --in 1h --if "echo $TOKEN" x')
    assert (mom.workspace() / "conf").read_text() == f"key={VALUE}\na=2\n"


async def test_skills_neither_hold_a_secret_nor_hide_that_they_lack_one(mom):
    readme = manual("api", "Calls it.\nsecrets: [TOKEN]")
    skill = write_skill("api", check='test -n "$TOKEN" || exit 77')
    asked = await mom.turn(skill, call("write", path="/skills/api/README.md", content=readme))
    await mom.sees("cannot tell without a secret", asked)
    assert "mom secret request TOKEN" in await mom.shell("api")
    await enter(mom)
    assert (
        await mom.shell("api; mom skills check api")
        == "hello\nThe check cannot tell without a secret."
    )
    await mom.sees("secret, at key line 1", await mom.turn(bash("echo $TOKEN > /skills/api/key")))
    assert "key" not in mom.bot.git("ls-tree", f"channel/{GENERAL}:api")


async def test_bad_names_values_and_people(mom):
    assert "in capitals" in await mom.shell("mom secret request LD_PRELOAD")
    asked = await mom.turn(bash("mom secret request TOKEN"))
    await mom.slack.click("Enter secret", ALICE, asked)
    assert "6 to" in (await mom.slack.submit({"Value": "abc"})).response["errors"]["value"]
    mom.slack.space.add_user(guest := user_id(3), "gus", is_restricted=True)
    await mom.slack.click("Enter secret", guest, asked)
    await until(lambda: "Sorry" in json.dumps(mom.slack.space.modals[-1]))


async def test_from_the_host_and_without_the_key(launch):
    mom = await launch(start=False)
    assert (await mom.bot.run("secret", "terminal", "TOKEN", stdin=VALUE + "\r\n"))[0] == 0
    mom.script(bash("echo ${#TOKEN}"), "done")
    await mom.bot.run("run", "go")
    assert mom.last.tool_results[0].text == str(len(VALUE))
    (mom.home / "secret.key").unlink()
    assert "Restore it" in (await mom.bot.run("run", "go"))[2]


@pytest.mark.parametrize("seed", range(10))
async def test_masking_does_not_depend_on_where_text_is_cut(seed):
    rng, mask = random.Random(seed), Mask({"A": VALUE, "B": VALUE + "-longer", "C": "ééééééé"})
    text = "".join(rng.choices([VALUE, "-longer", "plum", " ", "é" * 7, "x"], k=200))
    cuts = [0, *sorted(rng.sample(range(len(text)), 150)), len(text)]
    pieces = [text[a:b] for a, b in itertools.pairwise(cuts)]
    shown, held = "", ""
    for piece in pieces:
        more, held = mask.hide_start(held + piece)
        shown += more
    assert shown + mask.hide(held) == mask.hide(text) and mask.restore(mask.hide(text)) == text

    async def as_file():
        for piece in pieces:
            yield piece.encode()

    data = b"".join([piece async for piece in mask.hide_in_file(as_file())])
    assert len(data) == len(text.encode()) and b"Jam" not in data


def test_a_secret_cut_by_a_tools_limit_is_masked_too():
    text = f"{VALUE[5:]} between {VALUE[:12]}\n[Truncated]"
    assert (
        Mask({"A": VALUE}).hide_excerpt(text)
        == "[secret A in part] between [secret A in part]\n[Truncated]"
    )


def test_parts_of_a_key_file_and_wrapped_base64_are_masked():
    key = base64.b64encode(random.Random(0).randbytes(48)).decode()
    value = json.dumps({"type": "account", "private_key": f"-----BEGIN-----\n{key}\n"}, indent=2)
    mask = Mask({"A": value})
    assert key not in mask.hide(" ".join(value.split()) + json.loads(value)["private_key"])
    left = re.split(r"\[.*?\]", mask.hide(base64.encodebytes(value.encode()).decode()))
    assert max(map(len, left)) < 16
