"""Sentences computed from the records. None claims a difference that the runs do not show."""

import math
import statistics

from reports import words
from reports.cells import Cell, Results
from reports.page import Finding
from reports.records import FAILED, OK, WRONG


def certainty(first: Cell, second: Cell, metric: str = "seconds") -> str:
    """Nothing if the two cells' intervals are apart, and else a sentence that says why not."""
    a, b = first.interval(metric), second.interval(metric)
    if a is None or b is None or a.apart(b):
        return ""
    if min(a.count, b.count) == 1:
        return " That rests on a single run, which has no confidence interval."
    return " The confidence intervals overlap, so the difference may be noise."


def apart(first: Cell, second: Cell) -> bool:
    return not certainty(first, second)


def compare(first: Cell | None, second: Cell | None) -> str:
    """Such as "auto took 1 s and shuffle 3 s, 3.0x as long." Empty unless both have a time."""
    if not (first and second and (a := first.mean()) and (b := second.mean())):
        return ""
    if a > b:
        return compare(second, first)
    return (
        f"{first.variant} took {words.duration(a)} and {second.variant} {words.duration(b)}, "
        f"{words.times(b / a)} as long.{certainty(first, second)}"
    )


def ratio(first: Cell, second: Cell, metric: str = "seconds") -> float:
    """The ratio of two cells' means. A count of nothing is taken as one."""
    return (first.mean(metric) or 1) / (second.mean(metric) or 1)


def pairs(results: Results, first: str, second: str) -> list[tuple[Cell, Cell]]:
    """The two variants' cells, in each case where both have a time."""
    found = [(case.one(variant=first), case.one(variant=second)) for case in results.cases()]
    return [(a, b) for a, b in found if a and b and a.mean() and b.mean()]


def speed_up(results: Results, variant: str, baseline: str) -> Finding | None:
    """How one variant compares with another over all the cases."""
    if not (both := pairs(results, variant, baseline)):
        return None
    ratios = [ratio(b, a) for a, b in both]
    mean = statistics.geometric_mean(ratios)
    wins = sum(apart(a, b) and ratio(b, a) > 1 for a, b in both)
    losses = sum(apart(a, b) and ratio(b, a) < 1 for a, b in both)
    fast, slow = (variant, baseline) if mean >= 1 else (baseline, variant)
    headline = f"{fast} is {words.times(max(mean, 1 / mean))} as fast as {slow}"
    if wins == losses or (wins > losses) != (mean >= 1):
        headline = f"No clear winner between {variant} and {baseline}"
    return Finding(
        headline,
        f"Over {words.plural(len(both), 'case')}, {baseline} took {words.times(mean)} as long as "
        f"{variant} (geometric mean; from {words.times(min(ratios))} to "
        f"{words.times(max(ratios))}). With confidence intervals that do not overlap, {variant} "
        f"won {wins} and lost {losses}.",
    )


def winners(results: Results, headline: str) -> Finding | None:
    """How often each variant is clearly the fastest."""
    contests = [ranked for case in results.cases() if len(ranked := case.ranked()) > 1]
    if not contests:
        return None
    clear = [best.variant for best, *others in contests if all(apart(best, o) for o in others)]
    parts = [f"{variant} is fastest in {clear.count(variant)}" for variant in dict.fromkeys(clear)]
    if unclear := len(contests) - len(clear):
        parts.append(f"in {unclear} the runs do not separate the leaders")
    return Finding(headline, f"Of {words.plural(len(contests), 'case')}, {'; '.join(parts)}.")


def regret(results: Results, automatic: str, others: Results) -> Finding | None:
    """How far an automatic choice is from the best of the fixed ones, at its worst."""
    contests = []
    for case in others.cases():
        chosen = results.one(variant=automatic, sweep=case.cells[0].sweep, **case.parameters)
        if chosen and chosen.mean() and (ranked := case.ranked()):
            contests.append((chosen, ranked[0]))
    if not contests:
        return None
    chosen, best = max(contests, key=lambda contest: ratio(*contest))
    worst = ratio(chosen, best)
    behind = sum(ratio(a, b) > 1 and apart(a, b) for a, b in contests)
    if worst <= 1:
        headline = f"No fixed choice beats {automatic}"
    elif worst < 1.25:
        headline = f"{automatic} is within {math.ceil(100 * worst - 100)}% of the best fixed choice"
    else:
        headline = f"{automatic} takes up to {words.times(worst)} as long as the best fixed choice"
        headline += "" if behind else ", which may be noise"
    return Finding(
        headline,
        f"It is clearly behind in {behind} of {words.plural(len(contests), 'case')}. Its worst "
        f"case is {words.case(chosen.parameters, others.varied or None)}: {compare(chosen, best)}",
    )


def constants(results: Results) -> str:
    """A sentence with the parameters that all the cases share."""
    shared = words.case(results.parameters)
    return f"Throughout: {shared}." if shared else ""


def correctness(results: Results) -> Finding:
    statuses = [record.status for record in results.records]
    checked = sum(r.status == OK and r.expected_checksum is not None for r in results.records)
    others = [f"{statuses.count(s)} {s}" for s in dict.fromkeys(statuses) if s != OK]
    detail = f"{checked:,} of {words.plural(len(statuses), 'run')} were checked against a known "
    detail += "row count and checksum, and matched."
    if others:
        detail += f" Other outcomes: {', '.join(others)}."
    if wrong := statuses.count(WRONG):
        return Finding(f"{words.plural(wrong, 'run')} gave a wrong answer", detail)
    if failed := statuses.count(FAILED):
        return Finding(f"{words.plural(failed, 'run')} failed", detail)
    return Finding("No run gave a wrong answer", detail)
