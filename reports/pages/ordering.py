"""The report of the ordering experiment: the study's second and third open questions."""

import statistics
from dataclasses import replace

from reports import findings, plots, tables, trees, words
from reports.cells import Cell, Results
from reports.page import Block, Entry, Figure, Finding, Page, Section, Table

_INTRODUCTION = (
    "In a 2013 study on Hadoop, DP lost to Greedy on ten mixed tables and filled the disk on ten "
    "equal ones. Does DP win with good estimates, and what does each order hold at its peak? A "
    "variant's name gives its order, then its estimates: the study's formula, a sample, or exact "
    "counts. Reduce passes Bloom filters over the join graph before anything is joined."
)
_SWEEPS = {"study": "The study's chains", "shapes": "Chains, stars and cycles"}
_CAPTIONS = {
    "seconds": f"{plots.TIME_CAPTION} Exact estimates include the time to count.",
    "intermediate_rows": "Rows made on the way to the result.",
    "peak_held_bytes": "The most intermediate results held at once, in memory and on disk. Rows "
    "that stream from one join into the next are never held.",
    "peak_memory_bytes": "Resident memory, which includes what is left from earlier runs.",
}


def build(results: Results) -> Page:
    sweeps = results.sweeps()
    written = sweeps.pop("written", Results(()))
    compared = results.where(lambda cell: cell.sweep != "written")
    plain = compared.where(reduce=False)
    found = [
        *(_dp_against_greedy(part) for part in plain.split(lambda c: c.settings["estimates"])),
        _peak(plain),
        _reduce(compared),
        _spread(written),
    ]
    sections = [
        Section(_SWEEPS.get(name, name), _sweep(name, part)) for name, part in sweeps.items()
    ]
    sections += [
        Section("How good the estimates are", [_errors(plain)]),
        Section(
            "Random written orders",
            [findings.constants(written), _strip(written), tables.by_case(written, "seconds")],
        ),
        Section("Join trees", [trees.LEGEND, *trees.of_cases(compared)]),
    ]
    return Page("Join order: estimates, filters and peaks", _INTRODUCTION, found, sections)


def _order(cell: Cell) -> str:
    return cell.settings["order"]


def _sweep(name: str, results: Results) -> list[Block | None]:
    return [
        findings.constants(results),
        *(plots.bars(f"{name}-{m}", results, m, caption) for m, caption in _CAPTIONS.items()),
        *(tables.by_case(results, m) for m in (*_CAPTIONS, "planning_seconds")),
    ]


def _dp_against_greedy(results: Results) -> Finding | None:
    first = results.cells[0].settings
    orders = results.where(method=first["method"]).renamed(_order)
    if not (timed := findings.speed_up(orders, "dp", "greedy")):
        return None
    pairs = findings.pairs(orders, "dp", "greedy")
    rows = statistics.geometric_mean(findings.ratio(a, b, "intermediate_rows") for a, b in pairs)
    return Finding(
        f"With {first['estimates']} estimates: {timed.headline[0].lower()}{timed.headline[1:]}",
        f"{timed.detail} dp made {words.times(rows)} as many intermediate rows as greedy.",
    )


def _peak(results: Results) -> Finding | None:
    metric = "peak_held_bytes"
    if not (ranked := results.ranked(metric)):
        return None
    worst = ranked[-1]
    alike = {name: worst.settings[name] for name in ("estimates", "method")}
    rivals = results.where(sweep=worst.sweep, **worst.parameters, **alike).ranked(metric)
    held = "; ".join(f"{_order(c)} {words.amount(metric, c.mean(metric))}" for c in rivals)
    return Finding(
        f"The highest peak is {words.amount(metric, worst.mean(metric))}, under {_order(worst)}",
        f"Intermediate results held at once, at {words.case(worst.parameters)}, with "
        f"{alike['estimates']} estimates and no Reduce: {held}.",
    )


def _reduce(results: Results) -> Finding | None:
    """Each variant against itself with Reduce. The pair's other settings become its case."""
    paired = Results.of(
        replace(
            run,
            variant="Reduce" if cell.settings["reduce"] else "no Reduce",
            parameters=cell.parameters | cell.settings | {"reduce": None},
        )
        for cell in results.where(lambda cell: "reduce" in cell.settings)
        for run in cell.records
    )
    return findings.speed_up(paired, "Reduce", "no Reduce")


def _spread(results: Results) -> Finding | None:
    spreads = {
        _order(ranked[0]): (ranked[-1], ranked[0], len(ranked))
        for part in results.split(_order)
        if len(ranked := part.ranked()) > 1
    }
    if "auto" not in spreads:
        return None
    slowest, fastest, count = spreads.pop("auto")
    others = "".join(
        f" Under {order} it is {words.times(findings.ratio(slow, fast))}."
        for order, (slow, fast, _) in spreads.items()
    )
    return Finding(
        f"The written order moves auto by {words.times(findings.ratio(slowest, fastest))}",
        f"That is the slowest of {count} random orders over the fastest."
        f"{findings.certainty(slowest, fastest)}{others}",
    )


def _errors(results: Results) -> Table | None:
    rows: list[list[str | Entry]] = []
    for part in results.split(lambda cell: [cell.settings["estimates"], _order(cell)]):
        joins = [join for cell in part for join in trees.joins(cell.plan)]
        if errors := sorted(filter(None, map(trees.q_error, joins))):
            summary = [statistics.median(errors), errors[len(errors) * 9 // 10], errors[-1]]
            names = [part.cells[0].settings["estimates"], _order(part.cells[0])]
            rows.append([*names, str(len(errors)), *map(words.times, summary)])
    headers = ["estimates", "order", "joins", "median", "90th percentile", "worst"]
    caption = "The factor between each join's estimated and real rows, without Reduce"
    return Table(caption, headers, rows, labels=2) if rows else None


def _strip(results: Results) -> Figure | None:
    if not results.ranked():
        return None
    parts = results.split(_order)
    orders = [_order(part.cells[0]) for part in parts]
    figure, axes = plots.grid(2, 0.9 + 0.5 * len(parts))
    for axis, metric in zip(axes, ("seconds", "intermediate_rows"), strict=True):
        for row, (part, colour) in enumerate(
            zip(parts, plots.colours(orders).values(), strict=True)
        ):
            values = [cell.mean(metric) or 0 for cell in part if cell.values(metric)]
            offsets = [row + 0.5 * ((n + 0.5) / len(values) - 0.5) for n in range(len(values))]
            axis.scatter(values, offsets, color=colour, alpha=0.7, clip_on=False)
        axis.set_yticks(range(len(parts)), orders)
        axis.set(xlim=(0, None), ylim=(len(parts) - 0.5, -0.5))
        axis.locator_params(axis="x", nbins=5)
        plots.label(axis.xaxis, metric)
        axis.grid(axis="x")
    return Figure("written-orders", figure, "One query. Each dot is one way of writing it.")
