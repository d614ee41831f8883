"""A change to one skill, from its commit to the decision on it."""

import sqlite3
import time
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct, field

from ..database import Database
from ..origin import Origin, Person
from .format import Skill


class State(StrEnum):
    PRIVATE = "private"  # until its asker submits it
    WAITING = "waiting"
    CONFLICT = "conflict"
    APPROVED = "approved"
    REJECTED = "rejected"
    REVERTED = "reverted"
    REPLACED = "replaced"
    WITHDRAWN = "withdrawn"


class Verdict(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    UNSURE = "unsure"  # it needs a secret
    ABSENT = "absent"


class Check(Struct):
    verdict: Verdict
    output: str = ""

    @property
    def summary(self) -> str:
        return {
            Verdict.RUNNING: "The check is running.",
            Verdict.PASSED: "The check passed in a fresh sandbox.",
            Verdict.FAILED: "The check failed in a fresh sandbox.",
            Verdict.UNSURE: "The check cannot tell without a secret.",
            Verdict.ABSENT: "It has no check.",
        }[self.verdict]


class Draft(Struct):
    name: str
    origins: list[Origin]  # several, when their calls overlapped
    base: str  # trees: the version it started from, and itself
    tree: str
    commit: str
    state: State
    check: Check
    private: bool
    description: str = ""
    manual: str = ""  # empty when the skill cannot be offered
    declarations: dict[str, Any] = {}
    id: int = 0
    at: float = field(default_factory=time.time)
    decided_by: Person | None = None
    reason: str = ""
    landed: tuple[str, str] | None = None  # main's tree before and after the approval
    cards: dict[str, str] = {}  # where it is shown: channel to message

    @property
    def origin(self) -> Origin:
        return self.origins[0]

    @property
    def is_open(self) -> bool:
        return self.state in (State.PRIVATE, State.WAITING, State.CONFLICT)

    @property
    def verb(self) -> str:
        return verb_for(self.base, self.tree)

    @property
    def skill(self) -> Skill:
        return Skill(self.name, self.description, self.manual, self.declarations)


def verb_for(old_tree: str, new_tree: str) -> str:
    return "Remove" if not new_tree else "Change" if old_tree else "Add"


class Drafts:
    """Open drafts are held in memory, at most one for each skill of a channel."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._open: dict[str, dict[str, Draft]] = {}
        self.watchers: list[Callable[[Draft], None]] = []

    async def open(self) -> None:
        for draft in await self._select("open"):
            self._open.setdefault(draft.origin.channel, {})[draft.name] = draft

    def of(self, channel: str) -> dict[str, Draft]:
        return self._open.get(channel, {})

    def all_open(self) -> list[Draft]:
        return sorted((d for own in self._open.values() for d in own.values()), key=lambda d: d.id)

    async def get(self, number: int) -> Draft | None:
        return next(iter(await self._select("id = ?", number)), None)

    async def last_approved(self, name: str) -> Draft | None:
        approved = [d for d in await self._select("name = ?", name) if d.state is State.APPROVED]
        return approved[-1] if approved else None

    async def rejected(self, channel: str, name: str, tree: str) -> Draft | None:
        """A copy that was being changed when its draft was rejected still builds on that draft."""
        last = (await self._select("channel = ? AND name = ?", channel, name))[-1:]
        return next((d for d in last if d.state is State.REJECTED and d.tree == tree), None)

    async def not_shown(self) -> list[Draft]:
        """Those whose cards are behind."""
        return await self._select("NOT shown")

    async def update(self, draft: Draft, **changes: object) -> Draft:
        """Change some fields of the stored draft, and leave the others as they are by now."""
        draft = await self._patch(draft.id, changes, shown=False)
        self._announce(draft)
        return draft

    async def add(self, draft: Draft) -> Draft:
        sql = "INSERT INTO drafts VALUES (NULL, ?, ?, 1, 0, ?) RETURNING id"
        values = draft.origin.channel, draft.name, msgspec.json.encode(draft)
        [(draft.id,)] = await self._database.execute(sql, *values)
        self._announce(draft)
        return draft

    async def note_cards(self, draft: Draft, *, shown: bool) -> None:
        await self._patch(draft.id, {"cards": draft.cards}, shown=shown)

    def _announce(self, draft: Draft) -> None:
        own = self._open.setdefault(draft.origin.channel, {})
        if draft.is_open and draft.id >= own.get(draft.name, draft).id:
            own[draft.name] = draft
        elif draft.name in own and own[draft.name].id == draft.id:
            del own[draft.name]
        for watcher in self.watchers:
            watcher(draft)

    async def _patch(self, number: int, changes: dict[str, object], *, shown: bool) -> Draft:
        def patch(db: sqlite3.Connection) -> Draft:
            [(stored,)] = db.execute("SELECT draft FROM drafts WHERE id = ?", (number,))
            draft = msgspec.structs.replace(_decode(number, stored), **changes)
            values = draft.is_open, shown, msgspec.json.encode(draft), number
            db.execute("UPDATE drafts SET open = ?, shown = ?, draft = ? WHERE id = ?", values)
            return draft

        return await self._database.run(patch)

    async def _select(self, where: str, *values: object) -> list[Draft]:
        sql = f"SELECT id, draft FROM drafts WHERE {where} ORDER BY id"
        return [_decode(*row) for row in await self._database.execute(sql, *values)]


def _decode(number: int, stored: bytes) -> Draft:
    return msgspec.structs.replace(msgspec.json.decode(stored, type=Draft), id=number)
