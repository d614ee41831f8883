"""ops/harbor_agent.py, through `harbor run` and Docker. Runs under `ops/test harbor`."""

import asyncio
import json
import os
import shutil
import ssl
from pathlib import Path

import pytest

from mom.sandbox.backend import call
from rig import API_KEY, Model, Reply, ToolCall, in_order

CHECKOUT = Path(__file__).parents[1]
INSTRUCTION = (
    """--help $(touch /app/oops) `touch /app/oops` 'single' "double" \\n é\nSecond line."""
)

# The host's network is the engine's private one, where the scripted model listens on loopback.
COMPOSE = f"""
services:
  main:
    network_mode: host
    environment: {{SSL_CERT_FILE: /trusted.pem, GREETING: "it's me", PYTHONPATH: /app}}
    volumes: ["{ssl.get_default_verify_paths().cafile}:/trusted.pem:ro"]
"""
DOCKERFILE = """
FROM debian:bookworm-slim
RUN apt-get update -qq && apt-get install -qq --no-install-recommends python3
RUN useradd -m worker && install -d -o worker /app
WORKDIR /app
"""
WROTE_DONE = '[ "$(ls -A /app)" = done ]'


def bash(command, **more):
    return Reply(calls=[ToolCall("bash", {"command": command})], **more)


@pytest.fixture(scope="module")
def image():
    async def build():
        await call("sh", "-c", 'echo "$0" | docker build -q -t mom-harbor-task -', DOCKERFILE)

    plugins = Path(os.environ["DOCKER_CONFIG"], "cli-plugins")
    plugins.mkdir(parents=True, exist_ok=True)
    (plugins / "docker-compose").symlink_to(shutil.which("docker-compose"))
    asyncio.run(build())
    return "mom-harbor-task"


@pytest.fixture
async def model():
    async with Model() as model:
        yield model


@pytest.fixture
def trial(image, model, tmp_path):
    """Runs a task whose verifier is the shell condition `check`. Gives the result and the logs."""

    async def trial(check, *options, agent="", name="openai/gpt-4o", key=API_KEY):
        files = {
            "instruction.md": INSTRUCTION,
            "task.toml": f'[agent]\n{agent}\n[environment]\ndocker_image = "{image}"\n',
            "environment/docker-compose.yaml": COMPOSE,
            "tests/test.sh": f"#!/bin/bash\n{check}\necho $((!$?)) >/logs/verifier/reward.txt\n",
        }
        for path, text in files.items():
            (file := tmp_path / "task" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        provider = name.partition("/")[0].upper()
        env = os.environ | {
            "PYTHONPATH": str(CHECKOUT),
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            f"{provider}_API_KEY": key,
            f"{provider}_BASE_URL": model.url + ("/v1" if provider == "OPENAI" else ""),
        }
        command = f"harbor run -a ops.harbor_agent:Mom -m {name} -p task -o jobs --no-delete -qy"
        run = await asyncio.create_subprocess_exec(
            *command.split(), *options, cwd=tmp_path, env=env
        )
        await run.wait()
        [result] = tmp_path.glob("jobs/*/*/result.json")
        return json.loads(result.read_text()), result.parent / "agent"

    return trial


def outcome(result):
    error, verdict = result["exception_info"], result["verifier_result"]
    print(error)
    return error and error["exception_type"], verdict and verdict["rewards"]["reward"]


async def test_a_task_is_solved_in_its_own_folder_and_its_server_lives_on(trial, model):
    spent = {"input_tokens": 600, "output_tokens": 10, "cached_tokens": 400}
    model.script = in_order(
        Reply(calls=[ToolCall("write", {"path": "done", "content": "served"})], **spent),
        bash('python3 -m http.server -b 127.0.0.1 8765 & sleep 1; echo "in $PWD"; env', **spent),
        Reply("Done.", **spent),
    )
    fetch = "import urllib.request as u; u.urlopen('http://127.0.0.1:8765/done')"
    result, logs = await trial(f'{WROTE_DONE} && python3 -c "{fetch}"')
    assert outcome(result) == (None, 1)
    assert INSTRUCTION in model.requests[0].user_text
    seen = model.requests[-1].tool_results[0].text
    assert "in /app\n" in seen and "GREETING=it's me" in seen and "API_KEY" not in seen
    used = result["agent_result"]
    assert [used[f"n_{kind}_tokens"] for kind in ("input", "cache", "output")] == [3000, 1200, 30]
    assert used["cost_usd"] == pytest.approx(json.loads((logs / "result.json").read_text())["cost"])
    assert "Done." in next(logs.glob("threads/terminal/*.jsonl")).read_text()
    assert not [f for f in logs.parent.rglob("*") if f.is_file() and API_KEY in f.read_text()]


async def test_a_turn_that_a_budget_ends_is_verified_and_need_not_be_roots(trial, model):
    model.script = lambda _: bash("whoami >done", text="It refused the key.")
    check, budget = f"{WROTE_DONE} && grep worker /app/done", 'config={"budget": {"steps": 2}}'
    result, _ = await trial(
        check, "--ak", budget, agent='user = "worker"', name="anthropic/claude-sonnet-5-6"
    )
    assert outcome(result) == (None, 1) and len(model.requests) == 2


async def test_a_wrong_key_is_an_error_and_no_score(trial):
    result, _ = await trial("true", key="wrong-key")
    assert outcome(result) == ("AgentAuthenticationError", None)


async def test_a_turn_that_runs_out_of_time_is_stopped_and_counted(trial, model):
    model.script = lambda _: bash("while :; do touch done; sleep 0.2; done", input_tokens=77)
    result, _ = await trial(
        "rm /app/done && sleep 2 && [ ! -e /app/done ]", agent="timeout_sec = 30"
    )
    assert outcome(result) == ("AgentTimeoutError", 1)
    assert result["agent_result"]["n_input_tokens"] == 77
