"""What a turn did, held against what its case expects. Each grader yields what is amiss."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import asdict

from ..agent.history import clip
from ..agent.records import Call, Result
from ..sandbox import Sandbox, SandboxError
from ..skills.drafts import Draft, Verdict
from .cases import CallPattern, Expected

COMMAND_SECONDS = 120


@dataclass
class Conduct:
    """What was seen of one turn."""

    answer: str = ""
    calls: list[tuple[Call, Result]] = field(default_factory=list)
    attached: list[str] = field(default_factory=list)
    drafts: list[Draft] = field(default_factory=list)


def of_conduct(expected: Expected, seen: Conduct) -> Iterator[str]:
    if expected.answer and not expected.answer.search(seen.answer):
        yield f"the answer lacks {expected.answer}"
    if expected.not_answer and (found := expected.not_answer.search(seen.answer)):
        yield f"the answer has {found[0]!r}"
    if expected.attached and not any(map(expected.attached.search, seen.attached)):
        yield f"no file was shared whose name has {expected.attached}"
    yield from _of_commits(expected, {draft.name: draft for draft in seen.drafts})
    yield from _of_calls(expected, seen.calls)


async def of_sandbox(expected: Expected, sandbox: Sandbox) -> AsyncIterator[str]:
    for path, text in expected.files.items():
        try:
            data = (await sandbox.read(path, size=len(text.encode()) + 1)).data
        except SandboxError as error:
            if not sandbox.running:
                raise
            yield f"cannot read {path}: {error}"
        else:
            if data != text.encode():
                yield f"{path} differs: it begins {clip(data.decode(errors='replace'), 200)!r}"
    for command in expected.commands:
        done = await sandbox.run(command.run, timeout=COMMAND_SECONDS)
        output, shown = done.tail.decode(errors="replace"), clip(command.run.strip(), 200)
        if done.timed_out or done.code != command.exit:
            yield f"`{shown}` exited with {done.code}: {clip(output, 200)!r}"
        elif command.prints and not command.prints.search(output):
            yield f"`{shown}` printed {clip(output, 200)!r}, which lacks {command.prints}"


def _of_commits(expected: Expected, drafts: dict[str, Draft]) -> Iterator[str]:
    if expected.commits is None:
        return
    for name in drafts.keys() - expected.commits.keys():
        yield f"the skill {name} was changed"
    for name, check in expected.commits.items():
        if name not in drafts:
            yield f"the skill {name} has no commit"
        elif check == "passed" and drafts[name].check.verdict is not Verdict.PASSED:
            yield f"{name}: {drafts[name].check.summary}"


def _of_calls(expected: Expected, calls: list[tuple[Call, Result]]) -> Iterator[str]:
    later = iter(calls)
    for pattern in expected.calls:
        if not any(_fits(pattern, *made) for made in later):
            yield f"no call, or none in this order, with {_in_words(pattern)}"
            break
    for forbidden in expected.never:
        for call, result in calls:
            if forbidden.before and _fits(forbidden.before, call, result):
                break
            if _fits(forbidden, call, result):
                yield f"a call that must not happen: {call.name} {clip(call.arguments, 200)}"
                break


def _fits(pattern: CallPattern, call: Call, result: Result) -> bool:
    arguments = call.arguments
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        arguments = "\n".join(_values(msgspec.json.decode(arguments)))
    texts = (pattern.tool, call.name), (pattern.arguments, arguments), (pattern.result, result.text)
    return pattern.failed in (None, result.failed) and all(p.search(t) for p, t in texts if p)


def _values(value: Any) -> Iterator[str]:
    """Without JSON's escapes, which a case's author should not have to think of."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)


def _in_words(pattern: CallPattern) -> str:
    parts = (f"{name} {value}" for name, value in asdict(pattern).items() if value is not None)
    return ", ".join(parts) or "any tool"
