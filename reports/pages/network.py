"""The report of the network experiment: the study's first open question."""

from dataclasses import replace

from reports import (
    comparisons,
    findings,
    forest,
    method_map,
    phases,
    plots,
    questions,
    tables,
    terms,
    trees,
    words,
)
from reports.cells import Results
from reports.comparisons import OPEN, SAME, Contest
from reports.page import Entry, Figure, Finding, Page, Section, Table

_INTRODUCTION = (
    "In a 2013 study on one Hadoop machine the semi join was the slowest method, and its author "
    "guessed that it would win on a real network. Does it, and from which coincide and bandwidth?"
)
_FITTED = "was fitted anew at each bandwidth"
_TERMS = [
    terms.METHODS[0],
    terms.METHODS[2],
    terms.TABLES[0],
    terms.RATIO,
]


def build(results: Results) -> Page:
    links = _links(results)
    found = [
        *crossovers(results),
        _picks(results),
        findings.regret(results, "auto", questions.forced(results)),
        phases.prediction(questions.forced(results), "method"),
    ]
    panels = [
        replace(panel, title=f"{_link(link)}, {panel.title}".strip(", "))
        for link in links
        for panel in plots.swept(link, only="coincide")
    ]
    limit = words.amount("bytes", results.cells[0].settings.get("broadcast_limit"))
    time = plots.lines("time", panels, plots.TIME_CAPTION)
    fitted = "was not fitted to these links" if results.where(calibrated=False) else _FITTED
    auto = "auto", f"Chooses between them by a cost model, which {fitted}."
    sections = [
        Section("bloom against shuffle", [figure(results)]),
        Section("Where the time goes", [phases.figure("phases", results), phases.table(results)]),
        Section(
            "Time",
            [
                f"{findings.constants(results)} No table over {limit} may be broadcast.",
                time or plots.over_cases("time", results, "seconds", plots.TIME_CAPTION),
                tables.by_variant(results, folded=True),
            ],
        ),
        Section("Auto's pick against the winner", [_contests(links)]),
        Section(
            "Traffic",
            [
                plots.over_cases(
                    "bytes-sent", links[0], "bytes_sent", f"Bytes sent, on {_link(links[0])}."
                ),
                tables.by_variant(results, "bytes_sent", folded=True),
            ],
        ),
        Section("Plans", [trees.LEGEND, *trees.of_cases(results)]),
    ]
    return Page(
        "The network: when does the semi join win?",
        _INTRODUCTION,
        found,
        sections,
        [*_TERMS[:2], auto, *_TERMS[2:]],
    )


def crossovers(results: Results) -> list[Finding]:
    """For each bandwidth, the coincides at which bloom beats shuffle."""
    return list(filter(None, map(_crossover, _links(results))))


def figure(results: Results) -> Figure | None:
    found = [
        each for link in _links(results) for each in comparisons.across(link, "bloom", "shuffle")
    ]
    return forest.figure("network-ratios", {"bloom against shuffle": found})


def _links(results: Results) -> list[Results]:
    links = results.split(lambda cell: cell.parameters["mbit"])
    return sorted(links, key=lambda link: link.cells[0].parameters["mbit"] or 0)


def _judged(results: Results) -> list[tuple[Contest, str]]:
    """Each case's contest of the forced methods, with auto's pick."""
    return [
        (contest, chosen[0])
        for contest in comparisons.contests(questions.forced(results))
        if (chosen := method_map.choice(results.beside(contest.leader).one(variant="auto")))
        and chosen[0] in results.variants
    ]


def _link(results: Results) -> str:
    mbit = results.cells[0].parameters["mbit"]
    name = f"{words.value(mbit)} Mbit/s" if mbit else "an unshaped network"
    measured = [value for cell in results for value in cell.values("measured_mbit")]
    return f"{name} ({words.figures(measured[0])} Mbit/s measured)" if measured else name


def _crossover(results: Results) -> Finding | None:
    if not (found := comparisons.across(results, "bloom", "shuffle")):
        return None
    at: dict[str, list[str]] = {"bloom": [], "shuffle": [], SAME: [], OPEN: []}
    for each in found:
        outcome = each.winner.variant if each.winner else each.verdict
        at[outcome].append(words.value(each.first.parameters["coincide"]))
    where = {name: words.listed(dict.fromkeys(values)) for name, values in at.items() if values}
    phrases = {
        "bloom": "bloom is faster",
        "shuffle": "shuffle is faster",
        SAME: f"the two are {SAME}",
        OPEN: f"the winner is {OPEN}",
    }
    first, *others = (f"{phrases[name]} at coincide {values}" for name, values in where.items())
    return Finding(
        f"On {_link(results)}, {first}",
        f"By contrast, {'; '.join(others)}." if others else "",
        [findings.point(each) for each in found],
    )


def _picks(results: Results) -> Finding | None:
    settled = [(contest, pick) for contest, pick in _judged(results) if contest.verdict != OPEN]
    if not settled:
        return None
    misses = [
        f"{words.title(contest.leader.parameters)}: It picked {pick}. {findings.outcome(contest)}"
        for contest, pick in settled
        if pick not in contest.front
    ]
    return Finding(
        f"auto picked a fastest method in {len(settled) - len(misses)} of "
        f"{words.plural(len(settled), 'settled case')}",
        "Where two methods are the same within 10%, either counts.",
        misses,
    )


def _contests(links: list[Results]) -> Table | None:
    rows: list[list[str | Entry]] = [
        [
            _link(link),
            words.case(contest.leader.parameters, link.varied or ["coincide"]),
            Entry(" or ".join(contest.front), contest.verdict if len(contest.front) > 1 else ""),
            Entry(pick, tone="bad" if pick not in contest.front else ""),
            tables.entry(contest.leader),
            tables.entry(link.beside(contest.leader).one(variant="auto")),
        ]
        for link in links
        for contest, pick in _judged(link)
    ]
    headers = ["link", "case", "winner", "auto's pick", "leader's time", "auto's time"]
    return Table("Each case", headers, rows, labels=4) if rows else None
