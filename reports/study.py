"""The grids and published figures of the 2013 Hadoop study that dxjoin follows."""

from dataclasses import replace
from typing import Any

from reports import plots, words
from reports.cells import Results
from reports.page import Entry, Figure, Finding, Table
from reports.records import OK, TOO_LARGE, Record

BASE = {"core_kb": 1000, "coincide": 50, "duplicate": 2}
MIXED = {
    "coincide": [55, 80, 10, 27, 36, 72, 64, 72, 34, 72],
    "duplicate": [2, 1, 3, 3, 1, 1, 2, 2, 3, 1],
}

# Each case, its output in KB of text, and its seconds; None is a run that did not finish. The study
# ran the base case three times, and these are the times of the two runs that agree.
Published = list[tuple[dict[str, Any], float, dict[str, int | None]]]
EXPERIMENT_1: Published = [
    (BASE | {"coincide": 10}, 6200, {"shuffle": 6, "broadcast": 5, "bloom": 9}),
    (BASE, 6200, {"shuffle": 4, "broadcast": 2, "bloom": 5}),
    (BASE | {"coincide": 100}, 6200, {"shuffle": 3, "broadcast": 3, "bloom": 4}),
    (BASE | {"core_kb": 1}, 6.3, {"shuffle": 2, "broadcast": 2, "bloom": 4}),
    (BASE | {"core_kb": 100_000}, 623_900, {"shuffle": 76, "broadcast": None, "bloom": 97}),
    (BASE | {"duplicate": 1}, 1600, {"shuffle": 2, "broadcast": 2, "bloom": 3}),
    (BASE | {"duplicate": 3}, 14_000, {"shuffle": 4, "broadcast": 2, "bloom": 6}),
]
EXPERIMENT_2: Published = [
    ({"tables": 5} | BASE, 100_700, {"naive": 17, "greedy": 17, "dp": 14}),
    ({"tables": 10} | BASE, 5_800_000, {"naive": 406, "greedy": 166, "dp": None}),
    ({"tables": 10} | BASE | MIXED, 1_200_000, {"naive": 118, "greedy": 55, "dp": 67}),
]
_UNFINISHED = {"broadcast": TOO_LARGE, "dp": "filled the disk"}


def published_bytes(kb: float) -> int:
    """The study wrote a size in MiB as a thousand times as many KB."""
    return round(kb * 1024 if kb < 1000 else kb / 1000 * 2**20)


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
                    output_text_bytes=published_bytes(output_kb),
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
        replace(run, variant=name, extra={"size_bytes": getattr(run, metric)})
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


def size_finding(ours: Results, theirs: Results) -> Finding | None:
    errors = [
        abs(cell.values("output_text_bytes")[0] / size - 1)
        for case in ours.cases()
        for cell in case.ranked("output_text_bytes")[:1]
        if (size := _published_size(cell.parameters, theirs))
    ]
    if not errors:
        return None
    return Finding(
        f"Output sizes are within {max(errors):.1%} of the study's",
        f"That is the largest difference in {words.plural(len(errors), 'case')}, as tab-separated "
        "text. The study rounded its sizes, and its larger ones are read as MiB times 1000.",
    )


def _published_size(parameters: dict[str, Any], theirs: Results) -> int | None:
    cell = theirs.one(**parameters)
    return cell.records[0].output_text_bytes if cell else None


def _against(run: Record, theirs: Results) -> list[str | Entry]:
    size = _published_size(run.parameters, theirs)
    if not size or not run.output_text_bytes:
        return ["", ""]
    return [words.size(size), f"{run.output_text_bytes / size - 1:+.1%}"]
