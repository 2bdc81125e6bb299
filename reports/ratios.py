"""Speed as a ratio of medians, shown so that a loss is as plain as a win."""

import statistics
from collections.abc import Mapping, Sequence

from matplotlib import ticker

from reports import plots, words
from reports.cells import Cell, Results
from reports.page import Entry, Figure, Finding, Table
from reports.records import OK, SKIPPED

Ratios = dict[str, float]


def title(case: Results) -> str:
    return str(next(iter(case.cells[0].parameters.values())))


def speed(case: Results, ours: str, peers: Sequence[str]) -> float | None:
    """How many times as fast `ours` is as the fastest of the peers that finished."""
    times = {cell.variant: median for cell in case if (median := cell.median())}
    theirs = [times[peer] for peer in peers if peer in times]
    return min(theirs) / times[ours] if theirs and ours in times else None


def speeds(results: Results, ours: str, peers: Sequence[str]) -> Ratios:
    return {title(case): ratio for case in results.cases() if (ratio := speed(case, ours, peers))}


def finding(subject: str, results: Results, ours: str, peers: Sequence[str]) -> Finding | None:
    """The geometric mean, every loss, and every workload that the mean leaves out."""
    if not (ratios := speeds(results, ours, peers)):
        return None
    mean = statistics.geometric_mean(ratios.values())
    losses = sorted((ratio, name) for name, ratio in ratios.items() if ratio < 1)
    detail = f"The geometric mean of {words.plural(len(ratios), 'workload')}. "
    if losses:
        listed = ", ".join(f"{name} ({words.times(ratio)})" for ratio, name in losses)
        detail += f"{ours} is slower on {len(losses)}: {listed}."
    else:
        detail += (
            f"{ours} is slower on none; its least lead is {words.times(min(ratios.values()))}."
        )
    left_out = [
        f"{title(case)} ({cell.variant}: {cell.status})"
        for case in results.cases()
        for cell in case
        if title(case) not in ratios
        and cell.variant in (ours, *peers)
        and cell.status not in (OK, SKIPPED)
    ]
    if left_out:
        detail += f" Left out: {', '.join(left_out)}."
    ran = [peer for peer in peers if results.where(variant=peer).ranked()]
    peer = ran[0] if len(ran) == 1 else f"the faster of {' and '.join(ran)}"
    return Finding(f"{subject}: {ours} is {words.times(mean)} as fast as {peer}", detail)


def figure(name: str, panels: Mapping[str, Ratios], caption: str) -> Figure | None:
    """A bar for each workload, from 1 to the right for a win and to the left for a loss."""
    panels = {heading: ratios for heading, ratios in panels.items() if ratios}
    if not panels:
        return None
    everything = [ratio for ratios in panels.values() for ratio in ratios.values()]
    most = max(map(len, panels.values()))
    drawing, axes = plots.grid(len(panels), 1 + 0.24 * most, columns=2)
    for axis, (heading, ratios) in zip(axes, panels.items(), strict=True):
        for row, ratio in enumerate(ratios.values()):
            axis.barh(row, ratio - 1, 0.7, left=1, color=plots.GREEN if ratio >= 1 else plots.RED)
            side = "left" if ratio >= 1 else "right"
            axis.text(ratio, row, f" {words.times(ratio)} ", ha=side, va="center", size=9)
        axis.set_xscale("log", base=2)
        axis.axvline(1, color=plots.BLACK, linewidth=1)
        axis.set(xlim=(min(1, *everything) / 2.2, max(1, *everything) * 2.2), ylim=(most, -1))
        axis.set_yticks(range(len(ratios)), list(ratios))
        axis.tick_params(axis="y", length=0)
        axis.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.3g}\N{MULTIPLICATION SIGN}"))
        axis.set_title(heading, loc="left")
        axis.grid(axis="x")
    return Figure(name, drawing, caption)


def table(caption: str, results: Results, ours: str = "", peers: Sequence[str] = ()) -> Table:
    """Each engine's median time above its peak memory, and the speed of `ours` over the peers."""
    rows = []
    for case in results.cases():
        least = min(filter(None, (cell.median() for cell in case)), default=None)
        row: list[str | Entry] = [words.case(case.cells[0].parameters)]
        row += [_entry(case.one(variant=name), least, len(case) > 1) for name in results.variants]
        if ratio := speed(case, ours, peers):
            row.append(Entry(words.times(ratio), tone="best" if ratio >= 1 else "bad"))
        elif ours:
            row.append("")
        rows.append(row)
    return Table(
        caption, ["workload", *results.variants, *([f"speed of {ours}"] * bool(ours))], rows
    )


def _entry(cell: Cell | None, least: float | None, contested: bool) -> Entry:
    if cell is None:
        return Entry("not run", tone="quiet")
    if not (median := cell.median()):
        return Entry(cell.status, tone="quiet" if cell.status == SKIPPED else "bad")
    peak = words.amount("bytes", max(cell.values("peak_memory_bytes"), default=None))
    note = ", ".join(filter(None, [peak, "one run" * (len(cell.records) == 1)]))
    return Entry(words.duration(median), note, "best" if contested and median == least else "")


def checked(results: Results) -> Finding:
    runs = [run for run in results.records if run.status == OK]
    sources = [run.extra["checked_against"] for run in runs if "checked_against" in run.extra]
    listed = ", ".join(f"{sources.count(s)} with that of {s}" for s in dict.fromkeys(sources))
    return Finding(
        f"{len(sources)} of {words.plural(len(runs), 'answer')} agreed with an independent one",
        f"Compared: {listed or 'none'}. The others served as the reference.",
    )
