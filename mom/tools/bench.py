"""What every tool works with."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..agent.tool import ToolError
from ..sandbox import Sandbox, SandboxError


@dataclass
class Bench:
    sandbox: Sandbox
    env: Mapping[str, str]  # for commands
    max_bytes: int = 51_200  # of one result
    max_lines: int = 2000
    for_script: bool = False  # results come without remarks in them


@contextlib.contextmanager
def attempt(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise ToolError(f"Cannot {what}: {error}{advice and '. '}{advice}") from None
