"""The report of dxjoin's four interfaces against Dask DataFrame."""

from reports import ratios, words
from reports.cells import Results
from reports.page import Finding, Page, Section


def build(results: Results) -> Page:
    findings: list[Finding | None] = []
    sections = []
    for size, part in results.sweeps().items():
        if size == "start-up":
            continue
        heading = f"{words.capital(size)} tables"
        ours = [name for name in part.variants if name != "dask"]
        findings += [ratios.finding(heading, part, name, ["dask"]) for name in ours]
        panels = {name: ratios.speeds(part, name, ["dask"]) for name in ours}
        figure = ratios.figure(size, panels, "Speed over Dask DataFrame. Left of 1 is a loss.")
        sections.append(
            Section(heading, [figure, ratios.table("Median time, and peak memory", part)])
        )
    if start_up := results.where(sweep="start-up"):
        sections.append(Section("Starting up", [ratios.table("Median time", start_up)]))
    return Page(
        "Every interface against Dask DataFrame",
        "The same joins through Python calls, SQL, dx.merge and the command line, written to "
        "Parquet. Times are medians. The command line starts Python in every run; the others, "
        "Dask DataFrame among them, are warm.",
        [*findings, ratios.checked(results.where(lambda cell: cell.sweep != "start-up"))],
        sections,
    )
