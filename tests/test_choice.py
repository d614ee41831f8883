"""Which back end `auto` picks, and what is said when one cannot run."""

import asyncio
import dataclasses
import os
import shutil

import pytest

from mom.sandbox import SandboxError
from mom.sandbox.choice import choose
from rig.backends import site


def with_engines(folder, **scripts):
    """A site whose PATH has only these stand-ins."""
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return dataclasses.replace(site(), plain_env={"PATH": str(folder)}, image="image")


async def test_auto_prefers_bubblewrap_and_asks_no_engine(tmp_path):
    asked = tmp_path / "asked"
    backend = choose("auto", with_engines(tmp_path, podman=f": > {asked}; echo {{}}"))
    await backend.check()
    assert backend.name == "bubblewrap" and not asked.exists()


@pytest.mark.parametrize(
    ("engines", "said"),
    [
        ({"podman": "echo {}", "docker": "echo {}"}, "The podman sandbox is ready"),
        ({"podman": "exit 125", "docker": "echo {}"}, "The docker sandbox is ready"),
        ({"docker": """echo '{"ServerErrors": ["down"]}'"""}, "podman or docker would do"),
    ],
)
async def test_auto_falls_back_to_an_engine_and_never_to_the_host(tmp_path, engines, said):
    env = with_engines(tmp_path, **engines).plain_env | {"MOM_HOME": str(tmp_path)}
    (tmp_path / "git").symlink_to(shutil.which("git"))
    # With one id and no range of them, bubblewrap's namespaces cannot be made.
    command = [
        shutil.which("unshare"),
        "--map-root-user",
        os.environ["MOM_BIN"],
        "sandbox",
        "build",
    ]
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    lines = (await process.communicate())[0].decode().splitlines()
    assert said in lines[-1] and (len(lines) == 1 or process.returncode == 0)


@pytest.mark.parametrize("name", ["podman", "docker", "kubernetes"])
async def test_an_engine_that_is_missing_or_down_is_named_in_one_line(tmp_path, name):
    with pytest.raises(SandboxError, match="is not on PATH"):
        await choose(name, with_engines(tmp_path)).check()
    down = dict.fromkeys(("podman", "docker", "kubectl"), "printf 'noise\\nrefused' >&2; exit 1")
    with pytest.raises(SandboxError, match=r"^Cannot use \w+ \(.*: refused\)\. .*\.$"):
        await choose(name, with_engines(tmp_path, **down)).check()
