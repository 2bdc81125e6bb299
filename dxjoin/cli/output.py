"""Delivers a query's result: to a file, into a pipe, or as a table on the terminal."""

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click
from dask.utils import format_bytes

from dxjoin import execution, io, types
from dxjoin.cli.running import progress
from dxjoin.errors import OutputError
from dxjoin.query import Query

_CSV_PATH = re.compile(r"\.(csv|tsv|tab|txt)(\.\w+)?/?$", re.IGNORECASE)
_SHOWN_ROWS = 40
_SHOWN_CHARACTERS = 60
_PIPED_ROWS = 65_536


def deliver(
    query: Query,
    storage_options: dict[str, Any] | None,
    output: str = "-",
    overwrite: bool = False,
    explain: bool = False,
    analyze: bool = False,
    **parquet: Any,
) -> None:
    to_file = output != "-"
    if parquet and (not to_file or _CSV_PATH.search(output)):
        raise click.UsageError("--partition-by and --compression need a Parquet output (-o).")
    if to_file and (analyze or not explain):
        write: Any = query.to_csv if _CSV_PATH.search(output) else query.to_parquet
        remote = storage_options if "://" in output else None
        with progress():
            run = write(output, overwrite=overwrite, storage_options=remote, **parquet)
        if analyze:
            click.echo(run.plan)
        size = format_bytes(run.bytes_written)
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
        table = query.limit(_SHOWN_ROWS + 1).to_arrow()
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    numeric = [types.is_number(type) for type in table.schema.types]
    click.echo(format_table(table.column_names, rows[:_SHOWN_ROWS], numeric))
    if len(rows) > _SHOWN_ROWS:
        click.echo(f"The first {_SHOWN_ROWS} rows. For all of them, use -o or a pipe.")
    else:
        click.echo(f"{len(rows)} row{'' if len(rows) == 1 else 's'}")


def _pipe(query: Query) -> None:
    schema = query.schema
    # The header waits for the first rows, so that a query that fails early prints nothing.
    header = io.to_csv_bytes(None, schema)
    with closing(execution.stream(query.node, query.settings)) as partitions:
        for partition in partitions:
            for batch in partition.iter_slices(_PIPED_ROWS):
                _write(header + io.to_csv_bytes(batch, schema))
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
