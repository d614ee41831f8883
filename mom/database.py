"""state.db: queues, secrets and counters. All work on it is on one thread, off the loop."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from .background import OneThread
from .config import SetupError

VERSION = 1
_SCHEMA = f"""
BEGIN;
-- A row outlives its message, so that a repeat is recognised however late it comes.
CREATE TABLE inbox (
    id TEXT NOT NULL UNIQUE, channel TEXT NOT NULL, thread TEXT NOT NULL, author TEXT NOT NULL,
    at REAL NOT NULL, kind TEXT NOT NULL, crashes INTEGER NOT NULL DEFAULT 0, message BLOB
);
CREATE INDEX inbox_by_thread ON inbox (channel, thread, at);
CREATE INDEX inbox_by_time ON inbox (channel, at);
CREATE INDEX inbox_waiting ON inbox (at) WHERE message IS NOT NULL;
CREATE TABLE outbox (id TEXT PRIMARY KEY, answer BLOB NOT NULL);
CREATE TABLE drafts (
    id INTEGER PRIMARY KEY, channel TEXT NOT NULL, name TEXT NOT NULL, open INTEGER NOT NULL,
    shown INTEGER NOT NULL, draft BLOB NOT NULL
);
CREATE INDEX drafts_unsettled ON drafts (id) WHERE open OR NOT shown;
CREATE INDEX drafts_by_name ON drafts (name, channel);
CREATE TABLE skill_uses (
    name TEXT PRIMARY KEY, uses INTEGER NOT NULL, failures INTEGER NOT NULL, last REAL NOT NULL
);
-- `unpriced` counts the requests whose cost is unknown.
CREATE TABLE usage (
    day TEXT, channel TEXT, person TEXT, model TEXT, requests INTEGER, input INTEGER,
    output INTEGER, cost REAL, unpriced INTEGER, PRIMARY KEY (day, channel, person, model)
) WITHOUT ROWID;
CREATE TABLE secrets (channel TEXT, name TEXT, value BLOB NOT NULL, PRIMARY KEY (channel, name));
CREATE TABLE jobs (id TEXT PRIMARY KEY, job BLOB NOT NULL);
CREATE TABLE marks (name TEXT PRIMARY KEY, at REAL NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""

T = TypeVar("T")
_Job = tuple[Callable[[sqlite3.Connection], Any], Future[Any]]


class Database:
    def __init__(self, path: Path) -> None:
        self._thread = OneThread("database")
        self._waiting = deque[_Job]()
        try:
            self._connection = db = sqlite3.connect(path, check_same_thread=False)
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise SetupError(f"{path} has format {version}, from a newer mom. Upgrade mom.")
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if version == 0:
                db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise SetupError(
                f"Cannot open {path}: {error}. Check the disk, or restore it."
            ) from None

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """All of it or none, and on disk when this returns. Cancelling does not undo it."""
        self._waiting.append((work, done := Future[T]()))
        self._thread.submit(self._commit_waiting)
        return await asyncio.shield(asyncio.wrap_future(done))

    async def execute(self, sql: str, *values: object) -> list[Any]:
        return await self.run(lambda db: db.execute(sql, values).fetchall())

    async def mark(self, name: str) -> float | None:
        rows = await self.execute("SELECT at FROM marks WHERE name = ?", name)
        return rows[0][0] if rows else None

    async def set_mark(self, name: str, at: float) -> None:
        await self.execute("REPLACE INTO marks VALUES (?, ?)", name, at)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    def _commit_waiting(self) -> None:
        """Whatever has piled up shares one commit, so a burst does not queue for the disk."""
        self._commit([self._waiting.popleft() for _ in range(len(self._waiting))])

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            with self._connection:
                results = [work(self._connection) for work, _ in jobs]
        except Exception as error:
            if len(jobs) == 1:
                return jobs[0][1].set_exception(error)
            for job in jobs:  # only the one at fault may fail
                self._commit([job])
        else:
            for (_, done), result in zip(jobs, results, strict=True):
                done.set_result(result)
