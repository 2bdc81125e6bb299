"""Why one variant beat another, or did not, from their phases and counts."""

from reports import trees, words
from reports.cells import Cell
from reports.comparisons import FASTER, SAME, Comparison

_ACTIVITY = {"starting": "starting tasks", "other": "other work, such as grouping"}
_COUNTS = {
    "exchanging": [("bytes_sent", "sent between workers"), ("bytes_shuffled", "put in buckets")],
    "joining": [("intermediate_rows", "intermediate rows"), ("peak_held_bytes", "held at once")],
    "reading": [("bytes_read", "read")],
    "starting": [("tasks", "tasks")],
}
"""The counts that can account for the time of a phase."""
_TELLING = 1.2
"""A count is given as a reason if it is this many times the other's."""
_NOTABLE = 0.25
"""A phase is named if it makes up this share of the difference."""


def cause(comparison: Comparison) -> str:
    """A sentence or two. Empty if the records do not tell, or there is nothing to explain yet."""
    fast, slow = comparison.ordered.paired
    same = _likeness(fast, slow)
    split = fast.phases and slow.phases
    if comparison.verdict == FASTER:
        return f"{same} {_lead(fast, slow) if split else _from_counts(fast, slow)}".strip()
    return same or (_tie(fast, slow) if comparison.verdict == SAME and split else "")


def _likeness(first: Cell, second: Cell) -> str:
    if not _same_joins(first, second):
        return ""
    if first.median("tasks") == second.median("tasks"):
        return "Both ran the same plan."
    return "Both made the same joins, but divided them into different tasks."


def _same_joins(first: Cell, second: Cell) -> bool:
    if first.settings.get("bloom_filter") != second.settings.get("bloom_filter"):
        return False
    plans = [cell.plan for cell in (first, second) if cell.plan and any(trees.joins(cell.plan))]
    return len(plans) == 2 and trees.outline(plans[0]) == trees.outline(plans[1])


def _differences(fast: Cell, slow: Cell) -> list[tuple[float, str]]:
    """How much longer the slow one spent in each phase, the most first."""
    names = fast.phases | slow.phases
    return sorted(((slow.phases.get(n, 0) - fast.phases.get(n, 0), n) for n in names), reverse=True)


def _more(seconds: float, phase: str, spender: Cell, other: Cell) -> str:
    counts = (_count(metric, text, spender, other) for metric, text in _COUNTS.get(phase, []))
    reason = next(filter(None, counts), "")
    return f"{words.duration(seconds)} more on {_ACTIVITY.get(phase, phase)}" + (
        f" ({reason})" if reason else ""
    )


def _count(metric: str, text: str, more: Cell, less: Cell) -> str:
    high, low = more.median(metric), less.median(metric)
    if not high or low is None or high < _TELLING * low:
        return ""
    return f"{words.amount(metric, high)} {text}, against {words.amount(metric, low)}"


def _lead(fast: Cell, slow: Cell) -> str:
    differences = _differences(fast, slow)
    most = differences[0][0]
    if most <= 0:
        return ""
    named = [_more(s, phase, slow, fast) for s, phase in differences[:2] if s > _NOTABLE * most]
    text = f"{slow.variant} spent {' and '.join(named)}"
    saved, phase = differences[-1]
    if -saved > _NOTABLE * most:
        text += f", and saved only {words.duration(-saved)} on {_ACTIVITY.get(phase, phase)}"
    return f"{text}."


def _tie(first: Cell, second: Cell) -> str:
    (lost, here), *_, (won, there) = _differences(first, second) * 2
    total = first.median() or 1
    if min(lost, -won) > 0.1 * total:
        return (
            f"It evens out: {second.variant} spent {_more(lost, here, second, first)}, and "
            f"{first.variant} {_more(-won, there, first, second)}."
        )
    shared = {name: min(part, second.phases.get(name, 0)) for name, part in first.phases.items()}
    largest = sorted(shared, key=lambda name: -shared[name])[:2]
    share = sum(shared[name] for name in largest) / total
    doing = " and ".join(_ACTIVITY.get(name, name) for name in largest)
    return f"Either way, {doing} take {share:.0%} of the time."


def _from_counts(fast: Cell, slow: Cell) -> str:
    """For runs that report no phases."""
    known = [*_COUNTS["joining"][:1], *_COUNTS["exchanging"]]
    reason = next(filter(None, (_count(*each, slow, fast) for each in known)), "")
    return reason and f"{slow.variant} had {reason}."
