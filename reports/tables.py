"""Tables of cells."""

from reports import words
from reports.cells import Cell, Results
from reports.page import Entry, Table
from reports.records import OK


def entry(cell: Cell | None, metric: str = "seconds", best: bool = False) -> Entry:
    """A cell's median above the range of its runs, or else its outcome."""
    if cell is None:
        return Entry("not run", tone="quiet")
    if cell.status != OK:
        return Entry(cell.status, tone="bad")
    if (found := cell.spread(metric)) is None:
        return Entry("not measured", tone="quiet")
    note = words.span(metric, found.low, found.high)
    if "seconds" in metric and cell.records[0].started:
        note = "\n".join(filter(None, [note, words.plural(found.count, "run")]))
    return Entry(words.amount(metric, found.median), note, "best" if best else "")


def by_variant(results: Results, metric: str = "seconds", folded: bool = False) -> Table | None:
    """A row for each case and a column for each variant. Each row's least value is marked."""
    if not results.ranked(metric):
        return None
    names = results.varied or list(results.parameters)
    rows = []
    for case in results.cases():
        ranked = case.ranked(metric)
        differ = ranked and ranked[0].median(metric) != ranked[-1].median(metric)
        least = ranked[0].median(metric) if differ else None
        cells = [case.one(variant=variant) for variant in results.variants]
        labels: list[str | Entry] = [words.value(case.parameters.get(name)) for name in names]
        rows.append(
            labels
            + [entry(cell, metric, bool(cell and cell.median(metric) == least)) for cell in cells]
        )
    headers = [*map(words.name, names), *results.variants]
    caption = f"{words.capital(words.name(metric))} (median, and range of the runs)"
    return Table(caption, headers, rows, len(names), folded)


def by_case(results: Results, metric: str) -> Table | None:
    """`by_variant` on its side and folded, for more variants than would fit across the page."""
    if not (table := by_variant(results, metric)):
        return None
    headers = [words.title(case.parameters) for case in results.cases()]
    columns = zip(table.headers, *table.rows, strict=True)
    return Table(table.caption, ["variant", *headers], list(columns)[table.labels :], folded=True)


def outcomes(results: Results) -> Table | None:
    """Every cell that did not give the right answer, and why."""
    rows: list[list[str | Entry]] = [
        [
            cell.sweep,
            words.title(cell.parameters),
            cell.variant,
            Entry(cell.status, tone="bad"),
            next((record.error for record in cell.records if record.error), ""),
        ]
        for cell in results
        if cell.status != OK
    ]
    headers = ["sweep", "case", "variant", "outcome", "message"]
    return Table("Runs that gave no result", headers, rows, len(headers)) if rows else None
