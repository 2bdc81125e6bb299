"""The report of dxjoin beyond memory, at scale, under skew and through failures."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from reports import plots, ratios, words
from reports.cells import Results
from reports.page import Block, Entry, Finding, Page, Section, Table
from reports.records import OK

_UNIFORM = "uniform keys"
_HEADINGS = {
    "memory": "Larger than memory",
    "workers": "Larger than two workers' memory",
    "rows": "Ten times the rows",
    "partitions": "Many partitions",
    "skew": "Half of the rows on one key",
    "kills": "Killed workers",
    "recovery": "Losing, retiring and adding workers",
    "traffic": "Bytes between workers",
    "s3": "TPC-H joins on a local S3 server, with 30 ms added to each request",
}


def build(results: Results) -> Page:
    findings = [
        ratios.finding(_HEADINGS["memory"], results.where(sweep="memory"), "dxjoin", ["duckdb"]),
        *_peaks(results.where(lambda cell: cell.sweep in ("memory", "workers"))),
        *_growth(results.where(sweep="rows"), "rows"),
        *_growth(results.where(sweep="partitions"), "partitions"),
        _skew(results.where(sweep="skew")),
        _kills(results.where(sweep="kills")),
        ratios.finding(
            _HEADINGS["s3"], results.where(sweep="s3"), "dxjoin", ["dask", "dask-arrow"]
        ),
        ratios.finding(_HEADINGS["s3"], results.where(sweep="s3"), "dxjoin", ["polars"]),
        _downloads(results.where(sweep="s3", variant="dxjoin")),
        *(Finding(f"{what} ({case})", f"{found}.") for case, what, found in _figures(results)),
    ]
    sections = [Section(_HEADINGS[name], _blocks(name, p)) for name, p in results.sweeps().items()]
    return Page(
        "Scale, skew and failures",
        "Tables give medians, and the peak memory of all of an engine's processes together. "
        "dxjoin-workers means two worker processes. Rows and partitions are those of each input.",
        findings,
        sections,
    )


def _blocks(name: str, part: Results) -> list[Block | None]:
    if figures := list(_figures(part)):
        return [Table(_HEADINGS[name], ["case", "what", "measured"], figures, 3)]
    if name == "kills":
        extra = part.records[0].extra
        runs = zip(*(extra.get(key, []) for key in ("plans", "stages", "outcomes")), strict=True)
        rows = [[plan, stage, Entry(end, tone="bad" * (end != OK))] for plan, stage, end in runs]
        return [Table("A worker was killed in each run", ["plan", "stage", "answer"], rows, 3)]
    table = ratios.table("Median time, and peak memory", part)
    if name in ("rows", "partitions"):
        metrics = ["seconds", "tasks" if name == "partitions" else "peak_memory_bytes"]
        panels = [panel for metric in metrics for panel in plots.swept(part, metric, name)]
        return [plots.lines(name, panels), table]
    return [plots.bars(name, part, columns=2) if name == "skew" else None, table]


def _figures(results: Results) -> Iterator[list[Any]]:
    """Those of the trials that count things, and say themselves what they found."""
    for record in results.records:
        case = ", ".join(f"{name} {value}" for name, value in record.parameters.items())
        yield from ([case, *figure] for figure in record.extra.get("figures", {}).items())


def _downloads(results: Results) -> Finding | None:
    if not (runs := [record for record in results.records if "bytes_served" in record.extra]):
        return None
    most = max(run.extra["bytes_served"] / run.extra["bytes_needed"] for run in runs)
    least = min((run.bytes_read or 0) / run.extra["bytes_served"] for run in runs)
    return Finding(
        f"dxjoin downloaded at most {most:.2f} times the bytes that a query needs",
        f"Those are its columns and the footers. bytes_read, which leaves the footers out, was at "
        f"least {least:.0%} of what the server sent.",
    )


def _peaks(results: Results) -> Iterator[Finding]:
    for cell in results.where(lambda cell: cell.variant != "duckdb"):
        limit = cell.parameters["limit"].removeprefix("under ")
        if not (median := cell.median()):
            yield Finding(
                f"{cell.variant} did not finish under {limit}", cell.records[-1].error or ""
            )
            continue
        peak = words.size(max(cell.values("peak_memory_bytes")))
        detail = f"It took {words.duration(median)}."
        if deaths := cell.values("workers_killed"):
            detail += f" Workers killed: {sum(deaths)}. The peak includes the client and scheduler."
        yield Finding(f"Under a limit of {limit}, {cell.variant} peaked at {peak}", detail)


def _growth(results: Results, parameter: str) -> Iterator[Finding]:
    for variant in results.variants:
        cells = results.where(variant=variant)
        points = sorted((c.parameters[parameter], m) for c in cells if (m := c.median()))
        if steps := list(pairwise(points)):
            (small, before), (large, after) = max(steps, key=lambda step: step[1][1] / step[0][1])
            yield Finding(
                f"{words.times(large / small)} the {parameter} took {variant} "
                f"{words.times(after / before)} as long",
                "That is the worst step. "
                + "; ".join(f"{x:,} {parameter}: {words.duration(y)}" for x, y in points)
                + ".",
            )


def _skew(results: Results) -> Finding | None:
    found = {}
    for hot in results.where(lambda cell: cell.parameters["keys"] != _UNIFORM):
        method = hot.parameters["method"]
        even = results.one(variant=hot.variant, method=method, keys=_UNIFORM)
        if even and (skewed := hot.median()) and (uniform := even.median()):
            found[f"{hot.variant}, {method}"] = skewed / uniform
    if not found:
        return None
    return Finding(
        f"A hot key takes at most {words.times(max(found.values()))} as long as uniform keys",
        "; ".join(f"{name}: {words.times(ratio)}" for name, ratio in found.items()) + ".",
    )


def _kills(results: Results) -> Finding | None:
    if not results or not (outcomes := results.records[0].extra.get("outcomes")):
        return None
    stages = set(results.records[0].extra["stages"])
    return Finding(
        f"{outcomes.count(OK)} of {len(outcomes)} runs were right after a worker was killed",
        f"The kills fell in {words.plural(len(stages), 'stage')}. Each result's row count and "
        "checksum were compared with the generator's.",
    )
