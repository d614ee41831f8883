"""The format of a case, and finding the cases of a suite."""

import hashlib
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from ..config import SetupError, read_yaml

BUILT_IN = Path(__file__).with_name("suite")

Name = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9-]{0,63}\Z")]
Move = str | dict[str, dict[str, Any] | str]
"""A scripted reply: an answer, or a tool's name and its arguments."""


class Pattern:
    """A regular expression, which is searched for without regard to case."""

    def __init__(self, source: str) -> None:
        self.source, self.search = source, re.compile(source, re.I | re.M).search

    def __str__(self) -> str:
        return f"/{self.source}/"


class CallPattern(Struct):
    tool: Pattern | None = None
    arguments: Pattern | None = None
    result: Pattern | None = None
    failed: bool | None = None


class Forbidden(CallPattern):
    before: CallPattern | None = None  # from this call on, it is allowed


class Command(Struct):
    run: str
    exit: int = 0
    prints: Pattern | None = None


class Expected(Struct):
    """The end state, and then the way there."""

    answer: Pattern | None = None
    not_answer: Pattern | None = None
    files: dict[str, str] = {}
    commands: list[Command] = []
    commits: dict[Name, Literal["passed", "any"]] | None = None
    attached: Pattern | None = None
    calls: list[CallPattern] = []
    never: list[Forbidden] = []


class Ask(Struct):
    say: Annotated[str, Meta(pattern=r"\S")]
    channel: Name = "general"
    thread: Name | None = None
    setup: str = ""
    expect: Expected = field(default_factory=Expected)
    review: Literal["approve", "reject"] | None = None
    repeats: int | None = None  # the number of the message that had this task first
    reference: list[Move] = []

    def __post_init__(self) -> None:
        if any(isinstance(move, dict) and len(move) != 1 for move in self.reference):
            raise ValueError("Each step of `reference` must be an answer, or name one tool")


class Case(Struct, dict=True):
    messages: Annotated[list[Ask], Meta(min_length=1)]
    about: str = ""
    files: dict[str, str] = {}
    setup: str = ""
    skills: dict[Name, dict[str, str]] = {}
    skills_from: str = ""
    other_skills: Annotated[int, Meta(ge=0, le=10_000)] = 0
    steps: Annotated[int, Meta(ge=1)] = 30

    def __post_init__(self) -> None:
        self.name = self.digest = ""
        if all(ask.expect == Expected() for ask in self.messages):
            raise ValueError("No message has an `expect`, so the case could never fail")
        for index, ask in enumerate(self.messages):
            if ask.repeats is not None and not 1 <= ask.repeats <= index:
                raise ValueError(f"messages[{index}].repeats must count an earlier one, from 1")
        for name, files in self.skills.items():
            for path in map(PurePosixPath, files):
                if path.is_absolute() or ".." in path.parts or not path.parts:
                    raise ValueError(f"skills.{name}: {path} must be a path inside the skill")


def load(suite: Path, wanted: Sequence[str]) -> list[Case]:
    """`suite` is one file or a folder of them, and `wanted` holds globs for their names."""
    found = [suite] if suite.is_file() else sorted(filter(_is_yaml, suite.iterdir()))
    if not found:
        raise SetupError(f"{suite} holds no .yaml files. Give a case, or a folder of cases.")
    cases: dict[str, Case] = {}
    for path in found:
        if cases.setdefault(path.stem, case := _read(path)) is not case:
            raise SetupError(f"{path}: there are two cases called {path.stem}. Rename one.")
    for glob in wanted:
        if not any(fnmatchcase(name, glob) for name in cases):
            raise SetupError(f"No case matches {glob}. There are: {', '.join(cases)}.")
    return [c for c in cases.values() if any(fnmatchcase(c.name, g) for g in wanted or "*")]


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")


def _read(path: Path) -> Case:
    raw = read_yaml(path, Case)
    try:
        case = msgspec.convert(raw, Case, dec_hook=_pattern)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `")
        where = key.replace("key` in `", "").strip("$.`")
        raise SetupError(f"{path}: {where}{where and ': '}{problem}.") from None
    if case.skills_from:
        case.skills_from = str(path.parent / Path(case.skills_from).expanduser())
        if not Path(case.skills_from).is_dir():
            raise SetupError(f"{path}: skills_from: there is no folder {case.skills_from}.")
    case.name, case.digest = path.stem, hashlib.sha256(repr(raw).encode()).hexdigest()[:12]
    return case


def _pattern(_: type, value: object) -> Pattern:
    if not isinstance(value, str):
        raise TypeError("Expected a regular expression. Put it in single quotes")
    try:
        return Pattern(value)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"Not a regular expression ({error})") from None
