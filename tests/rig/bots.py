"""Start, stop and weigh a bot that runs as a subprocess against the stand-ins."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import ClassVar

import psutil

from .common import now, wait_for
from .model import API_KEY, Model
from .model_types import Reply, ToolCall
from .slack import Slack
from .slack_state import APP_TOKEN, BOT_TOKEN


class Bot:
    """A subclass says how to launch one bot. `root` is a scratch directory and its HOME."""

    name: ClassVar[str]
    shell_tool: ClassVar[str] = "bash"
    threaded: ClassVar[bool] = True  # False: it answers in the channel, one conversation each

    def __init__(self, slack: Slack, model: Model, root: Path) -> None:
        self.slack, self.model, self.root = slack, model, root
        self.env: dict[str, str] = {}  # laid over the launcher's own variables
        self.log_path = root / "bot.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.started_at = 0.0

    @classmethod
    def install(cls) -> None:
        """Fetch the bot if it is missing. The only step that may use the network."""

    @classmethod
    def version(cls) -> str:
        return "unknown"

    def configure(self) -> dict[str, str]:
        """Write any configuration files, and return the bot's environment variables."""
        raise NotImplementedError

    def command(self) -> list[str]:
        raise NotImplementedError

    def skills_dir(self) -> Path:
        raise NotImplementedError

    def add_skill(self, name: str, description: str) -> None:
        folder = self.skills_dir() / name
        folder.mkdir(parents=True)
        header = f"---\nname: {name}\ndescription: {description}\n---\n"
        (folder / "SKILL.md").write_text(f"{header}\n# {name}\n\nRun `./run`.\n")

    def shell_path(self, name: str) -> str:
        """Where the bot's shell can write a file that `written` finds."""
        return str(self.root / name)

    def written(self, name: str) -> list[Path]:
        return list(self.root.glob(name))

    def shell_call(self, command: str) -> ToolCall:
        return ToolCall(self.shell_tool, {"command": command})

    def shell(self, command: str) -> Reply:
        """A model reply that makes this bot run `command`."""
        return Reply(calls=[self.shell_call(command)])

    def environment(self) -> dict[str, str]:
        """Nothing of the caller's environment gets through but PATH."""
        base = {"PATH": os.environ["PATH"], "HOME": str(self.root), "LANG": "C.UTF-8"}
        (self.root / "tmp").mkdir(exist_ok=True)
        base |= {"TMPDIR": str(self.root / "tmp"), "PYTHONUNBUFFERED": "1", "DO_NOT_TRACK": "1"}
        return base | self.configure() | self.env

    async def start(self, timeout: float = 120) -> None:
        """Launch the bot and wait for its Socket Mode connection."""
        env, connects = self.environment(), self.slack.socket.connects
        self.started_at = now()
        with self.log_path.open("ab") as log:
            process = self.process = subprocess.Popen(
                self.command(),
                env=env,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        with contextlib.suppress(TimeoutError):
            await wait_for(
                lambda: self.slack.socket.connects > connects or process.poll() is not None, timeout
            )
        if self.slack.socket.connects == connects:
            raise RuntimeError(f"{self.name} did not connect. Its log ends:\n{self.log()[-3000:]}")

    async def stop(self, sig: int = signal.SIGTERM, grace: float = 10) -> int | None:
        """Signal the bot, wait, kill what is left of its process tree; return its exit code."""
        if self.process is None:
            return None
        process, tree = self.process, self.tree()
        process.send_signal(sig)
        with contextlib.suppress(TimeoutError):
            await wait_for(lambda: process.poll() is not None, grace)
        for member in tree + self.tree():
            with contextlib.suppress(psutil.Error):
                member.kill()
        self.process = None
        return await asyncio.to_thread(process.wait)

    async def kill(self) -> None:
        """kill -9 the bot and everything it started, like a power cut."""
        await self.stop(signal.SIGKILL, grace=0)

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def tree(self) -> list[psutil.Process]:
        if self.process is None or self.process.poll() is not None:
            return []
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self.process.pid)
            return [top, *top.children(recursive=True)]
        return []

    def memory_mb(self) -> float:
        """Proportional set size of the process tree, in MiB."""
        total = 0
        for member in self.tree():
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
        return total / 2**20

    def cpu_seconds(self) -> float:
        """CPU time of the process tree, with the children it has already reaped."""
        total = 0.0
        for member in self.tree():
            with contextlib.suppress(psutil.Error):
                total += sum(member.cpu_times()[:4])
        return total


class Mom(Bot):
    """The product. Set `env["MOM_MODEL"]` to "openai/<id>" to use the other API."""

    name = "mom"

    @property
    def home(self) -> Path:
        return self.root / "mom"

    @staticmethod
    def executable() -> str:
        found = shutil.which(os.environ.get("MOM_BIN", "mom"))
        if found is None:
            raise FileNotFoundError("no `mom` executable: set MOM_BIN or put it on PATH")
        return os.path.abspath(found)

    @classmethod
    def install(cls) -> None:
        subprocess.run([cls.executable(), "sandbox", "build"], check=True)

    async def run(self, *argv: str, stdin: str = "") -> tuple[int, str, str]:
        """Run another `mom` command on the same home: its exit code, output and errors."""
        pipe = subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            self.executable(),
            *argv,
            env=self.environment(),
            cwd=self.root,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
        output, errors = await process.communicate(stdin.encode())
        return process.returncode or 0, output.decode(), errors.decode()

    def git(self, *argv: str) -> str:
        who = ("-c", "user.name=Operator", "-c", "user.email=operator@example.test")
        command = ["git", *who, "-C", str(self.skills_dir()), *argv]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    @classmethod
    def version(cls) -> str:
        done = subprocess.run([cls.executable(), "--version"], capture_output=True, text=True)
        return done.stdout.strip() or "unknown"

    def configure(self) -> dict[str, str]:
        return {
            "MOM_HOME": str(self.home),
            "MOM_CACHE_DIR": os.environ.get("MOM_CACHE_DIR", str(Path.home() / ".cache/mom")),
            "SLACK_BOT_TOKEN": BOT_TOKEN,
            "SLACK_APP_TOKEN": APP_TOKEN,
            "MOM_SLACK_API_URL": self.slack.api_url,
            "MOM_MODEL": "anthropic/claude-sonnet-4-5",
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": self.model.url,
            "OPENAI_API_KEY": API_KEY,
            "OPENAI_BASE_URL": self.model.url + "/v1",
        }

    def command(self) -> list[str]:
        return [self.executable(), "serve"]

    def skills_dir(self) -> Path:
        return self.home / "skills"

    def add_skill(self, name: str, description: str) -> None:
        super().add_skill(name, description)
        folder = self.skills_dir() / name
        (folder / "SKILL.md").rename(folder / "README.md")

    def shell_path(self, name: str) -> str:
        return f"/workspace/{name}"

    def written(self, name: str) -> list[Path]:
        return list(self.home.glob(f"channels/*/workspace/{name}"))
