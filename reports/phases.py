"""Where each run's time went, with the cost model's prediction beside it."""

import statistics
from collections.abc import Sequence

from matplotlib import ticker
from matplotlib.axes import Axes

from reports import comparisons, plots, words
from reports.cells import Cell, Results
from reports.comparisons import OPEN
from reports.page import Entry, Figure, Finding, Table

_COLOURS = {
    "planning": plots.PINK, "reading": plots.SKY, "starting": "#c9ced6", "filtering": plots.GREEN,
    "exchanging": plots.ORANGE, "joining": plots.BLUE, "other": "#7b5ea7", "writing": "#8c6d31",
}  # fmt: skip
_BEFORE, _MODELLED = ("planning", "reading"), ("starting", "filtering", "exchanging", "joining")
_CAPTION = (
    "Median time, split by phase. Planning includes sampling. Starting is opening the tables and "
    "waiting for tasks to start. Filtering is making and applying Bloom filters. Exchanging is "
    "putting rows in buckets and sending them. Other is mostly grouping and sorting."
)
_PREDICTED = (
    " The black line under a bar is what the cost model predicted for the part from starting to "
    "joining."
)


def figure(name: str, results: Results, columns: int = 3) -> Figure | None:
    """A panel for each case, with a bar for each variant that reports its phases."""
    split = results.where(lambda cell: cell.phases)
    if not (cases := split.cases()):
        return None
    drawing, axes = plots.grid(len(cases), 0.95 + 0.34 * max(map(len, cases)), columns, wide=True)
    used = _used(split)
    for case, axis in zip(cases, axes, strict=True):
        _draw(axis, case, used)
    plots.name_panels(axes, (words.title(case.cells[0].parameters) for case in cases))
    plots.legend(drawing, axes, columns=9)
    return Figure(name, drawing, _CAPTION + _PREDICTED * bool(_priced(split)))


def _draw(axis: Axes, case: Results, phases: list[str]) -> None:
    rows, ends = range(len(case)), [0.0] * len(case)
    for phase in phases:
        parts = [cell.phases.get(phase, 0) for cell in case]
        axis.barh(rows, parts, 0.56, left=ends, color=_COLOURS[phase], label=phase)
        ends = [end + part for end, part in zip(ends, parts, strict=True)]
    longest = max(ends)
    for row, cell in enumerate(case):
        if predicted := cell.median("predicted_seconds"):
            start = _spent(cell, _BEFORE)
            axis.barh(row + 0.37, predicted, 0.08, left=start, color=plots.BLACK, label="predicted")
            longest = max(longest, start + predicted)
    for row, end in enumerate(ends):
        axis.text(end + 0.02 * longest, row, words.duration(end), va="center", size=9)
    axis.set_yticks(rows, case.variants)
    axis.set(xlim=(0, longest * 1.3), ylim=(len(case) - 0.3, -0.5))
    axis.xaxis.set_major_locator(ticker.MaxNLocator(3))
    plots.label(axis.xaxis, "seconds")
    axis.set_xlabel("")
    axis.grid(axis="x")


def _used(results: Results) -> list[str]:
    return [phase for phase in _COLOURS if any(cell.phases.get(phase) for cell in results)]


def _spent(cell: Cell, phases: Sequence[str]) -> float:
    return sum(cell.phases.get(phase, 0) for phase in phases)


def _priced(results: Results) -> Results:
    return results.where(lambda cell: cell.median("predicted_seconds") and _spent(cell, _MODELLED))


def table(results: Results) -> Table | None:
    split = results.where(lambda cell: cell.phases)
    used = _used(split)
    metrics = ("seconds", "predicted_seconds", "bytes_sent", "predicted_bytes_sent")
    rows: list[list[str | Entry]] = [
        [
            words.title(cell.parameters),
            cell.variant,
            *(words.duration(cell.phases.get(phase, 0)) for phase in used),
            *(words.amount(metric, cell.median(metric)) for metric in metrics),
        ]
        for case in split.cases()
        for cell in case
    ]
    headers = ["case", "variant", *used, "in all", "joins, predicted", "sent", "predicted"]
    return Table("Phases and predictions, in figures", headers, rows, 2, True) if rows else None


def prediction(results: Results, choice: str) -> Finding | None:
    """Whether the model ranks the forced variants as the clock does."""
    priced = _priced(results)
    settled = [each for each in comparisons.contests(priced) if each.verdict != OPEN]
    if not priced:
        return None
    misses = []
    for contest in settled:
        cheapest = priced.beside(contest.leader).ranked("predicted_seconds")[0]
        if cheapest.variant not in contest.front:
            misses.append(
                f"{words.title(cheapest.parameters)}: It prefers {_both(cheapest)} to "
                f"{_both(contest.leader)}."
            )
    shares = sorted((c.median("predicted_seconds") or 0) / _spent(c, _MODELLED) for c in priced)
    headline = (
        f"The cost model picks a fastest {choice} in {len(settled) - len(misses)} of "
        f"{words.plural(len(settled), 'settled case')}"
    )
    return Finding(
        headline if settled else "No case is settled, so the cost model's picks cannot be judged",
        "It prices starting, filtering, exchanging and joining, but not planning, reading or "
        f"writing. It predicts {statistics.median(shares):.0%} of the time of those four phases at "
        f"the median, and from {shares[0]:.0%} to {shares[-1]:.0%}. A planner needs only the "
        "ranking to be right.",
        misses,
    )


def _both(cell: Cell) -> str:
    predicted, measured = cell.median("predicted_seconds") or 0, cell.median() or 0
    return (
        f"{cell.variant} (predicted {words.duration(predicted)}, in all {words.duration(measured)})"
    )
