"""What models cost, and the budgets and rates that bound it."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..agent.records import Reply
from ..background import Background
from ..config import Budget
from ..database import Database
from ..origin import Origin

log = logging.getLogger(__name__)

Grouping = Literal["day", "channel", "person", "model"]


class OverBudget(Exception):
    """The message tells the thread which limit ended the turn."""


class Row(NamedTuple):
    key: str
    requests: int
    input: int
    output: int
    cost: float
    unpriced: int


def _day(days_ago: int = 0) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(time.time() - days_ago * 86400))


class Allowance:
    """So many times in so many seconds, for each key."""

    def __init__(self, times: int, seconds: float) -> None:
        self._recent = defaultdict[str, deque[float]](lambda: deque(maxlen=times))
        self._seconds = seconds

    def take(self, key: str) -> bool:
        recent, now = self._recent[key], time.monotonic()
        if len(recent) == recent.maxlen and now - recent[0] < self._seconds:
            return False
        recent.append(now)
        return True


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database, self._writes = database, Background()
        # By name, label and its value.
        self.since_start = defaultdict[tuple[str, ...], float](float)
        self._today: dict[str, tuple[str, float]] = {}

    async def open(self) -> None:
        self._today = {row.key: (_day(), row.cost) for row in await self.totals("channel", 1)}

    async def close(self) -> None:
        await self._writes.close(grace=None)

    def today(self, channel: str) -> float:
        day, cost = self._today.get(channel, ("", 0))
        return cost if day == _day() else 0

    def add(self, origin: Origin, reply: Reply) -> None:
        self._today[origin.channel] = _day(), self.today(origin.channel) + (reply.cost or 0)
        self.since_start["requests",] += 1
        self.since_start["cost_dollars",] += reply.cost or 0
        self.since_start["tokens", "kind", "input"] += reply.usage.input
        self.since_start["tokens", "kind", "output"] += reply.usage.output
        sql = """INSERT INTO usage VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            requests = requests + 1, input = input + excluded.input, cost = cost + excluded.cost,
            output = output + excluded.output, unpriced = unpriced + excluded.unpriced"""
        who = _day(), origin.channel, origin.asker.name, reply.model
        amounts = reply.usage.input, reply.usage.output, reply.cost or 0, reply.cost is None
        self._writes.start(self._database.execute(sql, *who, *amounts))

    async def totals(self, by: Grouping, days: int, channel: str | None = None) -> list[Row]:
        await asyncio.sleep(0)  # so that writes that were just begun go first
        sql = f"""SELECT {by}, sum(requests), sum(input), sum(output), sum(cost), sum(unpriced)
            FROM usage WHERE day > ? AND channel = coalesce(?, channel) GROUP BY 1 ORDER BY 1"""
        return [Row(*row) for row in await self._database.execute(sql, _day(days), channel)]


@dataclass
class Meter:
    """One turn's spending, with that of the agents that it starts."""

    ledger: Ledger
    origin: Origin
    budget: Budget
    steps: int = 0
    cost: float = 0

    def add(self, reply: Reply, *, step: bool = True) -> None:
        self.steps += step
        self.cost += reply.cost or 0
        self.ledger.add(self.origin, reply)

    def finish(self, outcome: str, seconds: float) -> None:
        """The turn's one line in the log."""
        self.ledger.since_start["turns", "outcome", outcome] += 1
        self.ledger.since_start["turn_seconds",] += seconds
        facts = {"channel": self.origin.channel, "thread": self.origin.thread, "outcome": outcome}
        amounts = {"steps": self.steps, "seconds": round(seconds, 3), "cost": round(self.cost, 6)}
        text = " ".join(f"{key}={value}" for key, value in {**facts, **amounts}.items())
        log.info("turn %s", text, extra={"facts": {**facts, **amounts}})

    def check(self, *, steps: bool = True) -> None:
        budget, go_on = self.budget, "Say `continue` and I will go on from here."
        if self.ledger.today(self.origin.channel) >= budget.day_usd:
            raise OverBudget(
                f"I stopped at this channel's limit of ${budget.day_usd:g} a day. Say `continue` "
                "after midnight UTC, or once `budget.day_usd` in mom.yaml has been raised."
            )
        if self.cost >= budget.turn_usd:
            raise OverBudget(
                f"I stopped at the limit of ${budget.turn_usd:g} for one turn. {go_on}"
            )
        if steps and self.steps >= budget.steps:
            raise OverBudget(
                f"I stopped at the limit of {budget.steps} steps for one turn. {go_on}"
            )
