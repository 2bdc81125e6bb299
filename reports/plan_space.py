"""Experiment II's space of plans: every tree of a chain, and where each scheduler lands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib import ticker

from reports import chains, comparisons, findings, plots, questions, words
from reports.causes import cause
from reports.cells import Cell, Results
from reports.comparisons import CONFIDENCE, FASTER, OPEN, SAME
from reports.page import Figure, Finding

_ROWS = "intermediate_rows"
_LEAST_TABLES = 3


@dataclass(frozen=True)
class Space:
    """The intermediate rows of each of a case's trees, ascending, and of each scheduler's."""

    title: str
    rows: np.ndarray
    landings: dict[str, float]

    def place(self, scheduler: str) -> str:
        made = self.landings[scheduler]
        fewer, excess = int((self.rows < made).sum()), made / max(1, self.rows[0])
        text = f"{scheduler} makes {words.count(made)}"
        if not fewer:
            return f"{text}, the fewest"
        return f"{text}, {words.times(excess)} the fewest, and {fewer:,} of the trees make fewer"


def spaces(results: Results) -> Iterator[Space]:
    """Auto is left out, since its filters change the rows that a tree makes."""
    for case in questions.forced(questions.schedulers(results)).cases():
        spans = case.records[0].extra.get("span_rows", [])
        if len(spans) >= _LEAST_TABLES:
            landings = {cell.variant: cell.median(_ROWS) or 0 for cell in case.ranked(_ROWS)}
            title = words.title(case.cells[0].parameters)
            yield Space(title, np.sort(chains.intermediate_rows(spans)), landings)


def finding(results: Results) -> Finding | None:
    if not (found := list(spaces(results))):
        return None
    widest = max(space.rows[-1] / max(1, space.rows[0]) for space in found)
    return Finding(
        f"The worst tree makes up to {words.times(widest)} the intermediate rows of the best",
        "These are true counts for every tree in which only neighbours are joined. A scheduler "
        "aims at the least estimated time, which need not be the tree with the fewest rows.",
        [
            f"{space.title}: Its {len(space.rows):,} trees make from {words.count(space.rows[0])} "
            f"to {words.count(space.rows[-1])} rows. "
            + "".join(f"{space.place(name)}. " for name in space.landings).strip()
            for space in found
        ],
    )


def figure(results: Results) -> Figure | None:
    """All the trees from best to worst, above a row for each scheduler."""
    if not (found := list(spaces(results))):
        return None
    drawing, axes = plots.grid(len(found), 3.6)
    palette = plots.colours(questions.forced(questions.schedulers(results)).variants)
    for axis, space in zip(axes, found, strict=True):
        count, rows = len(space.rows), np.maximum(space.rows, 1)
        values, firsts = np.unique(rows, return_index=True)
        reached = np.append(firsts[1:], count) / count
        axis.step([values[0], *values], [0, *reached], where="post", color=plots.BLACK, lw=1.4)
        names = [name for name in palette if name in space.landings]
        heights = [-0.13 * (number + 1) for number in range(len(names))]
        for name, y in zip(names, heights, strict=True):
            x, colour = max(1, space.landings[name]), palette[name]
            top = np.searchsorted(rows, x, "right") / count
            axis.plot([x, x], [0, top], ":", color=plots.GREY, linewidth=1, zorder=1)
            axis.axhline(y, color="#e6e8ec", linewidth=0.8, zorder=0)
            axis.plot(x, y, "o", color=colour, markersize=7)
        ends = [rows[0], rows[-1], *(max(1, made) for made in space.landings.values())]
        axis.set(xscale="log", xlim=(min(ends) / 1.25, max(ends) * 1.25))
        axis.set_xticks(np.unique(np.geomspace(min(ends), max(ends), 3)))
        plots.label(axis.xaxis, _ROWS)
        axis.set_yticks([0, 0.5, 1, *heights], ["0%", "50%", "100%", *names])
        axis.set_ylim(min(heights, default=0) - 0.1, 1.04)
        axis.axhline(0, color=plots.GREY, linewidth=0.8)
    plots.name_panels(axes, (f"All {len(each.rows):,} trees of {each.title}" for each in found))
    caption = (
        "The curve is the share of all trees that make at most so many intermediate rows. The dots "
        "beneath it are the trees that the schedulers chose. Further left is better."
    )
    return Figure("plan-space", drawing, caption)


def takers(case: Results) -> dict[str, list[str]]:
    """For each tree, the schedulers that took it."""
    found: dict[str, list[str]] = {}
    for cell in case.where(lambda cell: "tree" not in cell.settings and cell.plan):
        found.setdefault(chains.written(chains.tree_of(cell.plan or {})), []).append(cell.variant)
    return found


def timed_figure(name: str, case: Results) -> Figure | None:
    """Each tree's rows beside its time."""
    if not (trees := _trees(case).ranked(_ROWS)):
        return None
    taken = takers(case)
    drawing, axes = plots.grid(2, 0.9 + 0.29 * len(trees))
    colours = [plots.BLUE if cell.variant in taken else plots.GREY for cell in trees]
    for axis, metric in zip(axes, (_ROWS, "seconds"), strict=True):
        spreads = [found for cell in trees if (found := cell.spread(metric))]
        longest = max(found.high for found in spreads) or 1
        axis.barh(range(len(trees)), [s.median for s in spreads], 0.7, color=colours, alpha=0.7)
        for row, found in enumerate(spreads):
            axis.hlines(row, found.low, found.high, color=plots.BLACK, linewidth=1)
            text = words.amount(metric, found.median)
            axis.text(found.high + 0.02 * longest, row, text, va="center", size=9)
        axis.set(xlim=(0, 1.2 * longest), ylim=(len(trees) - 0.4, -0.6))
        axis.set_yticks(range(len(trees)), [_label(cell, taken) for cell in trees])
        axis.tick_params(axis="y", length=0, labelleft=metric == _ROWS)
        axis.xaxis.set_major_locator(ticker.MaxNLocator(4))
        plots.label(axis.xaxis, metric)
        axis.grid(axis="x")
    caption = (
        f"Every tree of {words.title(case.cells[0].parameters)}, run. Brackets are joined first. "
        f"A tree is blue if a scheduler chose it. {plots.TIME_CAPTION}"
    )
    return Figure(name, drawing, caption)


def timed_finding(case: Results) -> Finding | None:
    trees = _trees(case)
    if not (contest := comparisons.contest(trees)):
        return None
    worst, taken = contest.against[-1], takers(case)
    # These two are the extremes of all the pairs, and the verdict must allow for that.
    verdict = worst.ratio.verdict(1 - (1 - CONFIDENCE) / math.comb(len(trees), 2))
    verdict = verdict if verdict == worst.verdict else OPEN
    lead = {
        FASTER: f"the fastest is {words.times(worst.ratio.value)} as fast as the slowest",
        SAME: f"all are {SAME}",
        OPEN: f"which is fastest is {OPEN}",
    }[verdict]
    points = []
    for tree, names in taken.items():
        text = f"{words.listed(names)}: Chose {tree}"
        versus = next((each for each in contest.against if each.second.variant == tree), None)
        if versus:
            text += f", which takes {findings.times(versus.ratio)} the fastest tree's time"
            text += "" if versus.winner else f" ({versus.verdict})"
        elif tree == contest.leader.variant:
            text += ", the fastest tree"
        points.append(f"{text}.")
    return Finding(
        f"Of the {len(trees)} trees of {words.title(case.cells[0].parameters)}, {lead}",
        f"The widest gap is {findings.times(worst.ratio)}, from {worst.first.variant} to "
        f"{worst.second.variant}. Noise alone widens the widest of many gaps, so the verdict asks "
        f"more of it. {cause(worst) if verdict == FASTER else ''}".strip(),
        points,
        verdict,
    )


def _trees(case: Results) -> Results:
    return case.where(lambda cell: "tree" in cell.settings)


def _label(cell: Cell, taken: dict[str, list[str]]) -> str:
    names = ", ".join(taken.get(cell.variant, []))
    return f"{names} \N{RIGHTWARDS ARROW} {cell.variant}" if names else cell.variant
