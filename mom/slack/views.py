"""The App Home tab, and the details of a turn."""

import time

from ..agent.history import clip
from ..agent.records import AnyRecord, Reply, Result
from ..skills.drafts import Draft
from ..skills.uses import Entry
from ..threads.reading import dollars, gist
from . import blocks, cards
from .api import Json

_ROOM = 60_000  # characters; a view holds 250 kB
_WAITING, _SKILLS, _SKILLS_IN_A_BLOCK = 20, 500, 8


def home(waiting: list[Draft], schedules: list[Json], entries: list[Entry]) -> Json:
    shown = [blocks.header("Waiting for review"), *map(cards.line, waiting[:_WAITING])]
    if not 0 < len(waiting) <= _WAITING:
        shown.append(
            blocks.context(f"and {len(waiting) - _WAITING} more" if waiting else "Nothing.")
        )
    shown += [*schedules, blocks.header(f"Skills ({len(entries)})")]
    lines, room = [], _ROOM
    for entry in entries[:_SKILLS]:
        if (room := room - len(line := _entry(entry))) > 0:
            lines.append(line)
    for at in range(0, len(lines), _SKILLS_IN_A_BLOCK):
        shown.append(blocks.section("\n\n".join(lines[at : at + _SKILLS_IN_A_BLOCK])))
    if len(lines) < len(entries):
        shown.append(blocks.context("These are the most used. Find others with `!skills WORDS`."))
    return {"type": "home", "blocks": shown}


def _entry(entry: Entry) -> str:
    last = (
        time.strftime("last used %Y-%m-%d", time.gmtime(entry.last_use))
        if entry.last_use
        else "never used"
    )
    facts = f"by {entry.author[:40]} · {entry.uses} uses · {entry.failures} failures · {last}"
    return f"{entry.skill.name}: {blocks.shorten(entry.skill.description, 150)}\n{facts}"


def details(records: list[AnyRecord]) -> Json:
    replies = [record for record in records if isinstance(record, Reply)]
    if not replies:
        return blocks.modal("Details", [blocks.section("The transcript of this turn is gone.")])
    results = {record.call_id: record for record in records if isinstance(record, Result)}
    calls = [call for reply in replies for call in reply.calls]
    cost = dollars(sum(r.cost or 0 for r in replies), sum(r.cost is None for r in replies))
    tokens = sum(r.usage.input for r in replies), sum(r.usage.output for r in replies)
    summary = (
        f"{len(calls)} steps in {records[-1].at - records[0].at:.1f} s · {replies[-1].model} · "
        f"{tokens[0]:,} tokens in, {tokens[1]:,} out · cost {cost}"
    )
    share = min(2500, _ROOM // (2 * len(calls) or 1))  # every step is shown, however briefly
    steps = []
    for call in calls:
        result = results.get(call.id) or Result(call.id, "(interrupted)", failed=True)
        what = call.arguments if call.name in ("write", "edit") else gist(call)
        outcome = f"{'failed after' if result.failed else 'took'} {result.seconds:.1f} s"
        steps.append(f"{call.name} ({outcome})\n$ {clip(what, share)}\n{clip(result.text, share)}")
    together = -(-len(steps) // 95) or 1
    shown = [
        blocks.code("\n\n".join(steps[at : at + together])) for at in range(0, len(steps), together)
    ]
    whole = blocks.context("Long text is cut here. `mom transcript LINK` on mom's host has it all.")
    return blocks.modal("Details", [blocks.section(summary), *shown, whole])
