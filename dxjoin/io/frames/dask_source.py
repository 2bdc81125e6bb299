"""A table that is a Dask DataFrame. Its own graph makes its partitions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import partition, schemas
from dxjoin.io.files import Location, locate
from dxjoin.io.frames.frame_source import pandas_columns, to_partition
from dxjoin.io.source import Selection

_GUESSED_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class ComputedSource:
    """A table whose partitions are Dask's tasks, and of which little is known until they run."""

    name: str
    schema: pa.Schema
    kind: ClassVar[str] = "dask"

    def current(self) -> Self:
        return self

    def width(self, name: str) -> float:
        return partition.guessed_width(self.schema.field(name).type)

    def bounds(self, name: str) -> None:
        return None


@dataclass(frozen=True, eq=False)
class DaskSource(ComputedSource):
    frame: Any
    paths: Sequence[str]

    def rows(self, selection: Selection | None = None) -> int:
        """A guess: they are counted only once the frame has been computed."""
        return self.blocks() * _GUESSED_ROWS

    def blocks(self) -> int:
        return self.frame.npartitions

    def selected(self, selection: Selection) -> Any:
        return _narrowed(self.frame, set(selection.columns.values()))

    def graph(self, selection: Selection) -> tuple[dict[Any, Any], list[Any]]:
        """Tasks, and the keys that give the pandas partitions with just the selected columns."""
        frame = self.selected(selection).optimize()
        return dict(frame.__dask_graph__()), list(frame.__dask_keys__())

    def converter(self, selection: Selection) -> Callable[[Any], pl.DataFrame]:
        """A picklable function from one of those pandas frames to the selected rows."""
        return partial(_convert, self.schema, selection)


def open_dask(data: Any, name: str, overrides: schemas.Overrides) -> DaskSource:
    frame = data if data.ndim == 2 else data.to_frame()
    declared = _schema(frame._meta, None)
    # The meta cannot say what an object column holds, or the type of unknown categories.
    unsure = {
        field.name
        for field in declared
        if types.is_null(field.type)
        or pa.types.is_dictionary(field.type)
        or (types.is_ordered(field.type) and _is_unknown(field.type.categories))
    }
    parts = [
        ("The frame", pa.schema((f.name, pa.null()) if f.name in unsure else f for f in declared))
    ]
    if unsure:
        import dask

        probe = dask.delayed(_schema)
        found = dask.compute(*(probe(x, unsure) for x in _narrowed(frame, unsure).to_delayed()))
        parts += [(f"partition {number}", schema) for number, schema in enumerate(found)]
    return DaskSource(name, schemas.union(parts, overrides), frame, paths_read(frame))


def _is_unknown(categories: pa.Array) -> bool:
    from dask.dataframe.utils import UNKNOWN_CATEGORIES

    return categories.to_pylist() in ([], [UNKNOWN_CATEGORIES])


def _narrowed(frame: Any, names: set[str]) -> Any:
    labels = [label for label in frame.columns if str(label) in names]
    return frame if len(labels) == len(frame.columns) else frame[labels]


def _schema(frame: Any, names: set[str] | None) -> pa.Schema:
    columns: list[tuple[str, Any]] = pandas_columns(frame, names)
    return pa.schema((name, types.Ordered.of(x) or x.type) for name, x in columns)


def _convert(schema: pa.Schema, selection: Selection, frame: Any) -> pl.DataFrame:
    columns = dict(pandas_columns(frame, set(selection.columns.values())))
    return to_partition(columns, len(frame), schema, selection)


def paths_read(frame: Any) -> list[str]:
    """The files behind `dd.read_parquet`, so that an output cannot replace them."""
    paths: list[str] = []
    for node in frame.expr.walk():
        if type(node).__name__.startswith("ReadParquet"):
            paths += map(str, node.path if isinstance(node.path, list | tuple) else [node.path])
    local = tuple(locate(path, None) for path in paths if "://" not in path)
    with suppress(InputError):
        paths += [file.url for file in Location(local, "parquet").list()[1]]
    return paths
