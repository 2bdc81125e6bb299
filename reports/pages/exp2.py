"""The report of Experiment II: chains under each order and method."""

from dataclasses import replace

from reports import findings, plots, study, tables, trees, words
from reports.cells import Cell, Results
from reports.page import Block, Figure, Finding, Page, Section
from reports.published import EXPERIMENT_2

_INTRODUCTION = (
    "A chain can be joined in many orders. Naive goes from left to right. Greedy runs the "
    "cheapest join, measures its result and chooses again. DP plans the cheapest whole tree before "
    "it starts. A variant's name gives its order and then its join method; auto alone is dxjoin "
    "with nothing forced, which may also pass filters along the chain before it joins."
)
_SWEEPS = {
    "study": ("The study's grid", "The chains of a 2013 study on Hadoop."),
    "large": (
        "Larger chains",
        "Each padding row matches several rows of one neighbour (the fanout) and is then dropped "
        "by the next join. Only the last table has no padding, so where to start matters.",
    ),
}


def build(results: Results) -> Page:
    theirs = study.published(results, EXPERIMENT_2)
    large = results.where(sweep="large") or results
    forced = large.where(lambda cell: cell.variant not in ("auto", "dd.merge"))
    found = [
        findings.speed_up(_orders(results), "dp", "naive"),
        findings.speed_up(_orders(results), "dp", "greedy"),
        _unfinished(results, theirs),
        _intermediates(_orders(results)),
        findings.speed_up(large, "auto", "dd.merge"),
        findings.regret(large, "auto", forced),
        study.size_finding(results, theirs),
    ]
    sections = [_sweep(name, part) for name, part in results.sweeps().items()]
    chosen = results.where(method="auto")
    others = results.where(lambda cell: cell.settings.get("method") != "auto")
    sections += [
        Section("Join trees", [trees.LEGEND, *trees.of_cases(chosen, shown=3)]),
        Section("Trees under a forced method", trees.of_cases(others)),
    ]
    return Page("Experiment II: the order of a chain of joins", _INTRODUCTION, found, sections)


def _order(cell: Cell) -> str:
    return cell.settings.get("order", cell.variant)


def _orders(results: Results) -> Results:
    """The orders under one method, named by order alone. The study too left the method open."""
    first = next((cell.settings["method"] for cell in results if "order" in cell.settings), None)
    return (results.where(method="auto") or results.where(method=first)).renamed(_order)


def _sweep(name: str, ours: Results) -> Section:
    title, text = _SWEEPS.get(name, ("The chosen grid", ""))
    theirs = study.published(ours, EXPERIMENT_2)
    table = tables.by_variant(_orders(ours) + study.labelled(theirs))
    blocks: list[Block | None] = [
        f"{text} {findings.constants(ours)}",
        plots.bars(f"{name}-time", ours, "seconds", plots.TIME_CAPTION),
        _published(name, theirs),
        replace(table, caption="Time of each order") if table else None,
        _by_method(name, ours),
        plots.bars(
            f"{name}-intermediate-rows",
            _orders(ours),
            "intermediate_rows",
            "Rows made on the way to the result.",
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
        for panel in plots.swept(part.renamed(_order) + beside)
    ]
    return plots.lines(f"{name}-time-by-method", panels, plots.TIME_CAPTION, 4, one_scale=True)


def _unfinished(results: Results, theirs: Results) -> Finding | None:
    """The run that filled the study's disk."""
    for lost in theirs.where(lambda cell: not cell.mean()):
        cell = _orders(results).one(variant=lost.variant, **lost.parameters)
        if cell and (seconds := cell.mean()):
            return Finding(
                f"The run that filled the study's disk takes {words.duration(seconds)}",
                f"{cell.variant} on {cell.parameters['tables']} tables wrote "
                f"{cell.records[0].output_rows:,} rows. At its peak it held "
                f"{words.amount('bytes', cell.mean('peak_held_bytes'))} of intermediate results.",
            )
    return None


def _intermediates(results: Results) -> Finding | None:
    metric = "intermediate_rows"
    forced = results.where(lambda cell: cell.variant != "auto")
    spreads = [(r[-1], r[0]) for case in forced.cases() if len(r := case.ranked(metric)) > 1]
    if not spreads:
        return None
    most, least = max(spreads, key=lambda pair: findings.ratio(pair[0], pair[1], metric))
    ratio = findings.ratio(most, least, metric)
    return Finding(
        f"The order changes intermediate rows by up to {words.times(ratio)}",
        f"At {words.case(most.parameters, results.where(sweep=most.sweep).varied or ['tables'])}, "
        f"{most.variant} made {words.amount(metric, most.mean(metric))} and {least.variant} "
        f"{words.amount(metric, least.mean(metric))}. {findings.compare(most, least)}",
    )
