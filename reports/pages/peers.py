"""The report of dxjoin beside Dask DataFrame, DuckDB, Polars and PySpark."""

from reports import ratios
from reports.cells import Results
from reports.page import Page, Section

_FAMILIES = {
    "plain": "Plain joins",
    "multiplying": "Multiplying joins",
    "tpch": "TPC-H",
    "memory": "Larger than memory",
}
_FAST = ("duckdb", "polars")
_OTHERS = [("dxjoin", "dask"), ("dxjoin", "spark"), ("dxjoin-workers", "dask-workers")]


def build(results: Results) -> Page:
    families = {_FAMILIES[name]: part for name, part in results.sweeps().items()}
    findings = [ratios.finding(name, part, "dxjoin", _FAST) for name, part in families.items()]
    findings += [ratios.finding("All families", results, ours, [peer]) for ours, peer in _OTHERS]
    sections = [
        Section(
            name,
            [
                ratios.figure(
                    part.cells[0].sweep,
                    {name: ratios.speeds(part, "dxjoin", _FAST)},
                    "dxjoin's speed over the faster of DuckDB and Polars. Left of 1 is a loss.",
                ),
                ratios.table("Median time, and peak memory", part, "dxjoin", _FAST),
            ],
        )
        for name, part in families.items()
    ]
    panels = {f"{ours} over {peer}": ratios.speeds(results, ours, [peer]) for ours, peer in _OTHERS}
    caption = "Speed over each peer, on the workloads that both finished. Left of 1 is a loss."
    sections.append(Section("Dask DataFrame and Spark", [ratios.figure("others", panels, caption)]))
    return Page(
        "dxjoin beside its peers",
        "Every engine reads the same files on the same cores, warm, in a process of its own. Times "
        "on this page are medians. A name that ends in -workers means two worker processes. The "
        f"inputs are at scale {results.cells[0].settings['scale']:g}, where 1 is their full size.",
        [*findings, ratios.checked(results)],
        sections,
    )
