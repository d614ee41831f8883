"""llama.cpp's server, started and stopped by mom, on loopback."""

import asyncio
import contextlib
import logging
import secrets
import shutil
import socket
from collections.abc import Mapping
from pathlib import Path

from ..config import SetupError
from ..sandbox.backend import last_line
from .wire import Endpoint

log = logging.getLogger(__name__)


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
        self._log = cache / "llama-server.log"
        self._process: asyncio.subprocess.Process | None = None
        self._starting, self._up = asyncio.Lock(), False

    async def ensure_running(self) -> None:
        async with self._starting:
            if not self._process or self._process.returncode is not None:
                log.info("Starting llama-server. Its progress is in %s", self._log)
                self._log.parent.mkdir(parents=True, exist_ok=True)
                with self._log.open("wb") as file:
                    self._up, self._process = (
                        False,
                        await asyncio.create_subprocess_exec(
                            *self._argv,
                            env=self._env,
                            stdin=asyncio.subprocess.DEVNULL,
                            stdout=file,
                            stderr=file,
                            start_new_session=True,
                        ),
                    )
            while not self._up:
                if self._process.returncode is not None:
                    cause = last_line(self._log.read_bytes()[-2000:])
                    raise SetupError(f"llama-server stopped ({cause}). See {self._log}.")
                await asyncio.sleep(0.1)
                self._up = await self._is_healthy()

    async def stop(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    async def _is_healthy(self) -> bool:
        """It answers 503 while the model is loading."""
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            with contextlib.closing(writer):
                writer.write(b"GET /health HTTP/1.0\r\n\r\n")
                return b" 200 " in await reader.readline()
        return False
