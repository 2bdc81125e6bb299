"""The report of Experiment I: two tables, three methods."""

from dxjoin.options import METHODS
from reports import findings, plots, study, tables, trees, words
from reports.cells import Results
from reports.page import Block, Figure, Finding, Page, Section
from reports.published import EXPERIMENT_1
from reports.records import TOO_LARGE

_INTRODUCTION = (
    "A shuffle join sends both tables to buckets by key. A broadcast join gives every worker the "
    "smaller table. A bloom join first drops the rows that a Bloom filter rules out, and shuffles "
    "the rest. A 2013 study on Hadoop called them the normal, copy and semi join. Beside them are "
    "auto, which is dxjoin with nothing forced, and Dask's own dd.merge."
)
_TERMS = (
    "Coincide is the percentage of a table's rows that join, core size the KB of those rows before "
    "duplication, and duplicate the rows for each key."
)
_TITLES = {"study": "The study's grid", "large": "Larger tables", "custom": "The chosen grid"}


def build(results: Results) -> Page:
    sweeps = results.sweeps()
    filters = sweeps.pop("filters", Results(()))
    methods = results.where(lambda cell: cell.sweep != "filters")
    large = sweeps.get("large", methods)
    found = [
        findings.speed_up(large, "auto", "dd.merge"),
        _traffic(large),
        findings.winners(methods.where(lambda cell: cell.variant in METHODS), "The best method"),
        findings.regret(large, "auto", large.where(lambda cell: cell.variant in METHODS)),
        findings.speed_up(results, "bloom", "pybloom"),
        _too_large(results),
        study.size_finding(methods, study.published(methods, EXPERIMENT_1)),
    ]
    sections = [
        Section(_TITLES.get(name, name), _sweep(name, part)) for name, part in sweeps.items()
    ]
    sections += [
        Section(
            "The two Bloom filters",
            [
                "The same bloom join, with dxjoin's compiled filter and with pybloom-live.",
                _filters(filters),
                tables.by_variant(filters, folded=True),
            ],
        ),
        Section("Plans", [trees.LEGEND, *trees.of_cases(methods, shown=1)]),
    ]
    return Page("Experiment I: three ways to join two tables", _INTRODUCTION, found, sections)


def _sweep(name: str, ours: Results) -> list[Block | None]:
    theirs = study.published(ours, EXPERIMENT_1)
    return [
        f"{_TERMS} {findings.constants(ours)}",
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
    pairs = [
        pair for pair in findings.pairs(results, "shuffle", "bloom") if pair[0].mean("bytes_sent")
    ]
    if not pairs:
        return None
    # The largest tables at coincide 10 where they were run, and else the largest of all.
    shuffle, bloom = max(
        pairs, key=lambda pair: (pair[0].parameters["coincide"] == 10, pair[0].mean("bytes_sent"))
    )
    ratios = [findings.ratio(a, b, "bytes_sent") for a, b in pairs]
    ratio = findings.ratio(shuffle, bloom, "bytes_sent")
    sent = [words.amount("bytes", cell.mean("bytes_sent")) for cell in (shuffle, bloom)]
    headline = f"bloom sends {words.times(ratio)} fewer bytes than shuffle"
    return Finding(
        headline if ratio > 1 else "bloom sends no fewer bytes than shuffle",
        f"At {words.case(shuffle.parameters, results.varied or None)}, shuffle sent {sent[0]} and "
        f"bloom {sent[1]}. Over {words.plural(len(pairs), 'case')} the ratio runs from "
        f"{words.times(min(ratios))} to {words.times(max(ratios))}.",
    )


def _too_large(results: Results) -> Finding | None:
    cells = results.where(lambda cell: cell.status == TOO_LARGE).cells
    if not cells:
        return None
    limit = words.amount("bytes", cells[0].settings.get("broadcast_limit"))
    varied = results.where(sweep=cells[0].sweep).varied or None
    return Finding(
        f"{cells[0].variant} is too large in {words.plural(len(cells), 'case')}",
        f"What a forced method gives every worker must fit broadcast_limit, here {limit}. The "
        f"first such case is {words.case(cells[0].parameters, varied)}. It never falls back.",
    )
