"""Who wrote each shared skill, and how it has fared."""

import time
from dataclasses import dataclass

from ..database import Database
from .format import Skill
from .library import Library
from .repository import MAIN, Repository


@dataclass(frozen=True)
class Entry:
    skill: Skill
    author: str
    uses: int = 0
    failures: int = 0
    last_use: float | None = None


class Uses:
    def __init__(self, database: Database, library: Library) -> None:
        self._database, self._library = database, library
        self._authors: dict[str, str] = {}
        self._authors_at = ""

    async def count(self, uses: list[tuple[str, bool]]) -> None:
        sql = """INSERT INTO skill_uses VALUES (?, 1, ?, ?) ON CONFLICT DO UPDATE
            SET uses = uses + 1, failures = failures + excluded.failures, last = excluded.last"""
        rows = [(name, failed, time.time()) for name, failed in uses]
        await self._database.run(lambda db: db.executemany(sql, rows).close())

    async def entries(self) -> list[Entry]:
        """Most used first."""
        counts = {
            name: rest for name, *rest in await self._database.execute("SELECT * FROM skill_uses")
        }
        await self._library.run(self._read_new_authors)
        entries = [
            Entry(skill, self._authors.get(name, ""), *counts.get(name, ()))
            for name, skill in self._library.main.skills.items()
        ]
        return sorted(entries, key=lambda entry: -entry.uses)

    def _read_new_authors(self, repository: Repository) -> None:
        main = repository.resolve(MAIN)
        commits = f"{self._authors_at}..{main}" if self._authors_at else main
        options = (
            "--reverse",
            "--name-only",
            "--diff-filter=A",
            "--no-renames",
            "--format=%x00%an",
        )
        for commit in repository.git.log(*options, commits).split("\0")[1:]:
            author, *paths = commit.splitlines()
            for name, _, rest in (path.partition("/") for path in paths):
                if rest.lower() in ("readme.md", "skill.md"):
                    self._authors[name] = author
        self._authors_at = main
