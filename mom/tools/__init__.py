"""The model's tools. Each works only through the sandbox that it is given."""

from ..agent.tool import Tool
from .bash import bash
from .bench import Bench
from .edit import edit
from .files import read, write
from .search import find, grep, ls

__all__ = ["TOOLS", "Bench"]

TOOLS: dict[str, Tool[Bench]] = {t.spec.name: t for t in (read, write, edit, bash, ls, grep, find)}
