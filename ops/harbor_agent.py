"""This checkout's mom as a Harbor agent, with the task's container for her sandbox.

From the checkout: PYTHONPATH=. harbor run --agent ops.harbor_agent:Mom --model PROVIDER/ID …
"""

import asyncio
import functools
import json
import re
import shlex
import subprocess
import tempfile
import uuid
from pathlib import Path

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

CHECKOUT = Path(__file__).resolve().parents[1]
PREFIX = "/installed-agent"
MOM = f"{PREFIX}/venv/bin/python -I {PREFIX}/venv/bin/mom"  # -I: the task may set PYTHONPATH
BASE_URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}

STANDING_INSTRUCTIONS = """\
This is a single task, and nobody can answer questions. Keep no MEMORY.md, and make no skills.
Commands and relative paths start in {folder}.
"""

# uv takes the image's Python if that is new enough, and otherwise downloads one.
INSTALL = f"""
set -e
export UV_NO_CONFIG=1 UV_NO_CACHE=1 UV_PYTHON_INSTALL_DIR={PREFIX}/python
chmod +x kit/uv
kit/uv venv --quiet --no-project --python '>=3.11' venv
kit/uv pip install --quiet --python venv --compile-bytecode --constraints kit/lock.txt kit/*.whl
"""

TURN = f"""
set -e
trap 'exit 130' INT
mkdir -p "$MOM_HOME"/{{bin,channels/terminal}} "$logs/threads"
echo $$ >"$MOM_HOME/turn.pid"
ln -s "$PWD" "$MOM_HOME/channels/terminal/workspace"
ln -s "$logs/threads" "$MOM_HOME/threads"

# mom gives commands few of her variables, but a task counts on its image's. This bash adds them.
{{
    echo "#!$BASH"
    (unset $private PATH PWD OLDPWD SHLVL; export -p)
    echo 'PATH=${{PATH#*:}}; exec "$BASH" "$@"'
}} >"$MOM_HOME/bin/bash"
chmod +x "$MOM_HOME/bin/bash"
PATH=$MOM_HOME/bin:$PATH

# Background processes end with the mom that owns the home, and the verifier may need them.
# So an idle chat owns it, until the container goes.
mkfifo "$MOM_HOME/silence"
exec 2>"$logs/mom.log"
setsid {MOM} chat <>"$MOM_HOME/silence" >/dev/null &
until grep -q '^mom, with' "$logs/mom.log" || ! kill -0 $! 2>&-; do sleep 0.1; done

exec {MOM} run --json <"$MOM_HOME/instruction" >"$logs/result.json"
"""

STOP = """
turn=$(<"$MOM_HOME/turn.pid") && kill -INT "$turn"
for _ in {1..100}; do kill -0 "$turn" && sleep 0.1 || break; done
"""

# Harbor decides by the type whether to verify a trial, to count it, and to try it again.
ERRORS: dict[str, type[Exception]] = {
    r"refused the key|_API_KEY is not set": base.AgentAuthenticationError,
    r"has no model|There is no provider": base.ModelNotFoundError,
    r"wants payment": base.ApiUsageLimitError,
    r"too long for the model": base.ContextWindowExceededError,
    r"is not answering|rejected the request|does not allow this": base.UnknownApiError,
}


@functools.cache
def kit(machine: str) -> tempfile.TemporaryDirectory[str]:
    """What a container installs from. Its uv is static, so the image needs no curl or pip."""
    folder = tempfile.TemporaryDirectory(prefix="mom-kit-")
    out, platform = Path(folder.name), f"--python-platform={machine}-unknown-linux-musl"
    subprocess.run(["uv", "build", "-q", "--wheel", "--out-dir", out, CHECKOUT], check=True)
    with tempfile.TemporaryDirectory() as target:
        subprocess.run(["uv", "pip", "install", "-q", platform, "-t", target, "uv"], check=True)
        (out / "uv").write_bytes(Path(target, "bin/uv").read_bytes())
    (out / "lock.txt").write_bytes((CHECKOUT / "ops/lock.txt").read_bytes())
    return folder


class Mom(base.BaseInstalledAgent):
    """`--agent-kwarg config=FILE` gives her a mom.yaml, for budgets and the like."""

    capabilities = AgentCapabilities(base_url=True, native_config=True)
    options_model = InstalledAgentOptions
    MODEL_CONNECTION = ModelConnectionSpec(
        api_key_destination_names={"gemini": "GEMINI_API_KEY"},
        base_url_destination_names=dict(BASE_URLS),
    )

    @staticmethod
    def name() -> str:
        return "mom"

    def get_version_command(self) -> str:
        return f"{MOM} --version"

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("git", "ca_certificates"))
        machine = (await self.exec_as_root(environment, "uname -m")).stdout.split()[-1]
        await environment.upload_dir((await asyncio.to_thread(kit, machine)).name, f"{PREFIX}/kit")
        await self.exec_as_root(environment, INSTALL, cwd=PREFIX)

    @base.with_prompt_template
    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        env, logs = self._variables(), shlex.quote(str(self.environment_logs_dir))
        await self._furnish(environment, env["MOM_HOME"], instruction)
        settings = f"logs={logs} private={shlex.quote(' '.join(env))}"
        try:
            turn = await environment.exec(settings + TURN, env=env)
        except asyncio.CancelledError:  # out of time: she must not work on beside the verifier
            await environment.exec(STOP, env=env)
            raise
        finally:
            await environment.exec(f"{MOM} usage --json >{logs}/usage.json", env=env)
        if turn.return_code:
            why = await environment.exec(f"grep . {logs}/result.json || tail -n 1 {logs}/mom.log")
            _raise_unless_budget(why.stdout or turn.stdout or turn.stderr or "")

    def populate_context_post_run(self, context: AgentContext) -> None:
        """`mom usage` also counts summaries, and a turn that was cut short."""
        try:
            days = json.loads((self.logs_dir / "usage.json").read_bytes())
        except (OSError, ValueError):
            return
        context.n_input_tokens = sum(day["input"] for day in days)
        context.n_output_tokens = sum(day["output"] for day in days)
        if not any(day["unpriced"] for day in days):
            context.cost_usd = sum(day["cost"] for day in days)
        context.n_cache_tokens = sum(
            json.loads(line).get("usage", {}).get("cache_read", 0)
            for transcript in self.logs_dir.glob("threads/*/*.jsonl")
            for line in transcript.read_bytes().split(b"\n")[:-1]  # the last may be unfinished
        )

    def _variables(self) -> dict[str, str]:
        connection = self.model_connection
        if connection.user_supplied_base_url and connection.provider not in BASE_URLS:
            raise ValueError("mom takes a base URL only for anthropic/ and openai/ models.")
        home = f"{PREFIX}/homes/{uuid.uuid4().hex[:8]}"  # a task may have several steps
        own = {"MOM_HOME": home, "MOM_CACHE_DIR": f"{home}/cache", "MOM_SANDBOX": "host"}
        return {**connection.env, **own, "MOM_MODEL": self.model_name or ""}

    async def _furnish(self, environment: BaseEnvironment, home: str, instruction: str) -> None:
        """Make a home that the task's user owns. Text travels as files, past any shell."""
        found = await self.exec_as_agent(environment, "id -u; pwd")
        user, folder = found.stdout.splitlines()[-2:]
        config = self.config_source or {}
        files = {
            "instruction": instruction,
            "AGENTS.md": STANDING_INSTRUCTIONS.format(folder=folder),
            "mom.yaml": config.read_text("utf-8")
            if isinstance(config, Path)
            else json.dumps(config),
        }
        await self.exec_as_root(environment, f"mkdir -p {home}")
        with tempfile.TemporaryDirectory() as staged:
            for name, text in files.items():
                Path(staged, name).write_text(text, "utf-8")
            await environment.upload_dir(staged, home)
        await self.exec_as_root(environment, f"chown -R {int(user)} {home}")


def _raise_unless_budget(output: str) -> None:
    """A turn that a budget ended is an attempt like any other."""
    try:  # what comes before the last paragraph is the model's, and could say anything
        notice = json.loads(output)["answer"].rpartition("\n\n")[2]
    except ValueError:
        notice = output.strip()
    if not notice.startswith("I stopped at"):
        errors = (error for words, error in ERRORS.items() if re.search(words, notice))
        raise next(errors, base.NonZeroAgentExitCodeError)(notice)
