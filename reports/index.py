"""The page that answers the study's questions from all its experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from reports import claims, comparisons, findings, method_map, plan_space, questions, terms, words
from reports.cells import Results
from reports.comparisons import FASTER, OPEN, SAME, Ratio
from reports.page import Block, Finding, Link, Page, Section
from reports.pages import exp1, exp2, network, ordering
from reports.published import MIXED
from reports.records import REPORT_FILE

_INTRODUCTION = (
    "A 2013 study on Hadoop compared three ways to join two tables, and three ways to order the "
    "joins of a chain. It left three questions open. This page repeats it with dxjoin on Dask, and "
    "answers them. Every sentence is computed from the recorded runs."
)
_NOT_RUN = "not run"
_NONE = Results(())


def build(parts: Mapping[str, Results]) -> Page:
    def linked(title: str, part: str, *blocks: Block | None) -> Section:
        link = Link("The full report", f"{part}/{REPORT_FILE}")
        return Section(title, [*blocks, link] if part in parts else [])

    first, second = parts.get("exp1", _NONE), parts.get("exp2", _NONE)
    sweeps, links = parts.get("exp1-sweeps", _NONE), parts.get("network", _NONE)
    orders = parts.get("ordering", _NONE)
    grid = second.where(lambda cell: cell.sweep != "trees")
    named = questions.schedulers(grid)
    judged = [*claims.of_methods(first), *claims.of_orders(grid)]
    judged += [_network_claim(links), _estimates_claim(orders)]
    answers = [_semi_join(links), _good_estimates(orders), _peak(orders), _tally(judged)]
    sections = [
        linked(
            "1. The semi join on a network",
            "network",
            network.figure(links),
            *network.crossovers(links),
        ),
        linked(
            "2. DP with good estimates",
            "ordering",
            ordering.figure(orders),
            *ordering.against(orders, "dp", "greedy"),
        ),
        linked("3. What each order holds", "ordering", ordering.peak_figure(orders)),
        linked("Two tables", "exp1", exp1.best_method(first)),
        linked(
            "Unequal tables, and more workers",
            "exp1-sweeps",
            method_map.figure(sweeps.where(sweep="ratio")),
            method_map.workers_finding(sweeps.where(sweep="workers")),
            method_map.traffic(sweeps.where(sweep="workers"), "workers"),
        ),
        linked(
            "Chains of tables",
            "exp2",
            *(exp2.own_scheduler(grid, name) for name in questions.own_orders(grid)),
            findings.speed_up(named, "dp", "naive"),
            findings.speed_up(named, "dp", "greedy"),
            plan_space.figure(grid),
        ),
        Section("The study's claims", [claims.INTRODUCTION, *claims.tested(judged)]),
    ]
    used = [*terms.METHODS, *terms.ORDERS, terms.AUTO, *terms.TABLES, *ordering.TERMS, terms.RATIO]
    return Page("Multi-table joins: the study, repeated", _INTRODUCTION, answers, sections, used)


def _not_run(question: str, experiment: str) -> Finding:
    return Finding(question, f"Run python -m experiments.{experiment} to answer it.", verdict=OPEN)


def _semi_join(results: Results) -> Finding:
    question = "1. Does the semi join win on a real network?"
    if not (found := comparisons.across(results, "bloom", "shuffle")):
        return _not_run(question, "network")
    wins = [each for each in found if each.winner is each.first]
    shaped = any(cell.parameters["mbit"] for cell in results)
    if wins:
        answer = f"Yes, in {len(wins)} of {words.plural(len(found), 'case')}"
        detail = f"Its widest lead is at {findings.point(max(wins, key=lambda c: c.ratio.log))}"
    else:
        answer = "Not settled" if any(each.verdict == OPEN for each in found) else "No"
        detail = f"Its best case is {findings.point(max(found, key=lambda c: c.ratio.log))}"
    if not shaped:
        detail += (
            " The links were not slowed: this is the network that the workers happened to have."
        )
    points = [f"{each.headline}. {each.detail}".strip() for each in network.crossovers(results)]
    return Finding(f"{question} {answer}", detail, points)


def _good_estimates(results: Results) -> Finding:
    question = "2. Does DP beat Greedy when its estimates are good?"
    compared = {
        estimates: found
        for estimates, orders in ordering.by_estimates(results).items()
        if (found := comparisons.across(orders, "dp", "greedy"))
    }
    if not (good := next((name for name in ("sampled", "exact") if name in compared), None)):
        return _not_run(question, "ordering")
    means = {name: Ratio.mean([c.ratio for c in found]) for name, found in compared.items()}
    answer = {
        FASTER: "On average, yes" if means[good].log > 0 else "No: on average Greedy is faster",
        SAME: f"On average they are {SAME}",
        OPEN: "Not settled",
    }[comparisons.overall(compared[good])[1]]
    points = []
    for name, found in compared.items():
        wins = sum(each.winner is each.first for each in found)
        losses = sum(each.winner is each.second for each in found)
        points.append(
            f"With {name} estimates: DP is {findings.times(means[name])} as fast as Greedy. It is "
            f"faster in {wins} and slower in {losses} of {words.plural(len(found), 'case')}."
        )
    detail = f"Good estimates are here the {good} ones. Section 2 has each case, with its cause."
    lost = (each for each in compared[good] if MIXED.items() <= each.first.parameters.items())
    if mixed := next(lost, None):
        detail += f" On ten mixed tables, where the study's DP lost, {findings.sentence(mixed)}"
    return Finding(f"{question} {answer}", detail, points)


def _peak(results: Results) -> Finding:
    question = "3. What does each order hold at its peak?"
    if not (found := ordering.peaks(results.where(sweep="study") or results)):
        return _not_run(question, "ordering")
    return replace(found, headline=f"{question} {found.headline}")


def _network_claim(results: Results) -> Finding:
    """The study's guess, tried where a filter should do best: the slowest link, fewest matches."""
    claim = "The semi join (bloom) would win on a real network, where few rows join"
    found = comparisons.across(results, "bloom", "shuffle")
    found.sort(key=lambda c: (c.first.parameters["mbit"] or 0, _least(c.first.parameters)))
    return claims.judged(claim, found[:1])


def _least(parameters: Mapping[str, Any]) -> float:
    coincide = parameters["coincide"]
    return min(coincide) if isinstance(coincide, list) else coincide


def _estimates_claim(results: Results) -> Finding:
    """The study's explanation, tried by changing nothing but DP's estimates."""
    claim = "DP's plan for ten mixed tables was poor because errors in its estimates compound"
    found = questions.blame(results)
    return claims.judged(claim, [found] if found else [])


def _tally(judged: Sequence[Finding]) -> Finding:
    def label(claim: Finding) -> str:
        return _NOT_RUN if claim.detail == claims.NOT_RUN else claim.verdict

    groups = {
        name: [claim.headline for claim in judged if label(claim) == name]
        for name in (claims.REPRODUCED, claims.REVERSED, OPEN, _NOT_RUN)
    }
    tally = words.listed(f"{len(found)} {name}" for name, found in groups.items() if found)
    return Finding(
        f"The study's {len(judged)} claims: {tally}",
        "The section on the study's claims gives the reasons.",
        [f"{words.capital(name)}: {claim}." for name, found in groups.items() for claim in found],
    )
