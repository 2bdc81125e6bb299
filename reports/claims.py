"""What the 2013 study claimed, and whether these runs bear it out.

A ranking is reversed if any of its cases is settled the other way. It is reproduced if some are
settled its way, and the rest are ties.
"""

from collections.abc import Sequence

from reports import comparisons, findings, questions, study, words
from reports.cells import Results
from reports.comparisons import OPEN, SAME, Comparison
from reports.page import Finding
from reports.published import EXPERIMENT_1, EXPERIMENT_2, Published
from reports.records import OK, TOO_LARGE

REPRODUCED, REVERSED = "reproduced", "reversed"
INTRODUCTION = (
    "A claim is reversed if any of its cases is settled the other way. It is reproduced if some "
    "are settled its way and the rest are ties. Each ranking is tried on the cases in which the "
    "study's own times showed it."
)
NOT_RUN = "These runs do not include the study's cases."
_SIZE_TOLERANCE = 0.05
_TRENDS = {
    "coincide": "A join is faster the more of its rows coincide, as there is less padding to read",
    "core_kb": "A join is slower the larger its core",
    "duplicate": "A join is slower the more rows each key has",
}


def of_methods(results: Results) -> list[Finding]:
    """Experiment I's claims."""
    results = results.where(lambda cell: "core_kb" in cell.parameters)
    copy = _ranked(results, EXPERIMENT_1, "broadcast", "shuffle")
    semi = _ranked(results, EXPERIMENT_1, "shuffle", "bloom")
    semi += _ranked(results, EXPERIMENT_1, "broadcast", "bloom")
    return [
        judged("The copy join (broadcast) beats the normal join (shuffle) when it fits", copy),
        judged("The semi join (bloom) is the slowest method", semi),
        _too_large(results),
        *(_trend(results, parameter) for parameter in _TRENDS),
        _sizes("Output size follows from core size and duplicate alone", results, EXPERIMENT_1),
    ]


def of_orders(results: Results) -> list[Finding]:
    """Experiment II's claims."""
    named = questions.schedulers(results)
    five, ten, mixed = ([each] for each in EXPERIMENT_2)
    return [
        judged("DP beats Naive on five tables", _ranked(named, five, "dp", "naive")),
        judged("DP beats Greedy on five tables", _ranked(named, five, "dp", "greedy")),
        _level(named),
        judged("Greedy beats Naive on ten tables", _ranked(named, ten + mixed, "greedy", "naive")),
        judged("DP beats Naive on ten mixed tables", _ranked(named, mixed, "dp", "naive")),
        judged("Greedy beats DP on ten mixed tables", _ranked(named, mixed, "greedy", "dp")),
        _disk(named),
        _sizes("A chain's output grows with the product of its duplicates", results, EXPERIMENT_2),
    ]


def tested(found: Sequence[Finding]) -> list[Finding]:
    """The claims, with those whose cases did not run gathered into one."""
    missing = [claim.headline for claim in found if claim.detail == NOT_RUN]
    rest = Finding(words.plural(len(missing), "other claim"), NOT_RUN, missing, OPEN)
    return [claim for claim in found if claim.detail != NOT_RUN] + [rest] * bool(missing)


def judged(claim: str, found: Sequence[Comparison], points: Sequence[str] = ()) -> Finding:
    """The claim that in each comparison the first cell is the faster."""
    if not found:
        return Finding(claim, NOT_RUN, verdict=OPEN)
    held = [each for each in found if each.winner is each.first]
    against = [each for each in found if each.winner is each.second]
    undecided = [each for each in found if each.verdict == OPEN]
    ties = [each for each in found if each.verdict == SAME]
    verdict = REVERSED if against else REPRODUCED if held and not undecided else OPEN
    counts = {"for it": held, "against it": against, SAME: ties, OPEN: undecided}
    tally = words.listed(f"{len(some)} {name}" for name, some in counts.items() if some)
    # One cause is given, from the comparison that weighs most in the verdict.
    telling = max(against or held or ties or found, key=lambda each: abs(each.ratio.log))
    ordered = [*against, *held, *ties, *undecided]
    return Finding(
        claim,
        f"Of {len(found)} comparisons: {tally}." if len(found) > 1 else "",
        points or [findings.point(each, why=each is telling) for each in ordered],
        verdict,
    )


def _ranked(results: Results, figures: Published, fast: str, slow: str) -> list[Comparison]:
    found = []
    for parameters, _, times in figures:
        if (a := times[fast]) and (b := times[slow]) and a < b:
            case = results.where(**parameters, key_type="string", skew=0)
            found += comparisons.across(case, fast, slow)[:1]
    return found


def _level(named: Results) -> Finding:
    claim = "Greedy and Naive take the same time on five tables"
    case = named.where(**EXPERIMENT_2[0][0], key_type="string", skew=0)
    if not (found := comparisons.across(case, "greedy", "naive")):
        return Finding(claim, NOT_RUN, verdict=OPEN)
    verdict = {SAME: REPRODUCED, OPEN: OPEN}.get(found[0].verdict, REVERSED)
    return Finding(claim, "", [findings.point(found[0])], verdict)


def _trend(results: Results, parameter: str) -> Finding:
    """Each method against itself, at the two ends of the study's range."""
    found = questions.trend(results, parameter)
    if parameter == "coincide":
        found = [c for each in found if (c := comparisons.compare(each.second, each.first))]
    points = []
    for each in found:
        cells = each.first, each.second
        ends = [words.case(cell.parameters, [parameter]) for cell in cells]
        rows = [
            " and ".join(words.amount("rows", cell.median(metric)) or "unknown" for cell in cells)
            for metric in ("input_rows", "output_rows")
        ]
        points.append(
            f"{each.first.variant}: {ends[1]} takes {findings.times(each.ratio)} as long as "
            f"{ends[0]}{'' if each.winner else f' ({each.verdict})'}."
        )
    claim = judged(_TRENDS[parameter], found, points)
    if not found:
        return claim
    reason = (
        f" At {ends[0]} and {ends[1]}, the rows read are {rows[0]}, and those written {rows[1]}."
    )
    return Finding(claim.headline, (claim.detail + reason).strip(), claim.points, claim.verdict)


def _too_large(results: Results) -> Finding:
    claim = "At a core of 100,000 KB, the table is too large for a copy join (broadcast)"
    parameters = next(each for each, _, times in EXPERIMENT_1 if times["broadcast"] is None)
    cell = results.one(**parameters, key_type="string", skew=0, variant="broadcast")
    if not cell or cell.status not in (OK, TOO_LARGE):
        return Finding(claim, NOT_RUN, verdict=OPEN)
    limit = words.amount("bytes", cell.settings.get("broadcast_limit"))
    if cell.status == OK:
        took = words.amount("seconds", cell.median())
        return Finding(claim, f"It fits the limit of {limit}, and takes {took}.", verdict=REVERSED)
    reason = (
        f"With its index it exceeds the limit of {limit}. That is a setting, as the study's was."
    )
    return Finding(claim, reason, verdict=REPRODUCED)


def _disk(named: Results) -> Finding:
    claim = "DP fills the disk on ten equal tables"
    cell = named.one(**EXPERIMENT_2[1][0], key_type="string", skew=0, variant="dp")
    if not cell or not (seconds := cell.median()):
        return Finding(claim, f"The run {cell.status}." if cell else NOT_RUN, verdict=OPEN)
    held, spilled = (
        words.amount("bytes", cell.median(metric))
        for metric in ("peak_held_bytes", "bytes_spilled")
    )
    return Finding(
        claim,
        f"It wrote all {cell.records[0].output_rows:,} rows in {words.duration(seconds)}. At its "
        f"peak it held {held} of intermediate results, and it spilled {spilled} to disk. The "
        "study's DP broadcast every intermediate result, whatever its size.",
        verdict=REVERSED,
    )


def _sizes(claim: str, results: Results, figures: Published) -> Finding:
    errors = study.size_errors(results, study.published(results, figures))
    if not errors:
        return Finding(claim, NOT_RUN, verdict=OPEN)
    return Finding(
        claim,
        f"Output sizes are within {max(errors):.1%} of the study's, as tab-separated text, in "
        f"{words.plural(len(errors), 'case')} of its grid. The study rounded its sizes, so "
        f"{_SIZE_TOLERANCE:.0%} is allowed.",
        verdict=REPRODUCED if max(errors) <= _SIZE_TOLERANCE else REVERSED,
    )
