"""What runs add up to, and how two sets of them differ."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from ..threads.reading import dollars
from .index import Run
from .scripts import REFERENCE


def verdict(run: Run) -> str:
    if run.passed is None:
        return f"ERROR {run.case} ({run.model_name}): {run.error}"
    outcome = "pass " if run.passed else "FAIL "
    why = "".join(f"\n      {failure}" for failure in run.failures)
    return f"{outcome} {run.case} ({run.model_name}), {run.steps} steps, {run.seconds:.0f} s{why}"


def is_unsound(run: Run) -> bool:
    """A scripted run that ended the wrong way shows a fault in its case."""
    return run.scripted and run.passed is not (run.model_name == REFERENCE)


def summary(runs: Sequence[Run]) -> Iterator[str]:
    for model, own in _grouped(runs, lambda run: run.model_name).items():
        graded = [run for run in own if run.passed is not None]
        passed, errors = sum(bool(run.passed) for run in graded), len(own) - len(graded)
        if own[0].scripted:
            wanted = "passes" if model == REFERENCE else "fails"
            sound = len(own) - sum(map(is_unsound, own))
            yield f"{model} {wanted} {sound} of {len(own)}, and should all. It is no model."
            continue
        cost = dollars(sum(r.cost or 0 for r in own), sum(r.cost is None for r in graded))
        yield (
            f"{model}: {passed} of {len(graded)} passed, and {errors} more errored. "
            f"{sum(run.tokens for run in own):,} tokens, cost {cost}."
        )
        for case, again in _grouped(graded, lambda run: run.case).items():
            if saved := [
                (r.saved_steps, r.saved_tokens) for r in again if r.saved_steps is not None
            ]:
                steps, tokens = (fmean(column) for column in zip(*saved, strict=True))
                yield f"  {case}: the second time saved {steps:g} steps and {tokens:,.0f} tokens."


def difference(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of paired differences in pass rate.

    As in Agresti and Min (2005), it adds half a pair of each of the four outcomes, so that a few
    cases that all agree do not look certain.
    """
    count = len(differences) + 2
    mean = sum(differences) / count
    spread = (sum(d * d for d in differences) + 1) / count - mean**2
    margin = 1.96 * math.sqrt(spread / count)
    return max(mean - margin, -1), min(mean + margin, 1)


class Comparison:
    """A case counts once, however often it was repeated: its repeats are not independent."""

    def __init__(self, a: Sequence[Run], b: Sequence[Run]) -> None:
        self._sides = [_grouped(runs, lambda run: run.case) for runs in (a, b)]
        self.rows: list[tuple[str, str, str, str]] = []
        self._pairs: list[tuple[list[Run], list[Run]]] = []
        for case in sorted({*self._sides[0], *self._sides[1]}):
            first, second = (side.get(case, []) for side in self._sides)
            pair = tuple([r for r in runs if r.passed is not None] for runs in (first, second))
            if not all(pair):
                remark = "left out"
            elif first[0].case_hash != second[0].case_hash:
                remark = "left out: the case was changed"
            else:
                self._pairs.append((pair[0], pair[1]))
                change = _rate(pair[1]) - _rate(pair[0])
                remark = "better" if change > 0 else "worse" if change < 0 else ""
            self.rows.append((case, _tally(first), _tally(second), remark))

    def lines(self) -> Iterator[str]:
        if not (pairs := self._pairs):
            yield "No case has a graded run on both sides."
            return
        a, b = self._means(_rate)
        low, high = difference([_rate(second) - _rate(first) for first, second in pairs])
        yield f"Over {len(pairs)} of {len(self.rows)} cases, from A to B:"
        yield (
            f"Pass rate: {a:.0%} to {b:.0%}, {100 * (b - a):+.0f} points "
            f"(95% interval {100 * low:+.0f} to {100 * high:+.0f}"
            f"{', so this may be chance' if low <= 0 <= high else ''})"
        )
        a, b = self._means(lambda runs: fmean(run.tokens for run in runs))
        yield f"Tokens for a run: {a:,.0f} to {b:,.0f}{_share(a, b)}"
        if any(run.cost is None for pair in pairs for runs in pair for run in runs):
            yield "Cost for a run: unknown"
        else:
            a, b = self._means(lambda runs: fmean(run.cost or 0 for run in runs))
            yield f"Cost for a run: {dollars(a)} to {dollars(b)}{_share(a, b)}"

    def _means(self, figure: Callable[[list[Run]], float]) -> tuple[float, float]:
        return fmean(figure(a) for a, _ in self._pairs), fmean(figure(b) for _, b in self._pairs)


def _grouped(runs: Iterable[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def _rate(runs: Sequence[Run]) -> float:
    return fmean(bool(run.passed) for run in runs)


def _tally(runs: Sequence[Run]) -> str:
    outcomes = [run.passed for run in runs]
    errors, graded = outcomes.count(None), len(runs) - outcomes.count(None)
    parts = [f"{outcomes.count(True)}/{graded}"] if graded else []
    parts += [f"{errors} errored"] if errors else []
    return ", ".join(parts) or "not run"


def _share(a: float, b: float) -> str:
    return f", {(b - a) / a:+.0%}" if a else ""
