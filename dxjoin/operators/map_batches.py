"""The user's own function as a step. It sees Arrow batches, with the query's names and types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import DxjoinError, EvaluationError
from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column
from dxjoin.io.frames.convert import to_arrow
from dxjoin.io.frames.frame_source import open_frame
from dxjoin.kernels.frames import assemble
from dxjoin.kernels.rows import Rows


@dataclass(frozen=True)
class MapBatches:
    function: Callable[[pa.RecordBatch], Any]
    inputs: tuple[tuple[Column, str], ...]
    columns: tuple[Column, ...]

    def reads(self, needed: Names) -> Names:
        return frozenset(column.id for column, _ in self.inputs)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        schema = pa.schema((name, column.type) for column, name in self.inputs)
        for rows in batches:
            frame = rows.frame(column.id for column, _ in self.inputs)
            for batch in to_arrow([frame], schema).to_batches():
                # What the function raises is the user's own error, and reaches them as it is.
                if len(batch) and (result := self._checked(self.function(batch))).height:
                    yield Rows.of(result)

    def _checked(self, result: Any) -> pl.DataFrame:
        try:
            if isinstance(result, str | list):
                raise TypeError
            table = open_frame(result, "", {})
        except (DxjoinError, TypeError) as error:
            raise EvaluationError(
                f"The function of map_batches returned a {type(result).__name__}, which cannot be "
                "read as an Arrow, Polars or pandas frame, or as a dict of columns."
            ) from error
        declared = [column.name for column in self.columns]
        if sorted(table.schema.names) != sorted(declared):
            raise EvaluationError(
                f"The function of map_batches returned the columns {table.schema.names}, "
                f"but its schema has {declared}."
            )
        series = {
            column.id: _as_declared(table.columns[column.name], column) for column in self.columns
        }
        return assemble(series, table.height)


def _as_declared(values: Any, column: Column) -> pl.Series:
    if isinstance(values, pl.Series):
        values = values.to_arrow()
    try:
        series = types.to_series(values, column.type)
    except pa.ArrowException as error:
        raise EvaluationError(
            f"The function of map_batches returned {column.name!r} as "
            f"{types.describe(values.type)}, which does not fit its schema's "
            f"{types.describe(column.type)}: {str(error).splitlines()[0]}."
        ) from None
    if types.is_ordered(column.type):
        ranks = series.to_frame().select(column.type.ranks(pl.first())).to_series()
        if ranks.null_count() > series.null_count():
            raise EvaluationError(
                f"The function of map_batches returned a value of {column.name!r} that is not "
                "among its ordered categories."
            )
    return series
