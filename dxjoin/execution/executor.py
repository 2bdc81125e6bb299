"""The walk over a physical plan. It gives each node's stream, and runs the stages below it."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from dxjoin.cost.profile import Profile
from dxjoin.exchange.dataset import Dataset
from dxjoin.execution.measuring import Measurer
from dxjoin.execution.stages.join_stages import JoinStages
from dxjoin.execution.stages.operator_stages import OperatorStages
from dxjoin.execution.stages.region_stages import RegionRun
from dxjoin.execution.stages.scan_stages import Inputs
from dxjoin.execution.stages.sort_stages import Sorter
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Stream
from dxjoin.expr.tree import ids_of
from dxjoin.operators import steps
from dxjoin.operators.endings import Discard, Splitter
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
        self._operators = OperatorStages(stages, self, self.inputs, Sorter(stages))
        self._joins = JoinStages(stages, self)
        self._streams: dict[int, Stream] = {}
        self._filters: dict[int, list[RowFilter]] = {}
        self._profiled: dict[int, str] = {}
        self._shared: dict[str, Dataset] = {}
        self._region = ContextVar[RegionRun | None]("region", default=None)
        """The one that this branch of the walk is in."""
        self._sharing = defaultdict[str, threading.Lock](threading.Lock)

    def plan(self, node: logical.Node) -> Node:
        start = time.perf_counter()
        plan = self._planner.plan(node)
        self.planning_seconds += time.perf_counter() - start
        return plan

    def stream(self, node: Node) -> Stream:
        if node.id not in self._streams:
            self.provide(node, self._lowered(node))
            for child in inputs_of(self.as_run.get(node.id, node)):
                self._streams.pop(child.id, None)
        for row_filter in self._filters.pop(node.id, []):
            self._streams[node.id] = self._streams[node.id].filtered(row_filter, node.id)
        return self._streams[node.id]

    def streams(self, nodes: Sequence[Node]) -> list[Stream]:
        busy = [node for node in nodes if not self.is_started(node) and _has_stages(node)]
        self.stages.overlap.together([partial(self.stream, node) for node in busy])
        return [self.stream(node) for node in nodes]

    def hold(self, node: Node, by: Splitter | None = None) -> Dataset:
        stream = self.stream(node)
        if by is None and not stream.steps and stream.held:
            return stream.held
        step = "split" if by else "scan"
        dataset = self.stages.keep(stream.title or f"{step}_{node.label}", stream, by)
        self.stages.tally.add(node.id, "bytes_shuffled" if by else "bytes_held", dataset.bytes)
        self._streams[node.id] = Stream.of(dataset, stream.names)
        del stream
        if region := self._region.get():
            region.observe(node, dataset)
        return dataset

    def provide(self, node: Node, stream: Stream) -> None:
        """Take this for the node's stream, which its parent has a better way to make."""
        self._streams[node.id] = stream.then(steps.Count(node.id, phase=_phase(node)))

    def shared(self, token: str, node: Node) -> Dataset:
        """The node's rows, computed once for all who ask with this token."""
        with self.stages.overlap.waiting():
            self._sharing[token].acquire()
        try:
            if token not in self._shared:
                self._shared[token] = self.stages.keep(f"keep_{node.label}", self.stream(node))
            return self._shared[token]
        finally:
            self._sharing[token].release()

    def restrict(self, node: Node, row_filter: RowFilter) -> None:
        """Filter a node's rows, as far down its plan as the filter may go."""
        below = [] if self.is_started(node) else columns_below(node)
        # Some of a key's rows without the others would give results that never existed.
        inner = row_filter if _is_row_by_row(node) else row_filter.whole()
        moved = [(child, own) for child, mapping in below if (own := inner.on(mapping))]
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
            return replace(self._operators.stream(node), names=ids_of(node.columns))
        if isinstance(node, HashJoin):
            stream: Stream = node.choice.method.run(node, self._joins)
            return stream
        run = RegionRun(node, self, self._joins, self.stages)
        outer = self._region.set(run)
        try:
            return run.stream()
        finally:
            self._region.reset(outer)
            self.as_run[node.id] = run.region

    def _count(self, node: logical.Node) -> float:
        """Run a plan, on its own terms, for `estimates="exact"`."""
        options = replace(self.stages.options, estimates="sample", order="auto", method="auto")
        nested = Executor(
            StageRunner(self.stages.runner, options, False, False, self.stages.outline)
        )
        plan = nested.plan(node)
        nested.stages.run(f"count_{plan.label}", nested.stream(plan), Discard())
        return float(nested.stages.tally.get((plan.id, "rows"), 0))


def _is_row_by_row(node: Node) -> bool:
    if isinstance(node, Region):
        return node.problem.how == "inner" and not (node.problem.nearest or node.problem.totals)
    plain = logical.Filter | logical.Project | logical.Union | logical.Sort | logical.Checked
    return isinstance(node, Operator) and isinstance(node.logical, plain)


def _has_stages(node: Node) -> bool:
    while isinstance(node, Operator) and isinstance(node.logical, logical.Filter | logical.Project):
        node = node.inputs[0]
    return not (isinstance(node, Operator) and isinstance(node.logical, logical.Scan))


def _phase(node: Node) -> str:
    if not isinstance(node, Operator):
        return "joining"
    return "reading" if isinstance(node.logical, logical.Scan) else "other"
