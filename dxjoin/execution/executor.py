"""The walk over a physical plan. It gives each node's stream, and runs the stages below it."""

import time
from dataclasses import replace

import pyarrow as pa

from dxjoin import io
from dxjoin.cost.profile import Profile
from dxjoin.errors import ValidationError
from dxjoin.exchange.stage import Dataset
from dxjoin.execution.measuring import Measurer
from dxjoin.execution.stages.aggregate_stages import aggregated
from dxjoin.execution.stages.join_stages import JoinStages
from dxjoin.execution.stages.region_stages import RegionRun
from dxjoin.execution.stages.scan_stages import Inputs
from dxjoin.execution.stages.sort_stages import Sorter, ordering_of
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Stream
from dxjoin.expr.tree import Column, ids_of
from dxjoin.operators import steps
from dxjoin.operators.endings import ByHash, Collect, Discard
from dxjoin.operators.key_filter import RowFilter
from dxjoin.plan import logical
from dxjoin.plan.physical import HashJoin, Node, Operator, Problem, Region, inputs_of
from dxjoin.plan.pushdown import columns_below
from dxjoin.planner.planner import Planner


class Executor:
    def __init__(self, stages: StageRunner) -> None:
        self.stages = stages
        self.inputs = Inputs(stages)
        self.measurer = Measurer(stages, self.inputs)
        self.as_run: dict[int, Node] = {}
        self.planning_seconds = 0.0
        self._planner = Planner(stages.options, stages.model, self.measurer, self._count)
        self._sorter = Sorter(stages, self.measurer)
        self._joins = JoinStages(stages, self)
        self._streams: dict[int, Stream] = {}
        self._filters: dict[int, list[RowFilter]] = {}
        self._profiled: dict[int, str] = {}
        self._shared: dict[str, Dataset] = {}
        self._regions: list[RegionRun] = []

    def plan(self, node: logical.Node) -> Node:
        start = time.perf_counter()
        plan = self._planner.plan(node)
        self.planning_seconds += time.perf_counter() - start
        return plan

    def stream(self, node: Node) -> Stream:
        if node.id not in self._streams:
            stream = self._lowered(node)
            self._streams[node.id] = stream.then(steps.Count(node.id))
            for child in inputs_of(self.as_run.get(node.id, node)):
                self._streams.pop(child.id, None)
        for row_filter in self._filters.pop(node.id, []):
            self._streams[node.id] = self._streams[node.id].filtered(row_filter, node.id)
        return self._streams[node.id]

    def hold(self, node: Node, by: ByHash | None = None) -> Dataset:
        stream = self.stream(node)
        if by is None and not stream.steps and stream.held:
            return stream.held
        step = "split" if by else "scan"
        dataset = self.stages.keep(stream.title or f"{step}_{node.label}", stream, by)
        self.stages.tally.add(node.id, "bytes_shuffled" if by else "bytes_held", dataset.bytes)
        self._streams[node.id] = Stream.of(dataset, stream.names)
        del stream
        if self._regions:
            self._regions[-1].observe(node, dataset)
        return dataset

    def restrict(self, node: Node, row_filter: RowFilter) -> None:
        """Filter a node's rows, as far down its plan as the filter may go."""
        below = [] if self.is_started(node) else columns_below(node)
        moved = [(child, own) for child, mapping in below if (own := row_filter.on(mapping))]
        for child, own in moved:
            self.restrict(child, own)
        if not moved:
            self._filters.setdefault(node.id, []).append(row_filter)

    def profile(self, node: Node) -> Profile:
        return self._planner.profiles[node.id]

    def is_started(self, node: Node) -> bool:
        return node.id in self._streams

    def solve(self, problem: Problem) -> Region:
        start, planner = time.perf_counter(), self._planner
        for node in problem.inputs:
            held = self._streams[node.id].held if self.is_started(node) else None
            if held and self._profiled.get(node.id) != held.id:
                self._profiled[node.id] = held.id
                planner.profiles[node.id] = self.measurer.held(
                    held, node.columns, node.label, planner.wanted, self.profile(node)
                )
        region = planner.solve(problem)
        self.planning_seconds += time.perf_counter() - start
        return region

    def _lowered(self, node: Node) -> Stream:
        if isinstance(node, Operator):
            return replace(self._operator(node), names=ids_of(node.columns))
        if isinstance(node, HashJoin):
            stream: Stream = node.choice.method.run(node, self._joins)
            return stream
        self._regions.append(RegionRun(node, self, self._joins, self.stages))
        try:
            return self._regions[-1].stream()
        finally:
            self.as_run[node.id] = self._regions.pop().region

    def _operator(self, node: Operator) -> Stream:
        own = node.logical
        if isinstance(own, logical.Scan):
            return self.inputs.stream(own, node.id)
        child = node.inputs[0]
        match own:
            case logical.Filter():
                return self.stream(child).then(steps.Filter(own.predicate))
            case logical.Project():
                return self.stream(child).projected(own.exprs)
            case logical.Aggregate():
                return aggregated(self.stream(child), node, own, self.stages, self._sorter)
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
                    self._streams[child.id] = top.then(steps.Count(child.id))
                return self._sorter.limited(self.stream(child), own.count, own.offset, node.label)
            case logical.Union():
                return self._union(node)
            case logical.Shared():
                if own.token not in self._shared:
                    self._shared[own.token] = self.stages.keep(
                        f"keep_{node.label}", self.stream(child)
                    )
                renamed = tuple(zip(own.columns, child.columns, strict=True))
                return Stream.of(self._shared[own.token], ids_of(child.columns)).projected(renamed)
            case logical.Checked():
                self._validate(node.inputs[1], own.message)
                return self.stream(child)
        raise TypeError(own)

    def _sorted(self, node: Operator, sort: logical.Sort, count: int | None) -> Stream:
        child, ordering = node.inputs[0], ordering_of(sort.keys)
        stream = self.stream(child)
        if stream.is_sorted_by(ordering):
            self.stages.tally.add(node.id, "served", 1)
            return stream
        if count is not None:
            stream = self._sorter.top(
                stream, ordering, count, self.profile(node).width(node.columns)
            )
        return self._sorter.sorted(stream, ordering, node.label)

    def _union(self, node: Operator) -> Stream:
        streams = [
            self.stream(child).projected(tuple(zip(node.columns, child.columns, strict=True)))
            for child in node.inputs
        ]
        placed = [part for stream in streams for part in self.stages.piped(stream, stream.names)]
        return Stream(
            FromParts(placed, sum(max(s.origin.bytes, s.peak_bytes) for s in streams)),
            (),
            datasets=tuple(dataset for stream in streams for dataset in stream.datasets),
            table_bytes=sum(stream.table_bytes for stream in streams),
        )

    def _validate(self, offenders: Node, message: str) -> None:
        ending = Collect(ids_of(offenders.columns))
        parts = self.stages.run(f"validate_{offenders.label}", self.stream(offenders), ending)
        table = io.to_arrow(
            [frame for part in parts for frame in part], schema_of(offenders.columns)
        )
        if rows := table.to_pylist():
            listed = "; ".join(", ".join(f"{k}={v!r}" for k, v in row.items()) for row in rows)
            raise ValidationError(f"{message} {listed}")

    def _count(self, node: logical.Node) -> float:
        """Run a plan, on its own terms, for `estimates="exact"`."""
        options = replace(self.stages.options, estimates="sample", order="auto", method="auto")
        nested = Executor(
            StageRunner(self.stages.runner, options, False, False, self.stages.outline)
        )
        plan = nested.plan(node)
        nested.stages.run(f"count_{plan.label}", nested.stream(plan), Discard())
        return float(nested.stages.tally.get((plan.id, "rows"), 0))


def schema_of(columns: tuple[Column, ...]) -> pa.Schema:
    return pa.schema([(column.name, column.type) for column in columns])
