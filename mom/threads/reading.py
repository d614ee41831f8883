"""A transcript as people read it."""

import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ..agent.records import AnyRecord, Call, Cleared, Ended, Reply, Result, Said, Summary
from ..agent.transcript import read_records


def gist(call: Call) -> str:
    """The command or path that a call is about."""
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return call.arguments
    keys = ("command", "pattern", "path")
    return next((str(arguments[key]) for key in keys if key in arguments), call.arguments)


def records_of_turn(path: Path, message_id: str) -> list[AnyRecord]:
    turn: list[AnyRecord] = []
    for record in read_records(path):
        if turn or (isinstance(record, Said) and record.id == message_id):
            turn.append(record)
            if isinstance(record, Ended):
                break
    return turn


def as_text(records: Iterable[AnyRecord]) -> Iterator[str]:
    for record in records:
        match record:
            case Said(text):
                yield f"\n{text}"
            case Reply(text=text, calls=calls):
                yield from [f"\nmom: {text}"] if text.strip() else ()
                yield from (f"\n$ {call.name}: {gist(call)}" for call in calls)
            case Result(text=text):
                yield "  " + text.rstrip().replace("\n", "\n  ")
            case Summary(text):
                yield f"\n{text}"
            case Cleared():
                yield "\n[The context was cleared.]"
            case Ended(notice) if notice:
                yield f"\n[{notice}]"


def has_all(text: str, words: list[str]) -> bool:
    return all(map(text.lower().__contains__, words))


def search(
    folder: Path, words: list[str], most: int, except_for: set[str]
) -> list[tuple[float, str]]:
    """The latest requests and answers in a channel's threads that have all the words."""
    unescaped = re.findall(rb"[a-z0-9]+", " ".join(words).encode())  # the same in JSON
    paths = (path for path in folder.glob("*.jsonl") if path.stem not in except_for)
    found: list[tuple[float, str]] = []
    for changed, path in sorted(((path.stat().st_mtime, path) for path in paths), reverse=True):
        if len(found) == most and changed < found[0][0]:
            break
        if all(map(path.read_bytes().lower().__contains__, unescaped)):
            found += (each for each in _conversation(path) if has_all(each[1], words))
            found = sorted(found)[-most:]
    return found


def _conversation(path: Path) -> Iterator[tuple[float, str]]:
    for record in read_records(path):
        if isinstance(record, Said) and record.id:
            yield record.at, record.text
        elif isinstance(record, Reply) and record.text.strip():
            yield record.at, f"mom: {record.text}"


def day_and_time(at: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M UTC", time.gmtime(at))


def dollars(cost: float, unpriced: int = 0) -> str:
    amount = f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"
    return amount if not unpriced else f"{amount} + unknown" if cost else "unknown"
