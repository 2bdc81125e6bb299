"""Paired ratios with their intervals, against the band in which two count as the same."""

import math
from collections.abc import Mapping, Sequence

from matplotlib import ticker

from reports import plots, words
from reports.comparisons import FASTER, MARGIN, OPEN, SAME, Comparison
from reports.page import Figure

_CAPTION = (
    "Each line is the 95% interval of a ratio of times. Right of 1, the variant named first is "
    "faster. Inside the band, the two are within 10% of each other."
)
_FIRST, _SECOND = "the first is faster", "the second is faster"
_MARKS = {
    _FIRST: (plots.GREEN, "o"),
    _SECOND: (plots.RED, "v"),
    SAME: (plots.BLUE, "s"),
    OPEN: (plots.GREY, "D"),
}


def figure(name: str, panels: Mapping[str, Sequence[Comparison]]) -> Figure | None:
    """A panel for each pair of variants, with a row for each case."""
    if not (panels := {heading: found for heading, found in panels.items() if found}):
        return None
    every = [each for found in panels.values() for each in found]
    every.sort(key=lambda each: each.first.records[-1].position[:1])
    cases = list(dict.fromkeys(map(_case, every)))
    columns = min(3, len(panels))
    row_height = 0.1 + 0.17 * max(case.count("\n") + 1 for case in cases)
    drawing, axes = plots.grid(len(panels), 1.2 + row_height * len(cases), columns, wide=True)
    for axis, found in zip(axes, panels.values(), strict=True):
        ends = [1 / MARGIN, MARGIN]
        for each in found:
            side = _FIRST if each.winner is each.first else _SECOND
            label = side if each.verdict == FASTER else each.verdict
            row, (colour, marker) = cases.index(_case(each)), _MARKS[label]
            value = each.ratio.value
            low, high = (value, value) if math.isinf(each.ratio.error) else each.ratio.interval()
            ends += [low, high]
            axis.plot([low, high], [row, row], color=colour, linewidth=1.6)
            axis.plot(value, row, marker, color=colour, markersize=5, label=label)
        axis.axvspan(1 / MARGIN, MARGIN, color="#e9f1f8", zorder=0)
        axis.axvline(1, color=plots.BLACK, linewidth=0.7, zorder=1)
        axis.set_xscale("log", base=2)
        low, high = min(ends) / 1.15, max(ends) * 1.15
        axis.set(xlim=(low, high), ylim=(len(cases) - 0.4, -0.6))
        axis.xaxis.set_major_locator(ticker.FixedLocator(_ticks(low, high)))
        axis.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.3g}\N{MULTIPLICATION SIGN}"))
        axis.xaxis.set_minor_locator(ticker.NullLocator())
        axis.set_yticks(range(len(cases)), cases)
        axis.grid(axis="y")
    plots.name_panels(axes, panels)
    plots.legend(drawing, axes)
    return Figure(name, drawing, _CAPTION)


def _case(comparison: Comparison) -> str:
    return plots.wrapped(words.title(comparison.first.parameters), 46)


def _ticks(low: float, high: float) -> list[float]:
    """At most five round ratios, of which one is 1."""
    if high / low < 4.5:
        close = (0.8, 1, 1.25) if high / low < 2.2 else (0.67, 1, 1.5)
        return [tick for tick in (0.25, 0.5, *close, 2, 3, 4) if low <= tick <= high]
    step = math.ceil(math.log2(high / low) / 4.5)
    return [tick for n in range(-8, 9) if low <= (tick := 2.0 ** (n * step)) <= high]
