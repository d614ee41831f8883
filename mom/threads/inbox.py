"""The inbox and the outbox: what is acknowledged or promised is on disk until it is done."""

import sqlite3
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ..database import Database
from .messages import Answer, Kind, Message

_decode = msgspec.json.Decoder(Message).decode


def _row(message: Message) -> tuple[object, ...]:
    origin, stored = message.origin, msgspec.json.encode(message)
    author = "" if message.news else origin.asker.id
    return message.id, origin.channel, origin.thread, author, message.at, message.kind, stored


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, *messages: Message) -> bool:
        """Whether any was new. Side talk that is edited to name mom counts as new."""
        sql = """INSERT INTO inbox (id, channel, thread, author, at, kind, message)
            VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET kind = excluded.kind, message = excluded.message
            WHERE kind = 'aside' AND excluded.kind = 'request'"""
        rows = list(map(_row, messages))
        return await self._database.run(lambda db: db.executemany(sql, rows).rowcount > 0)

    async def set_aside(self, message: Message, *, for_good: bool = False) -> None:
        """Keep it as context. Unless `for_good`, an edit that names mom makes it a request."""
        stored = msgspec.json.encode(replace(message, kind=Kind.ASIDE))
        sql = "UPDATE inbox SET kind = ?, message = ? WHERE id = ?"
        await self._database.execute(sql, "passed" if for_good else "aside", stored, message.id)

    async def asides(self, channel: str, thread: str) -> list[Message]:
        sql = """SELECT message FROM inbox WHERE channel = ? AND thread = ?
            AND kind IN ('aside', 'passed') AND message IS NOT NULL ORDER BY at"""
        return [_decode(row[0]) for row in await self._database.execute(sql, channel, thread)]

    async def unanswered(self) -> list[Message]:
        sql = """SELECT message FROM inbox
            WHERE message IS NOT NULL AND kind IN ('request', 'maybe') ORDER BY rowid"""
        return [replace(_decode(row[0]), resumed=True) for row in await self._database.execute(sql)]

    async def crashes(self, message: Message) -> int:
        [(count,)] = await self._database.execute(
            "SELECT crashes FROM inbox WHERE id = ?", message.id
        )
        return int(count)

    async def count_attempt(self, message: Message) -> None:
        await self._database.execute(
            "UPDATE inbox SET crashes = crashes + 1 WHERE id = ?", message.id
        )

    async def forgive(self) -> None:
        """A clean stop is no crash."""
        await self._database.execute("UPDATE inbox SET crashes = 0 WHERE message IS NOT NULL")

    async def settle(self, messages: Sequence[Message], answer: Answer | None) -> None:
        """In one step, the messages are done and their answer is owed."""

        def settle(db: sqlite3.Connection) -> None:
            db.executemany(
                "UPDATE inbox SET message = NULL WHERE id = ?", [(m.id,) for m in messages]
            )
            if answer:
                db.execute(
                    "REPLACE INTO outbox VALUES (?, ?)", (answer.id, msgspec.json.encode(answer))
                )

        await self._database.run(settle)

    async def undelivered(self) -> list[Answer]:
        rows = await self._database.execute("SELECT answer FROM outbox ORDER BY rowid")
        return [replace(msgspec.json.decode(row[0], type=Answer), resumed=True) for row in rows]

    async def delivered(self, answer: Answer) -> None:
        await self._database.execute("DELETE FROM outbox WHERE id = ?", answer.id)

    async def opened(self, message_id: str, channel: str, thread: str, at: float) -> None:
        """Replies under this message of mom's carry on `thread`."""
        sql = "INSERT OR IGNORE INTO inbox VALUES (?, ?, ?, '', ?, 'request', 0, NULL)"
        await self._database.execute(sql, message_id, channel, thread, at)

    async def is_waiting(self, message_id: str) -> bool:
        sql = "SELECT 1 FROM inbox WHERE id = ? AND message IS NOT NULL"
        return bool(await self._database.execute(sql, message_id))

    async def thread_of(self, message_id: str) -> str | None:
        rows = await self._database.execute("SELECT thread FROM inbox WHERE id = ?", message_id)
        return rows[0][0] if rows else None

    async def last_thread(self, channel: str, since: float, until: float) -> str | None:
        sql = """SELECT thread FROM inbox WHERE channel = ? AND at BETWEEN ? AND ? AND author != ''
            ORDER BY at DESC LIMIT 1"""
        rows = await self._database.execute(sql, channel, since, until)
        return rows[0][0] if rows else None

    async def unanswered_thread(self, channel: str, until: float) -> str | None:
        sql = """SELECT thread FROM inbox INDEXED BY inbox_waiting WHERE message IS NOT NULL
            AND at <= ? AND channel = ? AND kind = 'request' AND author != '' ORDER BY at DESC"""
        rows = await self._database.execute(sql, until, channel)
        return rows[0][0] if rows else None

    async def speakers(self, channel: str, thread: str, until: float) -> set[str]:
        sql = """SELECT DISTINCT author FROM inbox
            WHERE channel = ? AND thread = ? AND at <= ? AND author != '' """
        return {author for (author,) in await self._database.execute(sql, channel, thread, until)}

    async def was_called(self, channel: str, thread: str, before: float) -> bool:
        sql = """SELECT 1 FROM inbox WHERE channel = ? AND thread = ? AND at < ?
            AND kind IN ('request', 'passed') LIMIT 1"""
        return bool(await self._database.execute(sql, channel, thread, before))

    async def active_threads(self, channel: str, since: float) -> list[str]:
        sql = "SELECT DISTINCT thread FROM inbox WHERE channel = ? AND at > ? AND author != ''"
        return [thread for (thread,) in await self._database.execute(sql, channel, since)]

    async def last_used(self) -> dict[str, float]:
        return dict(await self._database.execute("SELECT channel, max(at) FROM inbox GROUP BY 1"))
