"""What every generator offers, and the Dask tasks that write its tables and find its answer."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

import dask
import fsspec
import numpy as np
import polars as pl
from dask.utils import format_bytes
from fsspec.implementations.local import LocalFileSystem

from dxjoin.errors import OutputError
from generators.checksum import MODULUS, Contents, text_bytes
from generators.values import salt, shuffled

FORMATS = ("parquet", "tsv")
FILE_ROWS = 500_000
_ROW_GROUP_ROWS = 125_000


class Dataset(Protocol):
    """Tables, and one query over them whose result is known."""

    @property
    def seed(self) -> int: ...

    @property
    def table_rows(self) -> Mapping[str, int]:
        """Each table's name and row count, in written order."""

    @property
    def result_rows(self) -> int: ...

    @property
    def terms(self) -> int:
        """How many terms `checksum` adds up to make the result's checksum."""

    def checksum(self, terms: np.ndarray) -> int:
        """The sum of these terms."""

    def make(self, table: str, rows: np.ndarray) -> pl.DataFrame:
        """A table's rows by their numbers, which say nothing of where they are stored."""

    def row_bytes(self, table: str | None = None) -> int:
        """The most that a row of a table, or else of the result, takes in Parquet."""


@dataclass(frozen=True)
class Answer:
    rows: int
    checksum: int


@dataclass(frozen=True)
class Written:
    """Each table's folder, and the size of them all."""

    paths: dict[str, str]
    contents: Contents


def answer(dataset: Dataset) -> Answer:
    """The result's row count and checksum, by arithmetic on row numbers."""
    parts = dask.compute(*_tasks("known_answer", dataset.terms, FILE_ROWS, _add_terms, dataset))
    return Answer(dataset.result_rows, sum(parts) % MODULUS)


def write(
    dataset: Dataset, directory: str | Path, *, format: str = "parquet", file_rows: int = FILE_ROWS
) -> Written:
    """Writes a folder for each table, rows in random order, on the current Dask scheduler."""
    fs, root = fsspec.url_to_fs(str(directory))
    folders = {table: f"{root}/{table}" for table in dataset.table_rows}
    for folder in folders.values():
        if fs.exists(folder):
            raise OutputError(f"{folder} already exists. Remove it, or choose another folder.")
    check_space(str(directory), input_bytes(dataset))
    tasks = []
    try:
        for table, rows in dataset.table_rows.items():
            fs.makedirs(folders[table], exist_ok=True)
            arguments = dataset, table, fs, folders[table], format
            tasks += _tasks(f"generate_{table}", rows, file_rows, _write_file, *arguments)
        contents = sum(dask.compute(*tasks), Contents())
    except BaseException:
        for folder in filter(fs.exists, folders.values()):
            fs.rm(folder, recursive=True)
        raise
    if not isinstance(fs, LocalFileSystem):
        folders = {table: fs.unstrip_protocol(folder) for table, folder in folders.items()}
    return Written(folders, contents)


def input_bytes(dataset: Dataset) -> int:
    return sum(rows * dataset.row_bytes(table) for table, rows in dataset.table_rows.items())


def check_space(directory: str, needed: int) -> None:
    """Refuses a local folder whose disk has less than `needed` bytes free."""
    fs, root = fsspec.url_to_fs(directory)
    if not isinstance(fs, LocalFileSystem):
        return
    existing = next(path for path in (Path(root), *Path(root).parents) if path.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        size = format_bytes(needed) if needed < 2**60 else "over 1 EiB"
        raise OutputError(
            f"This needs {size} of disk, and {existing} has {format_bytes(free)} free. "
            "Choose smaller tables, or a folder on another disk."
        )


def _tasks(name: str, total: int, step: int, function: Callable, *arguments: Any) -> list[Any]:
    """Tasks that call function(*arguments, start, stop) on equal ranges of at most `step`."""
    parts, token, call = -(-total // step), uuid4().hex, partial(function, *arguments)
    return [
        dask.delayed(call, name=name)(
            total * part // parts,
            total * (part + 1) // parts,
            dask_key_name=(f"{name}-{token}", part),
        )
        for part in range(parts)
    ]


def _add_terms(dataset: Dataset, start: int, stop: int) -> int:
    return dataset.checksum(np.arange(start, stop))


def _write_file(
    dataset: Dataset,
    table: str,
    fs: fsspec.AbstractFileSystem,
    folder: str,
    format: str,
    start: int,
    stop: int,
) -> Contents:
    total, order = dataset.table_rows[table], salt(dataset.seed, table)
    frame = pl.concat(
        dataset.make(table, shuffled(first, min(first + _ROW_GROUP_ROWS, stop), total, order))
        for first in range(start, stop, _ROW_GROUP_ROWS)
    )
    path = f"{folder}/part-{start:0{len(str(total))}}.{format}"
    with fs.open(path, "wb") as file:
        if format == "tsv":
            frame.write_csv(file, separator="\t", include_header=False)
        else:
            frame.write_parquet(file, compression="snappy", row_group_size=_ROW_GROUP_ROWS)
    stored = fs.size(path) if format == "parquet" else 0
    return Contents(frame.height, 0, text_bytes(frame), stored)
