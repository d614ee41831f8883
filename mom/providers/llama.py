"""llama.cpp's server, started and stopped by mom, on loopback."""

import asyncio
import contextlib
import logging
import re
import secrets
import shutil
import socket
import time
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

from ..config import SetupError
from ..sandbox.backend import last_line
from .wire import Endpoint

log = logging.getLogger(__name__)

_FIRST_REPORT, _LONGEST_SILENCE = 3, 30  # seconds


class LlamaServer:
    """`source` is a GGUF file or a hub repository. Variables named LLAMA_ARG_… set the rest."""

    def __init__(self, source: str, cache: Path, env: Mapping[str, str]) -> None:
        if not (program := shutil.which("llama-server", path=env.get("PATH"))):
            raise SetupError(
                "llama-server is not on PATH. Install llama.cpp, as from conda-forge or Homebrew."
            )
        is_file, path = source.lower().endswith(".gguf"), Path(source).expanduser()
        if is_file and not path.is_file():
            raise SetupError(f"There is no file {path}. Write a full path as llama//models/x.gguf.")
        if not (is_file or re.fullmatch(r"[\w.-]+/[\w.-]+(:\S+)?", source)):
            raise SetupError(f"{source} is neither a .gguf file nor a hub's OWNER/REPOSITORY.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        key = secrets.token_hex(16)  # loopback is open to every user of the machine
        self.endpoint = Endpoint(
            "llama", "chat", f"http://127.0.0.1:{self._port}/v1", key, "MOM_MODEL"
        )
        dies_with_mom = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
        model = ["--model", str(path)] if is_file else ["--hf-repo", source]
        self._argv = [
            *dies_with_mom,
            program,
            *model,
            "--host",
            "127.0.0.1",
            "--port",
            str(self._port),
            "--jinja",
        ]
        self._env = {"LLAMA_CACHE": str(cache / "llama"), **env, "LLAMA_API_KEY": key}
        self._source, self._log = source, cache / f"llama-{path.name}.log"
        self._process: asyncio.subprocess.Process | None = None
        self._starting, self._up = asyncio.Lock(), False

    async def ensure_running(self) -> None:
        async with self._starting:
            if not self._process or self._process.returncode is not None:
                log.info("Starting llama-server. Its log is %s", self._log)
                self._log.parent.mkdir(parents=True, exist_ok=True)
                with self._log.open("wb") as file:
                    self._up = False
                    self._process = await asyncio.create_subprocess_exec(
                        *self._argv,
                        env=self._env,
                        stdin=asyncio.subprocess.DEVNULL,
                        stdout=file,
                        stderr=file,
                        start_new_session=True,
                    )
            began, report_at = time.monotonic(), _FIRST_REPORT
            while not self._up:
                if self._process.returncode is not None:
                    raise SetupError(self._why_it_stopped())
                if time.monotonic() - began > report_at:
                    report_at += min(report_at, _LONGEST_SILENCE)
                    log.info("%s", self._progress())
                await asyncio.sleep(0.1)
                self._up = await self._is_healthy()

    async def stop(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    def _progress(self) -> str:
        """llama-server shows a download only on a terminal, so look at its files."""
        sizes, name = [], self._source.partition(":")[0].replace("/", "*")
        for path in Path(self._env["LLAMA_CACHE"]).rglob("*.downloadInProgress"):
            with contextlib.suppress(FileNotFoundError):  # it has just finished
                sizes += [path.stat().st_size] * fnmatch(str(path), f"*{name}*")
        if sizes:
            return f"Downloading {self._source}: {sum(sizes) // 10**6:,} MB so far"
        return f"Loading {self._source}"

    def _why_it_stopped(self) -> str:
        said = self._log.read_bytes()[-8000:]
        errors = re.findall(rb"^[\d.]+ E (?:\w+: )*(.+)", said, re.M)  # the first is the cause
        cause = last_line(errors[0] if errors else said).rstrip(".")
        if b"failed to download" not in said:
            return f"llama-server stopped ({cause}). See {self._log}."
        # The hub answers 401 for a repository that does not exist.
        return (
            f"Could not download {self._source} ({cause}). Check its name, that it holds a GGUF "
            "file, and the network. A private or gated one needs HF_TOKEN."
        )

    async def _is_healthy(self) -> bool:
        """It answers 503 while the model is loading."""
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            with contextlib.closing(writer):
                writer.write(b"GET /health HTTP/1.0\r\n\r\n")
                return b" 200 " in await reader.readline()
        return False
