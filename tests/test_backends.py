"""What every back end must do. `ops/test podman`, and the like, run this on the others."""

import asyncio
import contextlib
import dataclasses
import os
import socket
import sys

import pytest
from driver import until

from mom.sandbox import Options, Printed, Sandbox, SandboxError, SkillFile
from mom.sandbox.choice import choose
from rig.backends import ENGINE, backend_named, site

ISOLATED = ENGINE or "bubblewrap"


async def sh(sandbox, command):
    return (await sandbox.run(command, timeout=120)).tail.decode().strip()


@pytest.fixture
async def make(tmp_path):
    """Makes sandboxes of a back end that isolates. Their `options` can be changed."""
    async with contextlib.AsyncExitStack() as stack:

        def make(folder="channel", backend=None, answer=None, **options):
            backend = backend or backend_named(ISOLATED)
            sandbox = Sandbox(backend, tmp_path / folder, lambda: sandbox.options, answer)
            sandbox.options = Options(**options)
            stack.push_async_callback(sandbox.remove)
            return sandbox

        yield make


async def test_files_and_commands_meet_and_outlast_a_stop_and_a_reset(any_sandbox):
    await any_sandbox.write("d/f", b"one")
    await any_sandbox.put_skills([("hi", "", [SkillFile("run", 0o100755, b"#!/bin/sh\necho hi")])])
    await any_sandbox.stop()
    await any_sandbox.reset()
    assert await sh(any_sandbox, "cat d/f; hi") == "onehi"


async def test_a_copy_with_unseen_changes_is_never_overwritten(any_sandbox):
    files = [SkillFile("a", 0o100644, b"1")]
    digest = (await any_sandbox.put_skills([("s", "", files)]))["s"]
    await sh(any_sandbox, "echo 2 > $MOM_SKILLS/s/a")
    assert any_sandbox.changed_skills == {"s"}
    assert await any_sandbox.put_skills([("s", digest, files)]) == {"s": None}


async def test_a_sandbox_that_dies_comes_back(any_sandbox):
    with pytest.raises(SandboxError, match="stopped"):
        await sh(any_sandbox, "echo kept > f; kill -9 $PPID")
    assert await sh(any_sandbox, "cat f") == "kept"


async def test_setup_runs_once_however_many_race(any_sandbox):
    setup = SkillFile("setup", 0o100755, b"#!/bin/sh\nsleep 0.2; echo x >> ../../workspace/runs")
    run = SkillFile("run", 0o100755, b"#!/bin/sh\ncat runs")
    await any_sandbox.put_skills([("s", "", [setup, run])])
    assert await asyncio.gather(*(sh(any_sandbox, "s") for _ in range(4))) == ["x"] * 4
    assert await sh(any_sandbox, "echo >> $MOM_SKILLS/s/setup; s") == "x\nx"


async def test_any_bytes_pass_both_ways(any_sandbox):
    data = bytes(range(256)) + b"\x10\x11\r\n" * 99 + os.urandom(5 * 2**20)  # with keys to detach
    await any_sandbox.write("f", data)
    assert (await any_sandbox.read("f")).data == data


async def test_a_timeout_or_a_stop_ends_what_a_command_started(any_sandbox):
    hold = "flock lock sh -c 'touch held; sleep 600' & until rm held 2>&-; do sleep 0.05; done"
    await sh(any_sandbox, f"{hold}; echo")
    await any_sandbox.stop()
    assert await sh(any_sandbox, "flock -w 60 lock echo free") == "free"
    assert (await any_sandbox.run("setsid -w flock lock sleep 600", timeout=0.5)).timed_out
    assert await sh(any_sandbox, "flock -w 60 lock echo free") == "free"


async def test_commands_get_their_variables_and_reach_the_harness(make):
    async def answer(ask):
        return Printed(" ".join(ask.argv).upper())

    sandbox = make(answer=answer, env={"WORD": "quince"})
    assert await sh(sandbox, "mom say $WORD $PWD $(id -u)") == "SAY QUINCE /WORKSPACE 0"


async def test_an_idle_sandbox_stops_unless_something_was_left_running(make):
    busy, idle = make("busy", idle_seconds=0.2), make("idle", idle_seconds=0.4)
    await sh(busy, "sleep 600 & echo")
    await sh(idle, "true")
    await until(lambda: not idle.running)
    assert busy.running
    assert await sh(idle, "echo back") == "back"


async def test_a_reset_drops_installs_and_skills_set_themselves_up_again(make):
    sandbox = make()
    setup = SkillFile("setup", 0o100755, b"#!/bin/sh\necho ready > /etc/made")
    run = SkillFile("run", 0o100755, b"#!/bin/sh\ncat /etc/made")
    await sandbox.put_skills([("s", "", [setup, run])])
    assert await sh(sandbox, "s; rm /usr/bin/python3") == "ready"
    await sandbox.reset()
    assert await sh(sandbox, "test -e /etc/made || s") == "ready"


async def test_removing_leaves_nothing_and_follows_no_link(make, tmp_path):
    (canary := tmp_path / "canary").write_text("x")
    sandbox = make()
    await sh(sandbox, f"ln -s {tmp_path} link; mkdir d; touch d/f /etc/mark; chown -R 7 d")
    await sandbox.remove()
    assert list(tmp_path.iterdir()) == [canary]
    assert await sh(sandbox, "ls -A; ls /etc | grep -x mark") == ""


async def test_the_same_channel_in_two_homes_shares_nothing(make):
    one, other = make("a/channels/C1"), make("b/channels/C1")
    await sh(one, "touch mark /skills/.mark /etc/mark /tmp/mark; sleep 987 & echo")
    look = "ls -A . /skills /etc /tmp | grep -x '.\\?mark'; pgrep -x -f 'sleep 987'"
    assert await sh(other, look) == ""
    assert len((await sh(one, look)).split()) == 5


async def test_nothing_of_the_host_is_in_reach(make, tmp_path):
    (canary := tmp_path / "canary").write_text("x")
    here = site()  # even what the launcher itself is given must stay outside
    here = dataclasses.replace(here, plain_env={**here.plain_env, "CANARY": "quince-42"})
    sandbox = make(backend=choose(ISOLATED, here))
    search = "grep -rlas 'quince-4[2]' /proc/[0-9]*/{environ,cmdline} /etc /run /root"
    assert await sh(sandbox, f"{search}; ls {canary} /run/secrets/*/* 2>&-") == ""
    with socket.create_server(("127.0.0.1", 0)) as server:
        knock = f"(: </dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2>&- || echo shut"
        assert await sh(sandbox, knock) == "shut"
    assert await sh(sandbox, "test -w /proc/sys/kernel/core_pattern || echo shut") == "shut"
    capabilities = int((await sh(sandbox, "grep CapPrm /proc/self/status")).split()[1], 16)
    net_admin, net_raw, sys_admin = 1 << 12, 1 << 13, 1 << 21
    assert not capabilities & (net_admin | net_raw | sys_admin)
    assert await sh(sandbox, "grep NoNewPrivs /proc/self/status") == "NoNewPrivs:\t1"


async def test_a_launch_copes_with_what_a_killed_mom_left(make, tmp_path):
    first = f"""if True:
        import asyncio, os, pathlib
        from mom.sandbox import Sandbox
        from rig.backends import backend_named

        async def main():
            sandbox = Sandbox(backend_named("{ISOLATED}"), pathlib.Path("{tmp_path}/channel"))
            await sandbox.run("echo kept > f; sleep 987 & echo", timeout=60)
            os.kill(os.getpid(), 9)

        asyncio.run(main())
    """
    tests = os.path.dirname(__file__)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", first, cwd=tests)
    assert await process.wait() == -9
    assert await sh(make(), "cat f; pgrep -x -f 'sleep 987'") == "kept"


async def test_a_program_that_is_called_off_while_starting_does_not_live_on(any_sandbox):
    async def talk():
        async with any_sandbox.program("exec sleep 7654", {}):
            await asyncio.Future()

    await any_sandbox.start()
    for _ in range(6):
        task = asyncio.create_task(talk())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    none_left = "while grep -qsa '^sleep.7654' /proc/[0-9]*/cmdline; do sleep 0.1; done"
    assert not (await any_sandbox.run(none_left, timeout=30)).timed_out
