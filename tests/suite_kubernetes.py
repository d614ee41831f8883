"""Kubernetes, beyond the contract. Runs under `ops/test kubernetes`, with mom's own rights."""

import dataclasses
import json
import os

import pytest
from driver import OTHER, bash, until
from test_backends import make, sh  # noqa: F401
from test_story import LOG, SKILL

from mom.config import Config
from mom.sandbox import Options, SandboxError
from mom.sandbox.backend import call
from mom.sandbox.choice import choose
from mom.sandbox.engine import name_of
from mom.sandbox.network import CLOSED
from rig import API_KEY, APP_TOKEN, BOT_TOKEN, GENERAL
from rig.backends import site

# ruff: noqa: F811


async def admin(*arguments):
    return await call("kubectl", f"--kubeconfig={os.environ['ADMIN_KUBECONFIG']}", *arguments)


async def spec_of(kind, folder):
    return json.loads(await admin("get", kind, name_of(folder), "--output=json"))["spec"]


async def test_the_main_story_with_a_pod_deleted_on_the_way(launch):
    settings = f"{{sandbox: kubernetes, image: '{site().image}'}}"
    mom = await launch(settings, **Config.load().engine_env)
    summarise, summary = f"{LOG}; log-summary /tmp/app.log", "error 2\ninfo 1"
    asked = await mom.turn(SKILL, bash(f"echo kept > f; {summarise}"))
    assert mom.last.tool_results[0].text == summary
    card = await mom.card(asked)
    await until(lambda: "check passed" in card.visible)
    assert "not found" in await mom.shell("log-summary", channel=OTHER)
    await mom.approve(asked)
    assert await mom.shell(summarise, channel=OTHER) == summary

    known = await admin("get", "pods", "--output=json") + await mom.shell("env")
    assert not [key for key in (API_KEY, APP_TOKEN, BOT_TOKEN) if key in known]

    again = f"command -v jq; cat f; {summarise}"
    await admin("delete", "pod", name_of(mom.home / "channels" / GENERAL))
    assert await mom.shell(again, within=asked) == f"kept\n{summary}"
    await mom.restart(kill=True)
    assert await mom.shell(again, within=asked) == f"kept\n{summary}"
    # Nobody is left to delete this one, so it must end by itself.
    orphan = f"pod/{name_of(mom.home / 'channels' / OTHER)}"
    await admin("wait", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=200s", orphan)


async def test_a_pod_is_confined_and_goes_when_its_sandbox_stops(make, tmp_path):
    sandbox, folder = make(memory_mb=64, disk_mb=500), tmp_path / "channel"
    assert (await sandbox.run("python3 -c 'b\"x\" * 200_000_000'", timeout=60)).code == 137
    pod = await spec_of("pod", folder)
    assert [volume["name"] for volume in pod["volumes"]] == ["files"]  # and so no token
    assert (await spec_of("pvc", folder))["resources"]["requests"] == {"storage": "500Mi"}
    await sandbox.stop()
    await admin("wait", "--for=delete", "--timeout=120s", f"pod/{name_of(folder)}")
    await sandbox.remove()
    assert name_of(folder) not in await admin("get", "pvc,networkpolicy")


async def test_the_policy_follows_the_settings(make, tmp_path):
    """Read only: this cluster's network does not enforce policies."""
    await sh(sandbox := make(open_ranges=("10.7.0.1/16",)), "true")
    policy = await spec_of("networkpolicy", tmp_path / "channel")
    selector = "=".join(*policy["podSelector"]["matchLabels"].items())
    assert len((await admin("get", "pod", "-o", "name", "--selector", selector)).split()) == 1
    internet, *opened = (peer["ipBlock"] for peer in policy["egress"][0]["to"])
    assert set(CLOSED) <= set(internet["except"]) and {"cidr": "10.7.0.0/16"} in opened
    await sandbox.stop()
    sandbox.options = Options(network=False)
    await sh(sandbox, "true")
    policy = await spec_of("networkpolicy", tmp_path / "channel")
    assert policy["policyTypes"] == ["Ingress", "Egress"]
    assert not policy.get("ingress") and not policy.get("egress")


@pytest.mark.parametrize(("image", "said"), [("", "needs an image"), ("A::", "InvalidImageName")])
async def test_a_bad_image_is_named(make, image, said):
    sandbox = make(backend=choose("kubernetes", dataclasses.replace(site(), image=image)))
    with pytest.raises(SandboxError, match=said):
        await sandbox.start()


@pytest.mark.parametrize("right", ["get secrets", "create pods --namespace=mom", "list nodes"])
async def test_mom_has_no_other_rights(right):
    with pytest.raises(SandboxError, match=r"exited with 1|not namespace scoped"):
        await call("kubectl", "auth", "can-i", *right.split())
