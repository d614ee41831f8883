"""A results folder's index.jsonl: one line for each finished run."""

from pathlib import Path

import msgspec
from msgspec import Struct

from ..config import SetupError, read_text
from . import scripts

NAME = "index.jsonl"


class Run(Struct, kw_only=True):
    case: str
    repeat: int
    provider: str
    model: str
    passed: bool | None = None  # None when it errored
    failures: list[str] = []
    error: str = ""
    steps: int = 0  # model requests
    tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    seconds: float = 0
    saved_steps: int | None = None  # by the second time that a task was done
    saved_tokens: int | None = None
    prompt_hash: str = ""  # of the first system prompt, with its tools
    case_hash: str = ""
    setup_hash: str = ""  # of what else makes runs differ: mom's code and skills, and the settings
    transcripts: str = ""

    @property
    def model_name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def key(self) -> tuple[str, str, int]:
        return self.model_name, self.case, self.repeat

    @property
    def scripted(self) -> bool:
        return self.provider == scripts.PROVIDER

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def read(folder: Path) -> list[Run]:
    """A last line that an interruption tore is passed over."""
    runs, lines = [], read_text(folder / NAME, errors="replace").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            runs += [msgspec.json.decode(line, type=Run)] if line.strip() else []
        except msgspec.DecodeError as error:
            if number < len(lines):
                raise SetupError(
                    f"{folder / NAME}, line {number}, is not a run ({error}). Delete that line."
                ) from None
    return runs
