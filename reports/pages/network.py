"""The report of the network experiment: the study's first open question."""

from dataclasses import replace

from reports import findings, plots, tables, trees, words
from reports.cells import Cell, Results
from reports.page import Entry, Finding, Page, Section, Table

_INTRODUCTION = (
    "In a 2013 study on one Hadoop machine the semi join was the slowest method, and its author "
    "guessed that it would win on a real network. Here it is the bloom join: it pays for a Bloom "
    "filter, so that only the rows that may match are shuffled. Coincide is the percentage of rows "
    "that do. Auto chooses the method, with Reduce off, by a cost model that was calibrated at "
    "each bandwidth."
)


def build(results: Results) -> Page:
    links = results.split(lambda cell: cell.parameters["mbit"])
    fixed = results.where(lambda cell: cell.variant != "auto")
    found = [*map(_crossover, links), _picks(results), findings.regret(results, "auto", fixed)]
    panels = [
        replace(panel, title=f"{_link(link)}, {panel.title}".strip(", "))
        for link in links
        for panel in plots.swept(link, only="coincide")
    ]
    limit = words.amount("bytes", results.cells[0].settings.get("broadcast_limit"))
    time = plots.lines("time", panels, plots.TIME_CAPTION)
    sections = [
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
                plots.over_cases("bytes-sent", links[0], "bytes_sent", f"At {_link(links[0])}."),
                tables.by_variant(results, "bytes_sent", folded=True),
            ],
        ),
        Section("Plans", [trees.LEGEND, *trees.of_cases(results)]),
    ]
    return Page("The network: when does the semi join win?", _INTRODUCTION, found, sections)


def _pick(case: Results) -> str | None:
    auto = case.one(variant="auto")
    return next((join["method"] for join in trees.joins(auto.plan)), None) if auto else None


def _link(results: Results) -> str:
    mbit = results.cells[0].parameters["mbit"]
    name = f"{words.value(mbit)} Mbit/s" if mbit else "the network as it is"
    measured = [value for cell in results for value in cell.values("measured_mbit")]
    return f"{name} ({words.figures(measured[0])} Mbit/s measured)" if measured else name


def _winner(case: Results) -> tuple[Cell, bool] | None:
    """The fastest forced method, and whether its lead is clear."""
    ranked = case.where(lambda cell: cell.variant != "auto").ranked()
    return (ranked[0], findings.apart(*ranked[:2])) if len(ranked) > 1 else None


def _crossover(results: Results) -> Finding | None:
    outcomes: dict[str, list[tuple[float, str]]] = {"bloom": [], "shuffle": [], "neither": []}
    for bloom, shuffle in findings.pairs(results, "bloom", "shuffle"):
        ratio = findings.ratio(shuffle, bloom)
        winner = (
            "neither" if not findings.apart(bloom, shuffle) else "bloom" if ratio > 1 else "shuffle"
        )
        outcomes[winner].append((ratio, words.value(bloom.parameters["coincide"])))
    if not (ratios := [ratio for found in outcomes.values() for ratio, _ in found]):
        return None
    at = {name: ", ".join(dict.fromkeys(c for _, c in found)) for name, found in outcomes.items()}
    verdict = f"bloom wins at coincide {at['bloom']}" if at["bloom"] else "bloom has no clear win"
    detail = f"shuffle takes from {words.times(min(ratios))} to {words.times(max(ratios))} as long."
    if at["shuffle"]:
        detail += f" It wins at coincide {at['shuffle']}."
    if at["neither"]:
        detail += f" At coincide {at['neither']} the runs do not separate the two."
    return Finding(f"At {_link(results).partition(' (')[0]}, {verdict}", detail)


def _picks(results: Results) -> Finding | None:
    contests = [
        (chosen == winner[0].variant, winner[1])
        for case in results.cases()
        if (winner := _winner(case)) and (chosen := _pick(case))
    ]
    if not contests:
        return None
    clear = [right for right, is_clear in contests if is_clear]
    return Finding(
        f"auto picked the winner in {sum(clear)} of {words.plural(len(clear), 'clear case')}"
        if clear
        else "No case has a clear winner for auto to pick",
        f"In {len(contests) - len(clear)} other cases the lead is inside the confidence intervals. "
        f"Counting those too, it picked the faster method in {sum(r for r, _ in contests)} of "
        f"{len(contests)}.",
    )


def _contests(links: list[Results]) -> Table | None:
    rows: list[list[str | Entry]] = []
    for link in links:
        for case in link.cases():
            if not (winner := _winner(case)):
                continue
            (best, clear), chosen = winner, _pick(case)
            tone = "best" if chosen == best.variant else "bad" if clear else "quiet"
            rows.append(
                [
                    _link(link),
                    words.case(case.parameters, link.varied or ["coincide"]),
                    Entry(best.variant, "" if clear else "not a clear lead"),
                    Entry(chosen or "", tone=tone),
                    tables.entry(best),
                    tables.entry(case.one(variant="auto")),
                ]
            )
    headers = ["link", "case", "winner", "auto's pick", "winner's time", "auto's time"]
    return Table("Each case", headers, rows, labels=4) if rows else None
