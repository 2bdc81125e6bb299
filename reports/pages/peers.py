"""The report of dxjoin beside Dask DataFrame, DuckDB, Polars and PySpark."""

from reports import ratios, words
from reports.cells import Cell, Results
from reports.page import Finding, Page, Section

_FAMILIES = {
    "plain": "Plain joins",
    "dangling": "Chains with dangling rows",
    "grouped": "Grouped sums over joins that multiply",
    "ordered": "Range joins, as-of joins and windows",
    "tpch": "TPC-H",
    "tpcds": "TPC-DS",
    "memory": "Larger than memory",
}
_WRITERS = {"zstd": "zstd files", "spark": "files like Spark's", "pandas": "files like pandas'"}
_FAST = ("duckdb", "polars")
_OTHERS = [("dxjoin", "dask"), ("dxjoin", "spark"), ("dxjoin-workers", "dask-workers")]


def build(results: Results) -> Page:
    growth = results.where(sweep="growth")
    parts = results.where(lambda cell: not cell.sweep.startswith("growth")).split(_family)
    families = {_title(_family(part.cells[0])): part for part in parts}
    findings = [ratios.finding(name, part, "dxjoin", _FAST) for name, part in families.items()]
    findings += [ratios.finding("All families", results, ours, [peer]) for ours, peer in _OTHERS]
    sections = [
        Section(
            name,
            [
                ratios.figure(
                    _family(part.cells[0]),
                    {name: ratios.speeds(part, "dxjoin", _FAST)},
                    "dxjoin's speed over the faster of DuckDB and Polars. Left of 1 is a loss.",
                ),
                ratios.table("Median time, and peak memory", part, "dxjoin", _FAST),
            ],
        )
        for name, part in families.items()
    ]
    if grown := _grown(growth):
        worst = max(grown, key=grown.__getitem__)
        listed = ", ".join(f"{name} {words.times(ratio)}" for name, ratio in grown.items())
        headline = f"Ten times the rows take dxjoin at most {words.times(grown[worst])} as long"
        findings.append(Finding(headline, f"{listed}."))
        sections.append(
            Section("Ten times the rows", [ratios.table("Median time, and peak memory", growth)])
        )
    panels = {f"{ours} over {peer}": ratios.speeds(results, ours, [peer]) for ours, peer in _OTHERS}
    caption = "Speed over each peer, on the workloads that both finished. Left of 1 is a loss."
    sections.append(Section("Dask DataFrame and Spark", [ratios.figure("others", panels, caption)]))
    return Page(
        "dxjoin beside its peers",
        "Every engine reads the same files on the same cores, warm, in a process of its own. Times "
        "on this page are medians. A name that ends in -workers means two worker processes. The "
        f"inputs are at scale {results.cells[0].settings['scale']:g}, where 1 is their full size. "
        "Where a peer can write a query in several ways, it is timed in its fastest.",
        [*findings, ratios.checked(results)],
        sections,
    )


def _family(cell: Cell) -> str:
    """Joins that multiply gain in two unrelated ways, and one mean would describe neither."""
    family, _, writer = cell.sweep.partition(":")
    if family == "multiplying":
        family = "grouped" if cell.parameters["workload"].startswith("grouped") else "dangling"
    return f"{family}-{writer}" if writer else family


def _title(family: str) -> str:
    name, _, writer = family.partition("-")
    return _FAMILIES[name] + (f", from {_WRITERS[writer]}" if writer else "")


def _grown(results: Results) -> dict[str, float]:
    """Each workload's time at its large size, over that at its small."""
    times = {cell.parameters["workload"]: median for cell in results if (median := cell.median())}
    names = (name.removesuffix("-1x") for name in times if name.endswith("-1x"))
    return {n: times[f"{n}-10x"] / times[f"{n}-1x"] for n in names if f"{n}-10x" in times}
