"""A query's rows as a table that Dask holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import dask
import polars as pl
import pyarrow as pa
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from dxjoin import types
from dxjoin.exchange.runners import wait_for
from dxjoin.execution.run import defer
from dxjoin.expr.tree import ids_of
from dxjoin.io import partition
from dxjoin.io.frames.dask_source import ComputedSource
from dxjoin.io.scratch import to_batch
from dxjoin.io.source import Selection, Source
from dxjoin.kernels.frames import assemble, compact, contiguous
from dxjoin.options import Options
from dxjoin.plan.logical import Node


@dataclass(frozen=True, eq=False)
class PersistedSource(ComputedSource):
    partitions: Sequence[Delayed]
    paths: Sequence[str] = ()

    def blocks(self) -> int:
        return len(self.partitions)

    def graph(self, selection: Selection) -> tuple[dict[Any, Any], list[Any]]:
        graph = {key: task for own in self.partitions for key, task in own.dask.items()}
        return graph, [own.key for own in self.partitions]

    def converter(self, selection: Selection) -> Callable[[Any], pl.DataFrame]:
        return partial(_selected, selection)


def persist(node: Node, options: Options, schema: pa.Schema, name: str = "") -> Source:
    """Run the plan. `schema` names its columns, by position."""
    names = dict(zip(ids_of(node.columns), schema.names, strict=True))
    dtypes = {column.id: types.storage(column.type) for column in node.columns}
    result = defer(node, options, partial(_held, dtypes, names))
    layer = result.results[0][0]
    graph = HighLevelGraph.from_collections(layer, result.graph)
    lazy = [Delayed(key, graph, layer=layer) for key in result.results]
    partitions = dask.persist(*lazy, optimize_graph=False)
    wait_for(partitions)
    return cast(Source, PersistedSource(name, schema, partitions))


class _Held:
    """A partition, which Dask can weigh and send."""

    def __init__(self, data: pl.DataFrame | pa.RecordBatch) -> None:
        self.frame = pl.DataFrame(data)

    def __sizeof__(self) -> int:
        return int(self.frame.estimated_size())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, (to_batch(self.frame),)


def _held(dtypes: dict[str, Any], names: dict[str, str], frames: list[pl.DataFrame]) -> _Held:
    return _Held(compact(contiguous(frames or [pl.DataFrame(schema=dtypes)])).rename(names))


def _selected(selection: Selection, held: _Held) -> pl.DataFrame:
    columns = {id: held.frame[name] for id, name in selection.columns.items()}
    return partition.keep(assemble(columns, held.frame.height), selection.predicate)
