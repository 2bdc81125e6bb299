"""The report of Dask DataFrame programs with and without `dx.accelerate()`."""

from reports import ratios
from reports.cells import Results
from reports.page import Finding, Page, Section

_FAMILIES = {"tpch": "TPC-H programs", "untidy": "Untidy programs"}
_PLACES = {"threads": ("on threads", ""), "workers": ("on two workers", "-workers")}


def build(results: Results) -> Page:
    findings: list[Finding | None] = []
    sections = []
    for sweep, part in results.sweeps().items():
        family, _, place = sweep.partition("-")
        where, suffix = _PLACES[place]
        heading, ours, peers = (
            f"{_FAMILIES[family]} {where}",
            f"accelerated{suffix}",
            [f"dask{suffix}"],
        )
        findings.append(ratios.finding(heading, part, ours, peers))
        panels = {heading: ratios.speeds(part, ours, peers)}
        figure = ratios.figure(sweep, panels, "Speed over plain Dask. Left of 1 is a loss.")
        table = ratios.table("Time, and peak memory", part, ours, peers)
        sections.append(Section(heading, [figure, table]))
    return Page(
        "Dask programs, with and without dx.accelerate()",
        "The same programs in pandas' idiom, from reading Parquet to a pandas result. Each time "
        "includes building the expression. Memory is that of the process and its workers.",
        [*findings, ratios.checked(results)],
        sections,
    )
