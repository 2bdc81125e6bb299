"""The stream of each node that is not a join. Larger ones have a file of their own."""

from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from dxjoin import io
from dxjoin.errors import ValidationError
from dxjoin.exchange.dataset import Dataset
from dxjoin.execution.stages.aggregate_stages import aggregated
from dxjoin.execution.stages.join_stages import Results
from dxjoin.execution.stages.scan_stages import Inputs
from dxjoin.execution.stages.sort_stages import Sorter, ordering_of
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Stream
from dxjoin.execution.stages.window_stages import WindowStages
from dxjoin.expr.tree import Column, ids_of
from dxjoin.operators import steps
from dxjoin.operators.endings import Collect
from dxjoin.operators.map_batches import MapBatches
from dxjoin.operators.unnest import Unnest
from dxjoin.plan import logical
from dxjoin.plan.physical import Node, Operator


class Providing(Results, Protocol):
    def provide(self, node: Node, stream: Stream) -> None: ...

    def shared(self, token: str, node: Node) -> Dataset: ...


class OperatorStages:
    def __init__(
        self, stages: StageRunner, results: Providing, inputs: Inputs, sorter: Sorter
    ) -> None:
        self._stages, self._results, self._inputs, self._sorter = stages, results, inputs, sorter

    def stream(self, node: Operator) -> Stream:
        own = node.logical
        if isinstance(own, logical.Scan):
            return self._inputs.stream(own, node.id)
        child = node.inputs[0]
        match own:
            case logical.Filter():
                return self._results.stream(child).then(steps.Filter(own.predicate))
            case logical.Project():
                return self._results.stream(child).projected(own.exprs)
            case logical.Aggregate():
                return aggregated(
                    self._results.stream(child), node, own, self._stages, self._sorter
                )
            case logical.Sort():
                return self._sorted(node, own, None)
            case logical.Limit():
                if own.count == 0:
                    return Stream(FromParts([]), ())
                if (
                    own.count
                    and isinstance(child, Operator)
                    and isinstance(child.logical, logical.Sort)
                ):
                    top = self._sorted(child, child.logical, own.count + own.offset)
                    self._results.provide(child, top)
                return self._sorter.limited(
                    self._results.stream(child), own.count, own.offset, node.label
                )
            case logical.Window():
                window = WindowStages(node, own, self._stages, self._sorter)
                return window.stream(self._results.stream(child))
            case logical.Unnest():
                return self._results.stream(child).then(Unnest(own.lists))
            case logical.MapBatches():
                step = MapBatches(own.function, own.inputs, own.columns)
                return replace(self._results.stream(child), bucketing=None).then(step)
            case logical.Union():
                return self._union(node)
            case logical.Shared():
                dataset = self._results.shared(own.token, child)
                renamed = tuple(zip(own.columns, child.columns, strict=True))
                return Stream.of(dataset, ids_of(child.columns)).projected(renamed)
            case logical.Checked():
                self._validate(node.inputs[1], own.message)
                return self._results.stream(child)
        raise TypeError(own)

    def _sorted(self, node: Operator, sort: logical.Sort, count: int | None) -> Stream:
        child, ordering = node.inputs[0], ordering_of(sort.keys)
        stream = self._results.stream(child)
        if stream.is_sorted_by(ordering):
            self._stages.tally.add(node.id, "served", 1)
            return stream
        if count is not None:
            stream = self._sorter.top(
                stream, ordering, count, self._results.profile(node).width(node.columns)
            )
        return self._sorter.sorted(stream, ordering, node.label)

    def _union(self, node: Operator) -> Stream:
        streams = [
            stream.projected(tuple(zip(node.columns, child.columns, strict=True)))
            for child, stream in zip(node.inputs, self._results.streams(node.inputs), strict=True)
        ]
        placed = [part for stream in streams for part in self._stages.piped(stream, stream.names)]
        return Stream(
            FromParts(placed, sum(max(s.origin.bytes, s.peak_bytes) for s in streams)),
            (),
            datasets=tuple(dataset for stream in streams for dataset in stream.datasets),
            table_bytes=sum(stream.table_bytes for stream in streams),
        )

    def _validate(self, offenders: Node, message: str) -> None:
        ending = Collect(ids_of(offenders.columns))
        parts = self._stages.run(
            f"validate_{offenders.label}", self._results.stream(offenders), ending
        )
        table = io.to_arrow(
            [frame for part in parts for frame in part], schema_of(offenders.columns)
        )
        if rows := table.to_pylist():
            listed = "; ".join(", ".join(f"{k}={v!r}" for k, v in row.items()) for row in rows)
            raise ValidationError(f"{message} {listed}")


def schema_of(columns: tuple[Column, ...]) -> pa.Schema:
    return pa.schema([(column.name, column.type) for column in columns])
