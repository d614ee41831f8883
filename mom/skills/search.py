"""Find skills by the words of a request. Like the repository, it stays on the library's thread."""

import re
import sqlite3
from collections.abc import Iterable

from .format import Skill

MAX_WORDS = 64
_FILLER = frozenset(
    "a an and are as at be by can could do for from how i in is it me my of on or our please "  # noqa: SIM905
    "that the this to us we what with you".split()
)


def words_of(text: str) -> list[str]:
    return [
        word for word in dict.fromkeys(re.findall(r"[^\W_]+", text.lower())) if word not in _FILLER
    ]


class Index:
    def __init__(self, skills: Iterable[Skill]) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute("CREATE VIRTUAL TABLE skills USING fts5(name, about, tokenize=porter)")
        rows = ((skill.name, skill.description) for skill in skills)
        self._db.executemany("INSERT INTO skills VALUES (?, ?)", rows)

    def best(self, text: str, limit: int) -> list[str]:
        if not (query := " OR ".join(f'"{word}"' for word in words_of(text)[:MAX_WORDS])):
            return []
        sql = "SELECT name FROM skills WHERE skills MATCH ? ORDER BY bm25(skills, 3, 1) LIMIT ?"
        return [name for (name,) in self._db.execute(sql, (query, limit))]
