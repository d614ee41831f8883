"""Docker and Podman, beyond the contract. Runs under `ops/test podman` and `ops/test docker`."""

import dataclasses
import functools
import socket

import pytest
import test_story
from test_backends import make, sh  # noqa: F401

from mom.config import Config
from mom.sandbox import Options, SandboxError
from mom.sandbox.backend import call
from mom.sandbox.choice import choose
from mom.sandbox.engine import name_of
from mom.sandbox.network import CLOSED
from rig import API_KEY, APP_TOKEN, BOT_TOKEN
from rig.backends import ENGINE, backend_named, site

# ruff: noqa: F811


@pytest.fixture
async def launch_here(launch):
    yield functools.partial(launch, MOM_SANDBOX=ENGINE, **Config.load().engine_env)
    for container in sorted((await call(ENGINE, "ps", "--all", "--format={{.Names}}")).split()):
        await call(ENGINE, "rm", "--force", container)  # each before its gate


async def test_the_main_story(launch_here):
    story = test_story.test_a_skill_goes_from_one_channel_through_review_to_another
    await story(launch_here, "openai/gpt-4o")


async def test_installs_outlast_a_kill_and_no_key_reaches_the_engine(launch_here):
    mom = await launch_here()
    await test_story.test_pip_and_npm_installs_last(mom)
    known = await call(ENGINE, "inspect", *(await call(ENGINE, "ps", "--quiet")).split())
    known += await mom.shell("env; cat /proc/[0-9]*/environ | tr '\\0' ' '")
    assert not [key for key in (API_KEY, APP_TOKEN, BOT_TOKEN) if key in known]


async def test_installs_outlast_a_change_of_settings_and_of_image(make):
    sandbox, images = make(), await call(ENGINE, "images", "--quiet")
    await sh(sandbox, "echo kept > /etc/mark")
    for options, devices in ((Options(network=False), "lo"), (Options(memory_mb=999), "eth0\nlo")):
        await sandbox.stop()
        sandbox.options = options
        assert await sh(sandbox, "cat /etc/mark; ls /sys/class/net") == f"kept\n{devices}"
    await sandbox.stop()
    later = make(backend=choose(ENGINE, dataclasses.replace(site(), image="debian:bookworm-slim")))
    later.options = sandbox.options
    assert await sh(later, "cat /etc/mark") == "kept"
    await later.reset()
    assert await call(ENGINE, "images", "--quiet") == images
    with pytest.raises(SandboxError, match="The image needs nft"):
        await sh(later, "true")


async def test_a_stop_leaves_nothing_running_and_a_removal_nothing_at_all(make):
    await sh(sandbox := make(), "sleep 600 & echo")
    await sandbox.stop()
    assert await call(ENGINE, "ps", "--quiet") == ""
    await sandbox.remove()
    assert await call(ENGINE, "ps", "--quiet", "--all") == ""


async def test_private_ranges_and_the_host_are_closed_unless_opened(make, tmp_path):
    # The canary's address is on the loopback device of the suite's own network namespace.
    await call("ip", "address", "replace", "10.7.0.1/32", "dev", "lo")
    with socket.create_server(("10.7.0.1", 0)) as canary:
        knock = f"(: </dev/tcp/10.7.0.1/{canary.getsockname()[1]}) 2>&- && echo open || echo shut"
        assert await sh(make("closed"), knock) == "shut"
        assert await sh(make("opened", open_ranges=("10.7.0.0/16",)), knock) == "open"
    rules = await call(
        ENGINE, "exec", f"{name_of(tmp_path / 'closed')}-gate", "nft", "list ruleset"
    )
    rejected = rules.partition("dport 53 accept")[2].partition("reject")[0]
    assert all(network in rejected for network in CLOSED) and rules.count("policy drop") == 2


async def test_a_sandbox_that_exhausts_its_limits_stops_no_other(make):
    assert await backend_named(ENGINE).limits() == ["memory", "processes"]
    small, other = make("small", memory_mb=64, processes=32, disk_mb=16), make("other")
    hungry = "python3 -c 'b\"x\" * 200_000_000'"
    assert (await small.run(hungry, timeout=60)).code == 137
    assert await sh(small, "exec 2>&-; head -c 17M /dev/zero > f; stat -c %s f") == str(16 << 20)
    crowd = "sh -c 'for n in $(seq 64); do sleep 600 & done'"
    assert "Cannot fork" in await sh(small, crowd)
    assert await sh(other, f"{hungry} && {crowd} && echo fine") == "fine"
