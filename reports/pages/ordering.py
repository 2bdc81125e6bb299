"""The report of the ordering experiment: the study's second and third open questions."""

import statistics
from dataclasses import replace

from reports import (
    comparisons,
    findings,
    forest,
    phases,
    plots,
    questions,
    tables,
    terms,
    trees,
    words,
)
from reports.cells import Cell, Results
from reports.page import Block, Entry, Figure, Finding, Page, Section, Table

_INTRODUCTION = (
    "In a 2013 study on Hadoop, DP lost to Greedy on ten mixed tables and filled the disk on ten "
    "equal ones. Does DP win with good estimates, and what does each order hold at its peak?"
)
TERMS = [
    (
        "Estimates",
        "How a scheduler guesses a join's rows: by the study's formula, from a sample, or by "
        "exact counts, which take time to make. dp + sample is DP with estimates from a sample.",
    ),
    ("Reduce", "Passes Bloom filters between all the tables before anything is joined."),
    (
        "Chain, star, cycle",
        "Each table joins the next; each joins one central table; a closed chain.",
    ),
    terms.FANOUT,
]
_ESTIMATES = {"study": "the study's", "sample": "sampled"}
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
        *(each for name in questions.own_orders(plain) for each in against(results, name, "dp")),
        *against(results, "dp", "greedy"),
        peaks(results),
        _reduce(compared),
        _spread(written),
    ]
    sampled = plain.where(estimates="sample") or plain
    sections = [
        Section("DP against Greedy", [figure(results)]),
        Section("Where the time goes", [phases.figure("phases", sampled), phases.table(compared)]),
        *(Section(_SWEEPS.get(name, name), _sweep(name, part)) for name, part in sweeps.items()),
        Section("How good the estimates are", [_errors(plain)]),
        Section(
            "Random written orders",
            [findings.constants(written), _strip(written), tables.by_case(written, "seconds")],
        ),
        Section("Join trees", [trees.LEGEND, *trees.of_cases(compared)]),
    ]
    used = [*terms.ORDERS, terms.AUTO, *TERMS, *terms.TABLES, terms.RATIO]
    return Page("Join order: estimates, filters and peaks", _INTRODUCTION, found, sections, used)


def _order(cell: Cell) -> str:
    return cell.settings["order"]


def _sweep(name: str, results: Results) -> list[Block | None]:
    return [
        findings.constants(results),
        *(plots.bars(f"{name}-{m}", results, m, caption) for m, caption in _CAPTIONS.items()),
        *(tables.by_case(results, m) for m in (*_CAPTIONS, "planning_seconds")),
    ]


def by_estimates(results: Results) -> dict[str, Results]:
    """The orders, named by order alone, under each kind of estimates and without Reduce."""
    return {
        _ESTIMATES.get(first["estimates"], first["estimates"]): (
            part.where(method=first["method"]).renamed(_order)
        )
        for part in results.where(reduce=False).split(lambda cell: cell.settings["estimates"])
        if (first := part.cells[0].settings)
    }


def against(results: Results, order: str, rival: str) -> list[Finding]:
    """One order against another, under each kind of estimates."""
    found = []
    for estimates, orders in by_estimates(results).items():
        if timed := findings.speed_up(orders, order, rival):
            pairs = findings.pairs(orders, order, rival)
            rows = statistics.geometric_mean(findings.ratio(*p, "intermediate_rows") for p in pairs)
            made = f"{order} made {words.times(rows)} the intermediate rows of {rival}."
            headline = f"With {estimates} estimates, {timed.headline}"
            found.append(replace(timed, headline=headline, detail=f"{timed.detail} {made}".strip()))
    return found


def figure(results: Results) -> Figure | None:
    panels = {
        f"dp against greedy, with {estimates} estimates": comparisons.across(orders, "dp", "greedy")
        for estimates, orders in by_estimates(results).items()
    }
    return forest.figure("dp-against-greedy", panels)


def peaks(results: Results) -> Finding | None:
    metric = "peak_held_bytes"
    parts = by_estimates(results)
    held = [(cell, name) for name, part in parts.items() for cell in part.ranked(metric)]
    if not held:
        return None
    worst, estimates = max(held, key=lambda pair: pair[0].median(metric) or 0)
    points = []
    for case in results.where(reduce=False).cases():
        lines = [
            f"With {name} estimates, "
            + words.listed(f"{cell.variant} {_range(cell, metric)}" for cell in cells)
            for name, part in parts.items()
            if (cells := part.beside(case.cells[0]).where(lambda cell: cell.values(metric)))
        ]
        points.append(f"{words.title(case.cells[0].parameters)}: {'. '.join(lines)}.")
    error = max(filter(None, map(trees.q_error, trees.joins(worst.plan))), default=1)
    return Finding(
        f"The highest peak is {words.amount(metric, worst.median(metric))}, held by "
        f"{worst.variant} with {estimates} estimates",
        f"That is at {words.title(worst.parameters)}, where it made "
        f"{words.amount('rows', worst.median('intermediate_rows'))} intermediate rows and its "
        f"worst estimate was off by {words.times(error)}. A peak is the most intermediate "
        "results held at once, in memory and on disk. Rows that stream from one join into the next "
        "are never held. A range is given where the runs differ.",
        points,
    )


def peak_figure(results: Results) -> Figure | None:
    metric = "peak_held_bytes"
    return plots.bars("peaks", results.where(reduce=False), metric, _CAPTIONS[metric])


def _range(cell: Cell, metric: str) -> str:
    values = cell.values(metric)
    return words.span(metric, min(values), max(values)) or words.amount(metric, values[0])


def _reduce(results: Results) -> Finding | None:
    """DP with sampled estimates, or else the first variant, against itself with Reduce."""
    reduced = results.where(reduce=True)
    if not (first := reduced.one(order="dp", estimates="sample") or reduced.one()):
        return None
    alike = {name: value for name, value in first.settings.items() if name != "reduce"}
    off = results.one(**alike, reduce=False)
    return findings.speed_up(results, first.variant, off.variant) if off else None


def _spread(results: Results) -> Finding | None:
    contests = {
        _order(part.cells[0]): (contest, len(part))
        for part in results.split(_order)
        if (contest := comparisons.contest(part))
    }
    if "auto" not in contests:
        return None
    auto, count = contests["auto"]
    return Finding(
        f"Of {count} ways to write one query, auto's slowest took "
        f"{words.times(auto.against[-1].ratio.value)} as long as its fastest",
        f"At {words.title(auto.leader.parameters)}. The two are picked after the runs, so noise "
        "alone makes a gap. The rows show whether the plans differed.",
        [
            f"{order}: the slowest took {findings.times(contest.against[-1].ratio)} as long as "
            f"the fastest, and made {words.amount('rows', slow.median('intermediate_rows'))} "
            "intermediate rows against "
            f"{words.amount('rows', contest.leader.median('intermediate_rows'))}."
            for order, (contest, _) in contests.items()
            if (slow := contest.against[-1].second)
        ],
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
    drawing, axes = plots.grid(2, 0.9 + 0.5 * len(parts))
    for axis, metric in zip(axes, ("seconds", "intermediate_rows"), strict=True):
        for row, (part, colour) in enumerate(
            zip(parts, plots.colours(orders).values(), strict=True)
        ):
            values = [cell.median(metric) or 0 for cell in part if cell.values(metric)]
            offsets = [row + 0.5 * ((n + 0.5) / len(values) - 0.5) for n in range(len(values))]
            axis.scatter(values, offsets, color=colour, alpha=0.7, clip_on=False)
        axis.set_yticks(range(len(parts)), orders)
        axis.set(xlim=(0, None), ylim=(len(parts) - 0.5, -0.5))
        axis.locator_params(axis="x", nbins=5)
        plots.label(axis.xaxis, metric)
        axis.grid(axis="x")
    return Figure("written-orders", drawing, "One query. Each dot is one way of writing it.")
