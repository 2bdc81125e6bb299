"""The study's published results, set beside the measured ones."""

from dataclasses import replace
from typing import Any

from reports import plots, words
from reports.cells import Results
from reports.page import Entry, Figure, Table
from reports.published import Published, output_bytes
from reports.records import OK, TOO_LARGE, Record

_UNFINISHED = {"broadcast": TOO_LARGE, "dp": "filled the disk"}


def published(results: Results, figures: Published) -> Results:
    """The study's runs of the cases in `results`, as if they were records."""
    runs = []
    for parameters, output_kb, times in figures:
        if ours := results.one(**parameters, key_type="string", skew=0):
            runs += [
                Record(
                    "study",
                    ours.sweep,
                    ours.parameters,
                    variant,
                    status=OK if seconds else _UNFINISHED[variant],
                    seconds=seconds,
                    output_text_bytes=output_bytes(output_kb),
                )
                for variant, seconds in times.items()
            ]
    return Results.of(runs)


def labelled(theirs: Results) -> Results:
    return theirs.renamed(lambda cell: f"study: {cell.variant}")


def sizes(ours: Results, theirs: Results) -> Results:
    """Each case's output sizes as variants, with the metric `size_bytes`."""
    series = [
        ("as text", ours, "output_text_bytes"),
        ("as Parquet", ours, "output_parquet_bytes"),
        (plots.PUBLISHED, theirs, "output_text_bytes"),
    ]
    return Results.of(
        replace(run, variant=name, position=[], extra={"size_bytes": getattr(run, metric)})
        for name, results, metric in series
        for case in results.cases()
        for cell in case.ranked(metric)[:1]
        for run in cell.records
    )


def size_figure(name: str, ours: Results, theirs: Results) -> Figure | None:
    caption = "Output size. The Parquet size is the smallest that any variant wrote."
    return plots.over_cases(name, sizes(ours, theirs), "size_bytes", caption)


def size_table(ours: Results, theirs: Results) -> Table:
    names = ours.varied or list(ours.parameters)
    rows = []
    for case in ours.cases():
        run = (case.ranked("output_parquet_bytes") or case.cells)[0].records[0]
        row: list[str | Entry] = [words.value(run.parameters.get(name)) for name in names]
        row += [words.amount("bytes", run.input_text_bytes)]
        row += ["" if run.output_rows is None else f"{run.output_rows:,}"]
        row += [words.amount("bytes", run.output_parquet_bytes)]
        row += [words.amount("bytes", run.output_text_bytes)]
        if theirs:
            row += _against(run, theirs)
        rows.append(row)
    headers = ["inputs as text", "output rows", "output as Parquet", "output as text"]
    headers += ["the study's", "difference"] if theirs else []
    return Table("Sizes", [*map(words.name, names), *headers], rows, len(names))


def size_errors(ours: Results, theirs: Results) -> list[float]:
    """How far each case's output size is from the study's, as a share of that."""
    return [
        abs(cell.values("output_text_bytes")[0] / size - 1)
        for case in ours.cases()
        for cell in case.ranked("output_text_bytes")[:1]
        if (size := _published_size(cell.parameters, theirs))
    ]


def _published_size(parameters: dict[str, Any], theirs: Results) -> int | None:
    cell = theirs.one(**parameters)
    return cell.records[0].output_text_bytes if cell else None


def _against(run: Record, theirs: Results) -> list[str | Entry]:
    size = _published_size(run.parameters, theirs)
    if not size or not run.output_text_bytes:
        return ["", ""]
    return [words.size(size), f"{run.output_text_bytes / size - 1:+.1%}"]
