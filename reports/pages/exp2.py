"""The report of Experiment II: chains under each order and method."""

from dataclasses import replace

from reports import (
    claims,
    comparisons,
    findings,
    forest,
    phases,
    plan_space,
    plots,
    questions,
    study,
    tables,
    terms,
    trees,
    words,
)
from reports.cells import Results
from reports.page import Block, Figure, Finding, Page, Section
from reports.published import EXPERIMENT_2
from reports.questions import order_of, schedulers

_INTRODUCTION = (
    "A chain of tables t0, t1, t2 and so on can be joined in many orders, and each order is a "
    "tree. Which scheduler finds a good one? This repeats the second experiment of a 2013 study of "
    "joins on Hadoop, here called the study."
)
_TERMS = [
    *terms.ORDERS,
    terms.AUTO,
    ("dp + shuffle", "A scheduler, and the method forced on its joins. + auto leaves that free."),
    terms.DD_MERGE,
    *terms.TABLES,
    terms.FANOUT,
    terms.RATIO,
]
_BEST = "the best built-in scheduler"
_PAIRS = [("dp", "naive"), ("dp", "greedy"), ("greedy", "naive")]
_SWEEPS = {
    "study": ("The study's grid", "The chains of a 2013 study on Hadoop."),
    "large": (
        "Larger chains",
        "Each padding row matches several rows of one neighbour (the fanout) and is then dropped "
        "by the next join. Only the last table has no padding, so where to start matters.",
    ),
}


def build(results: Results) -> Page:
    grid = results.where(lambda cell: cell.sweep != "trees")
    every_tree, named = results.where(sweep="trees").cases(), schedulers(grid)
    own = questions.own_orders(grid)
    found = [
        *(own_scheduler(grid, name) for name in own),
        *(findings.speed_up(named, *pair) for pair in _PAIRS),
        plan_space.finding(grid),
        *map(plan_space.timed_finding, every_tree),
        findings.regret(named, "auto", questions.forced(named)),
        findings.against_dask(grid),
        phases.prediction(questions.forced(named), "order"),
    ]
    pairs = [*_PAIRS, *((name, rival) for name in own for rival in ("naive", "greedy", "dp"))]
    ratios = {f"{a} against {b}": comparisons.across(named, a, b) for a, b in pairs}
    timed = [plan_space.timed_figure(f"trees-{n}", case) for n, case in enumerate(every_tree, 1)]
    theirs = study.published(grid, EXPERIMENT_2)
    chosen = grid.where(method="auto")
    others = grid.where(lambda cell: cell.settings.get("method") != "auto")
    sections = [
        Section("The schedulers, pair by pair", [forest.figure("ratios", ratios)]),
        Section("The space of plans", [plan_space.figure(grid), *timed]),
        Section("Where the time goes", [phases.figure("phases", named), phases.table(grid)]),
        Section(
            "The study's claims",
            [claims.INTRODUCTION, *claims.tested(claims.of_orders(grid))] * bool(theirs),
        ),
        *(_sweep(name, part) for name, part in grid.sweeps().items()),
        Section("Join trees", [trees.LEGEND, *trees.of_cases(chosen, shown=1)]),
        Section("Trees under a forced method", trees.of_cases(others)),
    ]
    title = "Experiment II: the order of a chain of joins"
    return Page(title, _INTRODUCTION, found, sections, _TERMS)


def own_scheduler(results: Results, name: str) -> Finding | None:
    """A user's scheduler against the best of the built-in ones, in each case."""
    named = schedulers(results.where(lambda cell: cell.sweep != "trees"))
    rivals = named.among(("naive", "greedy", "dp"))
    found = comparisons.against_leaders(named.where(variant=name), rivals)
    if not (summary := findings.summary(found, name, _BEST)):
        return None
    places = {
        space.title: f" In intermediate rows, {space.place(name)}."
        for space in plan_space.spaces(results.where(lambda cell: cell.sweep != "trees"))
        if name in space.landings
    }
    points = [
        point + places.get(words.title(each.first.parameters), "")
        for point, each in zip(summary.points, found, strict=True)
    ]
    headline, detail = (
        words.capital(text) if text.startswith(_BEST) else text
        for text in (summary.headline, summary.detail)
    )
    return Finding(headline, detail, points, summary.verdict)


def _sweep(name: str, ours: Results) -> Section:
    title, text = _SWEEPS.get(name, ("The chosen grid", ""))
    theirs = study.published(ours, EXPERIMENT_2)
    table = tables.by_variant(schedulers(ours) + study.labelled(theirs))
    blocks: list[Block | None] = [
        f"{text} {findings.constants(ours)}",
        *(
            plots.bars(f"{name}-time" + f"-{n + 1}" * bool(n), part, "seconds", plots.TIME_CAPTION)
            for n, part in enumerate(ours.split(lambda cell: ours.beside(cell).variants))
        ),
        _published(name, theirs),
        replace(table, caption="Time of each scheduler (median, and range of the runs)")
        if table
        else None,
        _by_method(name, ours),
        plots.bars(
            f"{name}-intermediate-rows",
            schedulers(ours),
            "intermediate_rows",
            "The rows made by every join but the last.",
        ),
        study.size_figure(f"{name}-output-size", ours, theirs),
        study.size_table(ours, theirs),
        *(
            tables.by_case(ours, metric)
            for metric in ("seconds", "bytes_sent", "peak_held_bytes", "peak_memory_bytes")
        ),
    ]
    return Section(title, blocks)


def _published(name: str, theirs: Results) -> Figure | None:
    if block := plots.bars(f"{name}-published", theirs, "seconds", "The study's own times."):
        block.figure.suptitle("The 2013 study, on Hadoop")
    return block


def _by_method(name: str, results: Results) -> Figure | None:
    """Time against each swept parameter: a panel for each method, and a line for each order."""
    beside = results.where(lambda cell: cell.variant in ("auto", "dd.merge"))
    forced = results.where(lambda cell: cell not in beside.cells)
    panels = [
        replace(
            panel, title=f"method {part.cells[0].settings['method']}, {panel.title}".strip(", ")
        )
        for part in forced.split(lambda cell: cell.settings["method"])
        for panel in plots.swept(part.renamed(order_of) + beside)
    ]
    return plots.lines(f"{name}-time-by-method", panels, plots.TIME_CAPTION, 4, one_scale=True)
