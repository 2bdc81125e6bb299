"""The report of Experiment I: two tables, three methods."""

from reports import (
    claims,
    comparisons,
    findings,
    forest,
    method_map,
    phases,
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
from reports.published import EXPERIMENT_1
from reports.records import TOO_LARGE

_INTRODUCTION = (
    "Which way of joining two tables is fastest, and why? This repeats the first experiment of a "
    "2013 study of joins on Hadoop, here called the study."
)
_TITLES = {"study": "The study's grid", "large": "Larger tables", "custom": "The chosen grid"}
_PAIRS = [("broadcast", "shuffle"), ("bloom", "shuffle"), ("bloom", "broadcast")]


def build(results: Results) -> Page:
    grid = results.where(lambda cell: cell.sweep in _TITLES)
    filters, ratio, workers = (results.where(sweep=s) for s in ("filters", "ratio", "workers"))
    timed = grid + ratio
    found = [
        best_method(grid),
        findings.winners(questions.forced(ratio), "On the map, the fastest method"),
        findings.regret(timed, "auto", questions.forced(timed)),
        findings.against_dask(grid),
        phases.prediction(questions.forced(timed), "method"),
        _traffic(grid),
        method_map.workers_finding(workers),
        findings.speed_up(filters or grid, "bloom", "pybloom"),
        _too_large(results),
    ]
    theirs = study.published(grid, EXPERIMENT_1)
    pairs = {f"{a} against {b}": comparisons.across(grid, a, b) for a, b in _PAIRS}
    sections = [
        Section("The methods, pair by pair", [forest.figure("ratios", pairs)]),
        Section("Where the time goes", [phases.figure("phases", grid), phases.table(grid)]),
        Section(
            "The study's claims",
            [claims.INTRODUCTION, *claims.tested(claims.of_methods(grid))] * bool(theirs),
        ),
        *(Section(_TITLES[name], _sweep(name, part)) for name, part in grid.sweeps().items()),
        Section(
            "Tables of unequal size",
            [
                method_map.figure(ratio),
                plots.lines("ratio-time", plots.swept(ratio, only="ratio"), plots.TIME_CAPTION),
                phases.figure("ratio-phases", ratio, 4),
                method_map.traffic(ratio.where(coincide=10) or ratio, "ratio"),
                tables.by_variant(ratio, folded=True),
            ],
        ),
        Section(
            "More workers",
            [
                "Each count of workers is a cluster of its own. They share this machine's cores, "
                "so only their bytes are compared.",
                method_map.traffic(workers, "workers"),
                tables.by_variant(workers, "bytes_sent"),
            ],
        ),
        Section(
            "The two Bloom filters",
            [
                "The same bloom join, with dxjoin's compiled filter and with pybloom, a filter "
                "written in Python.",
                _filters(filters),
                tables.by_variant(filters, folded=True),
            ],
        ),
        Section("Plans", [trees.LEGEND, *trees.of_cases(timed, shown=1)]),
    ]
    used = [*terms.METHODS, terms.AUTO, terms.DD_MERGE, *terms.TABLES]
    if ratio or workers:
        used.append(("Size ratio", "The larger table's rows over the smaller's."))
    if "pybloom" in results.variants:
        used.append(("pybloom", "The bloom method, with a filter written in Python."))
    title = "Experiment I: three ways to join two tables"
    return Page(title, _INTRODUCTION, found, sections, [*used, terms.RATIO])


def best_method(results: Results) -> Finding | None:
    grid = results.where(lambda cell: cell.sweep in _TITLES)
    return findings.winners(questions.forced(grid), "The fastest method")


def _sweep(name: str, ours: Results) -> list[Block | None]:
    theirs = study.published(ours, EXPERIMENT_1)
    return [
        findings.constants(ours),
        _times(name, ours, theirs),
        tables.by_variant(ours + study.labelled(theirs)),
        plots.over_cases(
            f"{name}-bytes-sent",
            ours,
            "bytes_sent",
            "Bytes sent between workers. Dask does not count those of dd.merge.",
        ),
        study.size_figure(f"{name}-output-size", ours, theirs),
        study.size_table(ours, theirs),
        tables.by_variant(ours, "bytes_sent", folded=True),
        tables.by_variant(ours, "peak_memory_bytes", folded=True),
    ]


def _times(name: str, ours: Results, theirs: Results) -> Figure | None:
    """Our panels above the study's, where it has the same ones."""
    above, below = plots.swept(ours), plots.swept(theirs)
    if not above or [p.parameter for p in above] != [p.parameter for p in below]:
        return plots.over_cases(f"{name}-time", ours, "seconds", plots.TIME_CAPTION)
    panels = [
        plots.Panel(panel.results, panel.parameter, title=f"{source}: {panel.title}".strip(": "))
        for source, row in (("dxjoin", above), ("2013 study", below))
        for panel in row
    ]
    caption = f"{plots.TIME_CAPTION} The lower row is the study's, on Hadoop: note its scales."
    return plots.lines(f"{name}-time", panels, caption, columns=len(above))


def _filters(results: Results) -> Figure | None:
    panels = plots.swept(results) + plots.swept(results, "bytes_sent")
    return plots.lines("filters", panels, "Time and traffic under each filter.")


def _traffic(results: Results) -> Finding | None:
    pairs = findings.pairs(results, "shuffle", "bloom")
    pairs = [pair for pair in pairs if all(cell.median("bytes_sent") for cell in pair)]
    if not pairs:
        return None
    pairs.sort(key=lambda pair: findings.ratio(pair[1], pair[0], "bytes_sent"))
    shares, points = [], []
    for shuffle, bloom in pairs[:: max(1, len(pairs) - 1)]:
        shares.append(f"{findings.ratio(bloom, shuffle, 'bytes_sent'):.0%}")
        sent = [words.amount("bytes", cell.median("bytes_sent")) for cell in (bloom, shuffle)]
        points.append(f"{words.title(bloom.parameters)}: bloom sent {sent[0]}, shuffle {sent[1]}.")
    return Finding(
        f"bloom sends {' to '.join(shares)} of the bytes that shuffle does",
        "It sends its filters and the rows that pass them, so the fewer rows coincide, the more it "
        "saves." + f" These are the extremes of {len(pairs)} cases." * (len(pairs) > 2),
        points,
    )


def _too_large(results: Results) -> Finding | None:
    cells = results.where(lambda cell: cell.status == TOO_LARGE).cells
    if not cells:
        return None
    limit = words.amount("bytes", cells[0].settings.get("broadcast_limit"))
    return Finding(
        f"{cells[0].variant} is too large in {words.plural(len(cells), 'case')}",
        f"What a forced method gives every worker must fit the broadcast limit, here {limit}. A "
        "forced method never falls back to another.",
        [words.title(cell.parameters) for cell in cells],
    )
