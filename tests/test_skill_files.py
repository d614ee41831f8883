"""Skills as people really write them, and moving them in and out."""

import random
import subprocess

import pytest
from driver import bash, until
from skills_ref import validate

from mom.sandbox import SkillFile
from mom.skills.format import SkillError, check_files, describe

PLAIN, LINK = 0o100644, 0o120000
FORMS = {
    "plain": "---\nname: plain\ndescription: Use it: now\n---\nbody\n---\nmore",
    "quoted": '---\nname: A b\ndescription: "Use it: now"\nallowed-tools: [Bash, Read]\n---\n',
    "folded": "---\ndescription: >-\n  Use it:\n  now\nv: 1.10\nmetadata: {a: {b: [1]}}\n---\n",
    "literal": "---\ndescription: |\n  Use it:\n  now\n---",
    "windows": "\ufeff\r\n--- \r\nName: x\r\nDescription: 'Use it: now'\r\n\r\n---\r\nbody\r\n",
    "unbalanced": '---\ndescription: "Use it: now"\nmetadata: {"a": {"b": 1}\n---\n{baseDir}/x',
}


@pytest.mark.parametrize("form", FORMS)
def test_front_matter_in_the_wild(form):
    files = [
        SkillFile("README.md", PLAIN, b"for people"),
        SkillFile("skill.md", PLAIN, FORMS[form].encode()),
    ]
    skill = describe(form, files)
    assert (skill.description, skill.manual) == ("Use it: now", "skill.md")


@pytest.mark.parametrize("seed", range(10))
def test_any_bytes_give_a_skill_or_a_reason(seed):
    rng = random.Random(seed)
    pieces = [
        b"---\n",
        b"description: ",
        b"x",
        b"\n",
        b"  ",
        b"[" * 300,
        b"{",
        b"'",
        b"&a ",
        b"*a",
        b"\xff",
        b"? ",
        b"\0",
    ]
    for _ in range(200):
        data = b"---\n" + b"".join(rng.choices(pieces, k=rng.randrange(12))) + b"\n---\n"
        try:
            description = describe("s", [SkillFile("README.md", PLAIN, data)]).description
        except SkillError as error:
            assert "no description" in str(error)
        else:
            assert description and "\n" not in description


@pytest.mark.parametrize(
    "files",
    [
        [("../x", PLAIN, "")],
        [("/x", PLAIN, "")],
        [("a/.GIT/config", PLAIN, "")],
        [("a\nb", PLAIN, "")],
        [("x", 0o160000, "")],
        [("d", LINK, "."), ("d/x", PLAIN, "")],
        [("here", LINK, "."), ("out", LINK, "here/..")],
        [("out", LINK, "/etc")],
    ],
)
def test_files_that_must_not_reach_the_host(files):
    with pytest.raises(SkillError):
        check_files([SkillFile(path, mode, data.encode()) for path, mode, data in files])


async def test_import_runs_nothing_and_export_is_valid(launch, tmp_path):
    mom, pack = await launch(start=False), tmp_path / "pack"
    files = {f"a/.curated/{name}/SKILL.md": text for name, text in FORMS.items()}
    files |= {
        "README.md": "# A pack",
        "a/.curated/plain/inner/SKILL.md": FORMS["plain"],
        "a/.curated/plain/setup": f"#!/bin/sh\ntouch {tmp_path}/ran",
        "z/z/z/plain/SKILL.md": FORMS["quoted"],
        "Odd_Name/skill.md": f"---\ndescription: {'long --- ' * 200}\n---\n",
        "empty/SKILL.md": "no front matter",
        "node_modules/x/SKILL.md": FORMS["plain"],
    }
    for path, text in files.items():
        (pack / path).parent.mkdir(parents=True, exist_ok=True)
        (pack / path).write_bytes(text.encode())
    (pack / "a/.curated/plain/setup").chmod(0o755)
    commit = "git init -q && git add -Af && git -c user.name=x -c user.email=x@x.test commit -qm x"
    subprocess.run(commit, shell=True, cwd=pack, check=True)

    code, output, _ = await mom.bot.run("skills", "import", f"file://{pack}")
    assert code == 0 and output.count("Imported") == 7 and "Imported odd-name" in output
    assert "Skipped empty: SKILL.md has no description" in output and "also called plain" in output
    assert (
        "100755" in mom.bot.git("ls-tree", "main", "plain/setup")
        and not (tmp_path / "ran").exists()
    )
    assert "/skills/unbalanced/x" in (mom.home / "skills/unbalanced/SKILL.md").read_text()
    assert (await mom.bot.run("skills", "import", str(pack)))[1].count("already there") == 7
    assert "neither a folder" in (await mom.bot.run("skills", "import", "nowhere"))[2]

    assert (await mom.bot.run("skills", "export", str(tmp_path / "out")))[0] == 0
    assert [validate(folder) for folder in (tmp_path / "out").iterdir()] == [[]] * 11


async def test_the_agents_import_goes_through_review(mom):
    make = "mkdir -p p/one; cd p; printf -- '---\\ndescription: One.\\n---\\n' > one/SKILL.md"
    commit = "git init -q; git add .; git -c user.name=x -c user.email=x@x.test commit -qm x"
    asked = await mom.turn(
        bash(f"{make}; {commit}; mom skills import file://$PWD; mom skills import .")
    )
    assert mom.last.tool_results[0].text.startswith("Imported one\nSkipped one")
    await until(lambda: "Add the skill one" in mom.slack.text(asked))
    assert "one" not in mom.bot.git("ls-tree", "--name-only", "main").split()
