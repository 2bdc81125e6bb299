"""The two kinds of figure: lines against a swept parameter, and bars for each case."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from numbers import Real
from typing import Any

import matplotlib.figure
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.transforms import ScaledTranslation

from reports import words
from reports.cells import Cell, Results
from reports.page import Figure
from reports.records import OK

STYLE = {
    "font.size": 10.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a919c",
    "axes.axisbelow": True,
    "grid.color": "#e6e8ec",
    "xtick.color": "#4a5260",
    "ytick.color": "#4a5260",
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.h_pad": 0.08,
    "text.parse_math": False,
}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
)  # fmt: skip
BLACK, GREY = "#1c2330", "#98a0ab"
PUBLISHED = "the study's"
"""A variant that is drawn as rings, as it is no measurement of ours."""
_USUAL = {
    "shuffle": BLUE, "broadcast": ORANGE, "bloom": GREEN, "pybloom": PINK,
    "naive": RED, "greedy": SKY, "dp": PINK, "hash": BLUE, "sort": ORANGE,
    "auto": BLACK, "adaptive": BLACK, "dxjoin": BLACK, "dd.merge": GREY, PUBLISHED: BLACK,
}  # fmt: skip
TIME_CAPTION = (
    "Median time, planning included. The stroke through a value runs from its fastest run to its "
    "slowest."
)
_DODGE_POINTS = 7
"""Series are drawn side by side at each value, so that equal ones do not hide each other."""
_MARKERS = "osD^vPX"
_WIDTH = 11.5


@dataclass(frozen=True)
class Panel:
    """One metric against one parameter, with a line for each variant."""

    results: Results
    parameter: str
    metric: str = "seconds"
    title: str = ""


def colours(variants: Sequence[str]) -> dict[str, str]:
    """A method or order has the same colour in every figure."""
    usual = {variant: _USUAL[variant] for variant in variants if variant in _USUAL}
    palette = [BLUE, ORANGE, GREEN, RED, PINK, SKY, "#7b5ea7", "#8c6d31"]
    spare = cycle([colour for colour in palette if colour not in usual.values()] or palette)
    return {variant: usual.get(variant) or next(spare) for variant in variants}


def grid(
    count: int, height: float, columns: int = 3, wide: bool = False
) -> tuple[matplotlib.figure.Figure, list[Axes]]:
    """An empty figure of the reports' width, with `count` panels of this height in inches."""
    columns = 2 if count == 4 and columns == 3 else min(columns, count)
    rows = -(-count // columns)
    size = (_WIDTH if columns > 1 or wide else 7.5, rows * height + 0.4)
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def swept(results: Results, metric: str = "seconds", only: str | None = None) -> list[Panel]:
    """A panel for each set of cases that differ in just one numeric parameter."""
    varied = results.varied
    panels = []
    for parameter in varied if only is None else [only]:
        numeric = [cell for cell in results if isinstance(cell.parameters.get(parameter), Real)]
        for part in Results(tuple(numeric)).cases(apart_from=parameter):
            if parameter in part.varied and part.ranked(metric):
                heading = words.case(
                    part.parameters, [name for name in varied if name != parameter]
                )
                panels.append(Panel(part, parameter, metric, heading))
    return panels


def lines(
    name: str, panels: Sequence[Panel], caption: str = "", columns: int = 3, one_scale: bool = False
) -> Figure | None:
    if not panels:
        return None
    figure, axes = grid(len(panels), 3.5, columns)
    palette = colours(list(dict.fromkeys(v for panel in panels for v in panel.results.variants)))
    for panel, axis in zip(panels, axes, strict=True):
        _draw_lines(axis, panel, palette)
        _scale(axis, panels if one_scale else [panel])
        title(axis, panel.title)
    legend(figure, axes)
    if len(palette) > 1:
        caption = f"{caption} Marks that belong to one value are set side by side.".strip()
    return Figure(name, figure, caption)


def bars(
    name: str, results: Results, metric: str = "seconds", caption: str = "", columns: int = 3
) -> Figure | None:
    """A panel for each case, with a bar for each variant."""
    if not results.ranked(metric):
        return None
    cases = results.cases()
    figure, axes = grid(len(cases), 1 + 0.29 * max(map(len, cases)), columns)
    # Variants such as "dp + bloom" and "dp + shuffle" share the colour of their first word.
    palette = colours(list(dict.fromkeys(_family(variant) for variant in results.variants)))
    for case, axis in zip(cases, axes, strict=True):
        _draw_bars(axis, case, metric, palette)
    name_panels(axes, (words.title(case.cells[0].parameters) for case in cases))
    return Figure(name, figure, caption)


def over_cases(name: str, results: Results, metric: str, caption: str = "") -> Figure | None:
    """Lines where a parameter is swept, and else bars."""
    return lines(name, swept(results, metric), caption) or bars(name, results, metric, caption)


def legend(figure: matplotlib.figure.Figure, axes: Iterable[Axes], columns: int = 6) -> None:
    entries = {
        label: handle
        for axis in axes
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, loc="outside upper center", ncols=min(columns, len(entries))
    )


def label(axis: Axis, metric: str) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: words.amount(metric, value)))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_label_text(words.capital(words.name(metric)))


def _family(variant: str) -> str:
    return variant.split(" + ")[0]


def _spans_decades(values: Sequence[float], ratio: float) -> bool:
    return min(values) > 0 and max(values) / min(values) >= ratio


def title(axis: Axes, text: str, margin: float = 6) -> None:
    """Breaks lines to fit the panel, less a margin in characters."""
    columns = axis.get_gridspec().ncols  # type: ignore[union-attr]
    width = max(14, int(axis.figure.bbox.width / axis.figure.dpi * 11.4 / columns - margin - 4))
    axis.set_title(wrapped(text, width), loc="left")


def wrapped(text: str, width: int) -> str:
    """Breaks lines at commas where it can."""
    lines = [""]
    for phrase in text.replace(", ", ",\n").splitlines():
        for part in textwrap.wrap(phrase, width, break_long_words=False):
            if lines[-1] and len(lines[-1]) + len(part) >= width:
                lines.append("")
            lines[-1] = f"{lines[-1]} {part}".strip()
    return "\n".join(lines)


def name_panels(axes: Sequence[Axes], titles: Iterable[str]) -> None:
    """Titles panels whose rows are labelled. Labels that they all share are written once a row."""
    labels = [[each.get_text() for each in axis.get_yticklabels()] for axis in axes]
    shared = all(each == labels[0] for each in labels)
    longest = max(len(line) for each in labels for text in each for line in text.split("\n"))
    for axis, text in zip(axes, titles, strict=True):
        place = axis.get_subplotspec()
        assert place is not None
        axis.tick_params(axis="y", length=0, labelleft=place.is_first_col() or not shared)
        title(axis, text, longest / (place.get_gridspec().ncols if shared else 1))


def _scale(axis: Axes, panels: Sequence[Panel]) -> None:
    spreads = [found for p in panels for cell in p.results if (found := cell.spread(p.metric))]
    medians, top = [each.median for each in spreads] or [0], max(e.high for e in spreads)
    timed = panels[0].metric == "seconds"
    if (
        _spans_decades(medians, 5 if timed else 25)
        and (bottom := min(each.low for each in spreads)) > 0
    ):
        axis.set_yscale("log")
        axis.set_ylim(bottom / 1.6, top * 1.6)
        if not _spans_decades(medians, 500):
            steps = (1, 3) if _spans_decades(medians, 25) else (1, 2, 5)
            axis.yaxis.set_major_locator(ticker.LogLocator(subs=steps))
    else:
        axis.set_ylim(0, top * 1.1 or 1)
        axis.locator_params(axis="y", nbins=6)
    label(axis.yaxis, panels[0].metric)


def _draw_lines(axis: Axes, panel: Panel, palette: dict[str, str]) -> None:
    def position(cell: Cell) -> float:
        return cell.parameters[panel.parameter]

    present = [variant for variant in palette if panel.results.where(variant=variant)]
    markers = dict(zip(palette, cycle(_MARKERS), strict=False))
    dodge = min(_DODGE_POINTS, 35 / len(present)) / 72
    for number, variant in enumerate(present):
        cells = sorted(panel.results.where(variant=variant), key=position)
        points = [(position(cell), found) for cell in cells if (found := cell.spread(panel.metric))]
        if not points:
            continue
        xs, ys = [x for x, _ in points], [found.median for _, found in points]
        shift = (number - (len(present) - 1) / 2) * dodge
        moved = axis.transData + ScaledTranslation(shift, 0, axis.figure.dpi_scale_trans)
        colour = palette[variant]
        # Each line is thinner than the one beneath it, which so shows on both sides.
        style: dict[str, Any] = {"linewidth": max(0.9, 3.4 - 1.1 * number), "markersize": 6}
        if variant == PUBLISHED:
            style = {"markersize": 8, "fillstyle": "none", "linestyle": ""}
        elif colour in (BLACK, GREY):
            style |= {"linestyle": "--", "linewidth": 1.1}
        marker = "o" if variant == PUBLISHED else markers[variant]
        shared: dict[str, Any] = {"color": colour, "transform": moved, "clip_on": False}
        axis.plot(xs, ys, alpha=0.55, **shared, **style)
        style["linestyle"] = ""
        axis.plot(xs, ys, marker=marker, label=variant, zorder=3, **shared, **style)
        for x, found in points:
            axis.plot([x, x], [found.low, found.high], linewidth=1.2, **shared)

    xs = sorted({position(cell) for cell in panel.results})
    if _spans_decades(xs, 20 if panel.parameter == "coincide" else 8) or (
        len(xs) > 2 and xs[0] > 0 and xs[0] * xs[2] == xs[1] ** 2
    ):
        axis.set_xscale("log")
        room = (xs[-1] / xs[0]) ** 0.15
        axis.set_xlim(xs[0] / room, xs[-1] * room)
    else:
        room = 0.15 * (xs[-1] - xs[0]) or 1
        axis.set_xlim(xs[0] - room, xs[-1] + room)
    axis.set_xticks(xs, [words.count(x) for x in xs])
    axis.xaxis.set_minor_locator(ticker.NullLocator())
    axis.set_xlabel(words.capital(words.name(panel.parameter)))
    axis.grid(axis="y")
    missing = [
        f"{cell.variant}: {cell.status} at {words.count(position(cell))}"
        for cell in panel.results
        if cell.status != OK
    ]
    if missing:
        axis.set_xlabel("\n".join([axis.get_xlabel(), *(f"({each})" for each in missing)]))


def _draw_bars(axis: Axes, case: Results, metric: str, palette: dict[str, str]) -> None:
    spreads = [cell.spread(metric) for cell in case]
    longest = max(found.high for found in spreads if found) or 1 if any(spreads) else 1
    for row, (cell, found) in enumerate(zip(case, spreads, strict=True)):
        if found is None:
            text = "not measured" if cell.status == OK else cell.status
            axis.text(longest * 0.02, row, text, va="center", size=9, color=RED, style="italic")
            continue
        pale = cell.settings.get("reduce")
        colour = palette[_family(cell.variant)]
        axis.barh(row, found.median, 0.7, color=colour, alpha=0.45 if pale else 0.75)
        if found.low < found.high:
            axis.hlines(row, found.low, found.high, color=BLACK, linewidth=1)
        text = words.amount(metric, found.median)
        axis.text(found.high + longest * 0.03, row, text, va="center", size=9)
    axis.set_yticks(range(len(case)), [cell.variant for cell in case])
    axis.set(xlim=(0, longest * 1.35), ylim=(len(case) - 0.4, -0.6))
    axis.xaxis.set_major_locator(ticker.MaxNLocator(3))
    label(axis.xaxis, metric)
    axis.grid(axis="x")
