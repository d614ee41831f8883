"""An append-only JSONL file, and the context that its records add up to."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from .history import without_images
from .records import (
    AnyRecord,
    Cleared,
    Ended,
    Header,
    Message,
    Reply,
    Result,
    Said,
    Simplified,
    Start,
    State,
    Summary,
    Usage,
)

VERSION = 1
_decode = msgspec.json.Decoder(AnyRecord).decode


class NewerFormat(Exception):
    def __init__(self, path: Path, version: int) -> None:
        super().__init__(f"{path} has format {version}, from a newer mom. Upgrade mom to open it.")


def read_records(path: Path) -> Iterator[AnyRecord]:
    """Lines torn by a crash or a full disk are passed over."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            try:
                record = _decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            if isinstance(record, Header) and record.version > VERSION:
                raise NewerFormat(path, record.version)
            yield record


class Transcript:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.start: Start | None = None
        self.messages: list[Message] = []  # the context
        self.turn: list[Message] = []  # since the last turn ended, compacted or not
        self.heard: set[str] = set()  # the ids of what people said
        self.state: dict[str, Any] = {}
        self._begun = False

    @classmethod
    def load(cls, path: Path) -> Self:
        transcript = cls(path)
        for record in read_records(path):
            transcript._apply(record)
        return transcript

    def append(self, *records: AnyRecord) -> None:
        """One write to the page cache: quick enough for the event loop, and proof against kill."""
        if not self._begun:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            records = (Header(VERSION), *records)
        lines = b"".join(msgspec.json.encode(record) + b"\n" for record in records)
        with self.path.open("a+b") as file:
            size = file.tell()
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + lines if torn else lines)
        for record in records:
            self._apply(record)

    def sync(self) -> None:
        """Make what was appended proof against a power cut too. Blocks."""
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def _apply(self, record: AnyRecord) -> None:
        self._begun = True
        match record:
            case Said() | Reply() | Result():
                self.messages.append(record)
                self.turn.append(record)
                if isinstance(record, Said) and record.id:
                    self.heard.add(record.id)
            case Start():
                self.start, self.messages = record, _unbound(self.messages)
            case Summary(text, keep):
                kept = self.messages[len(self.messages) - keep :]
                self.messages = [Said(text), *_unbound(kept)]
            case Simplified():
                self.messages = simplified(self.messages)
            case Cleared():
                self.start, self.messages = None, []
            case State(key, value):
                self.state[key] = value
            case Ended():
                self.turn = []


def simplified(messages: list[Message]) -> list[Message]:
    return [without_images(m, "The model refused an image here.") for m in _unbound(messages)]


def _unbound(messages: list[Message]) -> list[Message]:
    """Thinking and token counts hold only for the exact history that came before them."""
    return [replace(m, native=[], usage=Usage()) if isinstance(m, Reply) else m for m in messages]
