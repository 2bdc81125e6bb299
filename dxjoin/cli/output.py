"""Delivers a query's result: to a file, into a pipe, or as a table on the terminal."""

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click
import polars as pl
import pyarrow as pa
from dask.utils import format_bytes

from dxjoin import execution, types
from dxjoin.cli.running import progress
from dxjoin.errors import OutputError
from dxjoin.io.csv import csv_printing
from dxjoin.io.places import redacted
from dxjoin.query import Query

_CSV_PATH = re.compile(r"\.(csv|tsv|tab|txt)(\.\w+)?/?$", re.IGNORECASE)
_SHOWN_ROWS = 40
_SHOWN_CHARACTERS = 60
_PIPED_ROWS = 65_536


def deliver(
    query: Query,
    storage_options: dict[str, Any] | None,
    output: str = "-",
    explain: bool = False,
    analyze: bool = False,
    **writing: Any,
) -> None:
    to_file = output != "-"
    to_csv = not to_file or _CSV_PATH.search(output)
    if to_csv and {"partition_by", "compression", "overwrite_partitions"} & {*writing}:
        raise click.UsageError(
            "--partition-by, --overwrite-partitions and --compression need a Parquet output (-o)."
        )
    if "output_encoding" in writing:
        if not (to_file and to_csv):
            raise click.UsageError("--output-encoding needs a CSV file as the output (-o).")
        writing["encoding"] = writing.pop("output_encoding")
    if sum(flag in writing for flag in ("append", "overwrite", "overwrite_partitions")) > 1:
        raise click.UsageError("Give only one of --append, --overwrite and --overwrite-partitions.")
    if writing.pop("overwrite_partitions", None):
        writing["overwrite"] = "partitions"
    if "append" in writing and not to_file:
        raise click.UsageError("--append needs an output (-o).")
    if to_file and (analyze or not explain):
        write: Any = query.to_csv if to_csv else query.to_parquet
        remote = storage_options if "://" in output else None
        with progress():
            run = write(output, storage_options=remote, **writing)
        if analyze:
            click.echo(run.plan)
        size, output = format_bytes(run.bytes_written), redacted(output)
        click.echo(
            f"Wrote {run.rows:,} rows ({size}) to {output} in {run.seconds:.2f} s.", err=True
        )
    elif explain or analyze:
        with progress():
            plan = query.explain(analyze=analyze)
        click.echo(plan)
    elif sys.stdout.isatty():
        _show(query)
    else:
        _pipe(query)


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], right: Sequence[bool]
) -> str:
    """Aligned text. `right` says which columns are aligned to the right."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell.rjust(width) if to_right else cell.ljust(width)
            for cell, width, to_right in zip(row, widths, right, strict=True)
        ).rstrip()
        for row in cells
    )


def _cell(value: Any) -> str:
    """One short line. Control characters in the data must not reach the terminal."""
    text = "NULL" if value is None else str(value)[: _SHOWN_CHARACTERS + 1]
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."


def _show(query: Query) -> None:
    with progress():
        first = query.limit(_SHOWN_ROWS + 1)
        frames, _ = execution.collect(first.node, first.settings)
    rows = [row for frame in frames for row in zip(*map(_shown, frame, query.schema), strict=True)]
    numeric = [types.is_number(type) for type in query.schema.types]
    click.echo(format_table(query.columns, rows[:_SHOWN_ROWS], numeric))
    if len(rows) > _SHOWN_ROWS:
        click.echo(f"The first {_SHOWN_ROWS} rows. For all of them, use -o or a pipe.")
    else:
        click.echo(f"{len(rows)} row{'' if len(rows) == 1 else 's'}")


def _shown(values: pl.Series, field: pa.Field) -> pl.Series:
    """As text, since Python's own dates end at the year 9999."""
    printable = csv_printing.printable(values, field)
    return printable.cast(pl.String) if printable.dtype.is_temporal() else printable


def _pipe(query: Query) -> None:
    # The header waits for the first rows, so that a query that fails early prints nothing.
    header = csv_printing.header(query.schema)
    with closing(execution.stream(query.node, query.settings)) as partitions:
        batches = (batch for rows in partitions for batch in rows.iter_slices(_PIPED_ROWS))
        for chunk in csv_printing.chunks(batches, query.schema):
            _write(header + chunk)
            header = b""
    _write(header)


def _write(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write to standard output: {error.strerror}.") from None
