"""Sentences computed from the records. None claims a difference that the runs do not show."""

import math
from collections.abc import Sequence
from dataclasses import replace

from reports import comparisons, words
from reports.causes import cause
from reports.cells import Cell, Results
from reports.comparisons import FASTER, OPEN, SAME, Comparison, Contest, Ratio
from reports.page import Finding
from reports.questions import DD_MERGE
from reports.records import FAILED, OK, WRONG

_BUSY = "Other programs were busy."


def times(ratio: Ratio) -> str:
    """Such as "1.52x (1.31-1.76)"."""
    return f"{words.times(ratio.value)} ({interval(ratio)})"


def interval(ratio: Ratio) -> str:
    if math.isinf(ratio.error):
        return "one round, so no interval"
    low, high = ratio.interval()
    digits = 2 if low < 1.995 else 1 if low < 19.95 else 0
    return f"{low:,.{digits}f}\N{EN DASH}{high:,.{digits}f}"


def sentence(comparison: Comparison, why: bool = True) -> str:
    """One of the three findings about two cells, with its cause."""
    ordered = comparison.ordered
    fast, slow, lead = ordered.first.variant, ordered.second.variant, times(ordered.ratio)
    medians = [words.amount("seconds", c.median()) for c in ordered.paired]
    rounds = words.plural(comparison.rounds, "round")
    text = {
        FASTER: f"{fast} is {lead} as fast as {slow}, {medians[0]} against {medians[1]}.",
        SAME: f"{fast} and {slow} are {SAME}, at {' and '.join(medians)}. The ratio is {lead}.",
        OPEN: f"{fast} against {slow} is {OPEN} after {rounds}. The ratio is {lead}.",
    }[comparison.verdict]
    busy = _BUSY * comparison.disturbed
    return " ".join(filter(None, [text, cause(comparison) if why else "", busy]))


def point(comparison: Comparison, why: bool = True) -> str:
    return f"{words.title(comparison.first.parameters)}: {sentence(comparison, why)}"


def ratio(first: Cell, second: Cell, metric: str = "seconds") -> float:
    """The ratio of two cells' medians. A count of nothing is taken as one."""
    return (first.median(metric) or 1) / (second.median(metric) or 1)


def pairs(results: Results, first: str, second: str) -> list[tuple[Cell, Cell]]:
    """The two variants' cells, in each case where both have a time."""
    return [(each.first, each.second) for each in comparisons.across(results, first, second)]


def speed_up(results: Results, variant: str, baseline: str) -> Finding | None:
    """How one variant compares with another, over all the cases and in each."""
    return summary(comparisons.across(results, variant, baseline), variant, baseline)


def against_dask(results: Results) -> Finding | None:
    if not (found := speed_up(results, "auto", DD_MERGE)):
        return None
    blind = "Dask reports neither the phases nor the bytes of dd.merge, so no cause is given."
    return replace(found, detail=f"{found.detail} {blind}".strip())


def summary(found: Sequence[Comparison], first: str, second: str) -> Finding | None:
    """The comparisons' first cells, called `first`, against their second ones."""
    if not found:
        return None
    mean, verdict = comparisons.overall(found)
    wins = sum(each.winner is each.first for each in found)
    losses = sum(each.winner is each.second for each in found)
    if mean.log < 0 and verdict == FASTER:
        first, second, mean, wins, losses = second, first, mean.inverse, losses, wins
    headline = {
        FASTER: f"{first} is {words.times(mean.value)} as fast as {second}",
        SAME: f"{first} and {second} are {SAME}",
        OPEN: f"{first} against {second} is {OPEN}",
    }[verdict]
    points = [point(each) for each in found]
    if len(found) == 1:
        return Finding(headline, "", points, verdict)
    headline += f", on average over these {len(found)} cases"
    if verdict == FASTER and losses:
        headline += f", but slower in {losses}"
    elif verdict != FASTER and wins + losses:
        headline += f", though they differ in {wins + losses}"
    ties = sum(each.verdict == SAME for each in found)
    counts = {
        f"{first} is faster": wins,
        f"{second} is faster": losses,
        f"they are {SAME}": ties,
        f"it is {OPEN}": len(found) - wins - losses - ties,
    }
    tally = words.listed(f"{name} in {count}" for name, count in counts.items() if count)
    detail = f"{first} is {times(mean)} as fast, by the geometric mean. Case by case, {tally}."
    return Finding(headline, detail, points, verdict)


def outcome(contest: Contest) -> str:
    """Who won a case, and the comparison that says most about why."""
    if contest.verdict == FASTER:
        name = contest.leader.variant
        return f"{name} is fastest. It{sentence(contest.against[0]).removeprefix(name)}"
    closest = next(each for each in contest.against if each.verdict == contest.verdict)
    behind = [each for each in contest.against if each.winner is contest.leader]
    others = [each for each in contest.against if each is not closest and each not in behind]
    parts = [sentence(closest), *(sentence(each, why=False) for each in others)]
    parts += map(sentence, behind[:1])
    return " ".join([*(part.removesuffix(f" {_BUSY}") for part in parts[:-1]), parts[-1]])


def winners(results: Results, subject: str) -> Finding | None:
    """Each case's fastest variant."""
    if not (contests := comparisons.contests(results)):
        return None
    clear = [each.leader.variant for each in contests if each.verdict == FASTER]
    parts = [f"{variant} is fastest in {clear.count(variant)}" for variant in dict.fromkeys(clear)]
    verdicts = [each.verdict for each in contests]
    if SAME in verdicts:
        parts.append(f"the leaders are {SAME} in {verdicts.count(SAME)}")
    if OPEN in verdicts:
        parts.append(f"the lead is {OPEN} in {verdicts.count(OPEN)}")
    settled = len(contests) - verdicts.count(OPEN)
    return Finding(
        f"{subject} is settled in {settled} of {words.plural(len(contests), 'case')}",
        f"In all, {words.listed(parts)}.",
        [f"{words.title(each.leader.parameters)}: {outcome(each)}" for each in contests],
    )


def regret(results: Results, automatic: str, others: Results) -> Finding | None:
    """An automatic choice against the best of the fixed ones, in each case."""
    if not (found := comparisons.against_leaders(results.where(variant=automatic), others)):
        return None
    behind = [each for each in found if each.winner is each.second]
    undecided = sum(each.verdict == OPEN for each in found)
    level = len(found) - len(behind) - undecided
    headline = (
        f"{automatic} matches or beats the best forced choice in {level} of "
        f"{words.plural(len(found), 'case')}"
    )
    if not level and undecided == len(found):
        headline = f"{automatic} against the best forced choice is {OPEN}"
    detail = f"It is slower in {len(behind) or 'none'}"
    if behind:
        detail += f", by up to {words.times(max(each.ordered.ratio.value for each in behind))}"
    detail += f", and the comparison is {OPEN} in {undecided}." if undecided else "."
    points = [point(each) for each in found if each.winner]
    for verdict in (SAME, OPEN):
        if cases := [_brief(each) for each in found if each.verdict == verdict]:
            points.append(f"{words.capital(verdict)}: {words.capital('; '.join(cases))}.")
    return Finding(headline, detail, points)


def _brief(comparison: Comparison) -> str:
    speed = f"{times(comparison.ratio)} as fast as {comparison.second.variant}"
    return f"at {words.title(comparison.first.parameters)} it is {speed}"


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
    bad = [
        f"{words.title(run.parameters)}: {run.variant} {run.status}. {run.error}"
        for run in results.records
        if run.status in (WRONG, FAILED)
    ]
    if any(run.traceback for run in results.records):
        detail += " The report ends with the tracebacks."
    if wrong := statuses.count(WRONG):
        return Finding(f"{words.plural(wrong, 'run')} gave a wrong answer", detail, bad, FAILED)
    if failed := statuses.count(FAILED):
        return Finding(f"{words.plural(failed, 'run')} failed", detail, bad, FAILED)
    return Finding("No run gave a wrong answer", detail)
