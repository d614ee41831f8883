"""What a review card shows."""

from ..skills.drafts import Draft, State, Verdict
from ..skills.report import Report
from . import blocks
from .api import Json

INLINE_DIFF = 6000
_LISTED = 30


def card(draft: Draft, report: Report, *, in_its_thread: bool) -> Json:
    title = f"{draft.verb} the skill {draft.name}"
    askers = " and ".join(dict.fromkeys(origin.asker.name for origin in draft.origins))
    link = "" if in_its_thread or draft.private else draft.origin.link
    shown = [
        blocks.header(title),
        blocks.context(f"Asked for by {askers} · commit {draft.commit[:8]}", link, "Thread"),
    ]
    if draft.state not in (State.REPLACED, State.WITHDRAWN, State.CONFLICT):
        shown += _content(draft, report)
    shown.append(blocks.section(_status(draft), 1200))
    if buttons := _buttons(draft):
        shown.append(blocks.actions(*buttons))
    return {"text": blocks.fallback(title), "blocks": shown}


def _content(draft: Draft, report: Report) -> list[Json]:
    shown = [blocks.section(draft.description)] if draft.description else []
    shown.append(blocks.section("Files: " + _list(report.files, ", "), 800))
    if len(report.diff) <= INLINE_DIFF:
        shown.append(blocks.code(report.diff))
    else:
        shown.append(blocks.section(f"The whole diff is in the file {diff_name(draft)}."))
    if report.warnings:
        shown.append(blocks.section("⚠️ Worth a look:\n• " + _list(report.warnings, "\n• "), 1500))
    if draft.tree:
        marks = {Verdict.PASSED: "✅ ", Verdict.FAILED: "❌ "}
        shown.append(blocks.section(marks.get(draft.check.verdict, "") + draft.check.summary))
    if draft.check.output:
        shown.append(blocks.code(draft.check.output[-1200:]))
    return shown


def diff_name(draft: Draft) -> str:
    return f"{draft.name}-{draft.commit[:8]}.diff"


def _list(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else []
    return separator.join([*items[:_LISTED], *more])


def _status(draft: Draft) -> str:
    by = f" by {draft.decided_by.name}" if draft.decided_by else ""
    return {
        State.PRIVATE: "It works here. Nobody else sees it unless you submit it.",
        State.WAITING: "It works where it was written. Other channels get it once it is approved.",
        State.CONFLICT: "It conflicts with a change that was shared since. mom is resolving that.",
        State.APPROVED: f"Approved{by}. Every channel has it.",
        State.REJECTED: f"Rejected{by}. {draft.reason}".strip(),
        State.REVERTED: f"Reverted{by}.",
        State.REPLACED: "A newer draft has replaced this one.",
        State.WITHDRAWN: "This change was undone before its review.",
    }[draft.state]


def _buttons(draft: Draft) -> list[Json]:
    def button(label: str, action: str, style: str = "") -> Json:
        return blocks.button(label, f"review-{action}", str(draft.id), style)

    reject = button("Reject", "reject", "danger")
    return {
        State.PRIVATE: [button("Submit for review", "submit", "primary")],
        State.WAITING: [button("Approve", "approve", "primary"), reject],
        State.CONFLICT: [reject],
        State.APPROVED: [button("Revert", "revert")],
    }.get(draft.state, [])


def reason_form(draft: Draft) -> Json:
    field = {
        "type": "plain_text_input",
        "action_id": "reason",
        "multiline": True,
        "max_length": 1000,
    }
    label = blocks.plain("Reason")
    shown = [
        blocks.section(f"You rejected {draft.name}. If you say why, mom will hear it."),
        {"type": "input", "block_id": "reason", "optional": True, "label": label, "element": field},
    ]
    ids = {"callback_id": "review-reason", "private_metadata": str(draft.id)}
    return blocks.modal("Rejected", shown, submit=blocks.plain("Send"), **ids)


def line(draft: Draft) -> Json:
    """A draft in a list. A private one's thread is of no use to others."""
    text = (
        f"{draft.verb} {draft.name}, asked for by {draft.origin.asker.name}. {draft.check.summary}"
    )
    return blocks.context(text, "" if draft.private else draft.origin.link, "Review")
