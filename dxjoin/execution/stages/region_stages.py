"""Running a group of joins: its filters, then its tree, planned again when a size is a surprise."""

from dataclasses import replace
from typing import Protocol

from dxjoin.exchange.stage import Dataset
from dxjoin.execution.stages.join_stages import JoinStages, Results
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromSource, Stream
from dxjoin.expr.tree import columns_of
from dxjoin.joins import Bloom
from dxjoin.plan.logical import KeyClass
from dxjoin.plan.physical import HashJoin, Node, Problem, Region, Transfer, joins_of

_SURPRISE = 3
"""A result this many times larger or smaller than expected."""
_NEGLIGIBLE_ROWS = 40_000
"""For each table: joining so many takes about as long as planning for it."""
_NEGLIGIBLE_SHARE = 0.02
"""A difference below this share of the rows read would not repay planning again."""


class Replanning(Results, Protocol):
    def is_started(self, node: Node) -> bool: ...

    def solve(self, problem: Problem) -> Region:
        """Plan with the real sizes of those inputs that are in the store."""


class _Surprise(Exception):
    pass


class RegionRun:
    def __init__(
        self, region: Region, results: Replanning, joins: JoinStages, stages: StageRunner
    ) -> None:
        self.region = region
        self._results, self._joins, self._stages = results, joins, stages
        self._sent: dict[tuple[int, int], float] = {}
        """For a source and a target, the rows that went into the last filter between them."""
        self._measured: set[int] = set()

    def stream(self) -> Stream:
        while True:
            try:
                for number, transfer in enumerate(self.region.transfers):
                    self._send(transfer, self.region.transfers[number:])
                if self._stages.options.order == "greedy":
                    self._run_cheapest_join()
                return self._results.stream(self.region.root)
            except _Surprise:
                self.region = self._results.solve(self._remaining())

    def observe(self, node: Node, dataset: Dataset) -> None:
        """Called when a node of this region has been computed. It may abandon the plan."""
        first = node.id not in self._measured
        self._measured.add(node.id)
        if first and self._surprises(node, dataset.rows):
            raise _Surprise

    def _surprises(self, node: Node, rows: int) -> bool:
        options = self._stages.options
        fixed = not isinstance(options.order, str) and len(self.region.kept) > 2
        if fixed or not options.enabled("replan"):
            return False
        expected = self.region.kept.get(node.id, node.rows)
        # An input that is still to be filtered may have any size in between.
        pending = any(t.target is node and self._due(t) for t in self.region.transfers)
        most = max(expected, node.rows) if pending else expected
        # A bloom join that sends its own filters is meant to shrink its inputs.
        blooms = (j for j in joins_of(self.region.root) if isinstance(j.choice.method, Bloom))
        least = 0 if any(node in (join.left, join.right) for join in blooms) else expected
        work = sum(self._results.profile(own).work for own in self.region.problem.inputs)
        slack = options.partition_rows or max(
            _NEGLIGIBLE_ROWS * len(self.region.kept), work * _NEGLIGIBLE_SHARE
        )
        return not (least - slack) / _SURPRISE <= rows <= most * _SURPRISE + slack

    def _due(self, transfer: Transfer) -> bool:
        """A filter is sent once, and again if a new plan knows its source to have shrunk."""
        sent = self._sent.get((transfer.source.id, transfer.target.id))
        return sent is None or transfer.rows * 2 < sent

    def _send(self, transfer: Transfer, to_come: tuple[Transfer, ...]) -> None:
        source = transfer.source
        if not self._due(transfer):
            return
        stream, profile = self._results.stream(source), self._results.profile(source)
        last = not any(later.target is source for later in to_come)
        # Reading a table twice is the price of not holding rows that a later filter will drop.
        size, budget = transfer.rows * profile.width(source.columns), self._stages.budget
        reduced = bool(stream.datasets) or profile.rows < profile.work / 2
        worth_holding = last or reduced or size < budget.batch / 8
        hold = isinstance(stream.origin, FromSource) and worth_holding and size < budget.held / 2
        rows = self._joins.transfer(transfer, hold)
        self._sent[source.id, transfer.target.id] = transfer.rows
        if last and rows is not None and rows < transfer.rows and self._surprises(source, rows):
            self._results.hold(source)
            raise _Surprise

    def _run_cheapest_join(self) -> None:
        """Greedy: run one join, measure its result, and choose again."""
        kept = self.region.kept
        joins = [join for join in joins_of(self.region.root) if join.id not in kept]
        ready = [join for join in joins if join.left.id in kept and join.right.id in kept]
        if len(kept) > 2:
            self._results.hold(min(ready, key=lambda join: join.seconds))
            raise _Surprise

    def _remaining(self) -> Problem:
        """The problem, with each subtree that has started as a single input."""
        problem = self.region.problem
        names = {node.id: own for node, own in zip(problem.inputs, problem.names, strict=True)}
        places = {node.id: place for place, node in enumerate(problem.inputs)}
        inputs: list[Node] = []

        def leaves(node: Node) -> list[int]:
            if node.id in names or not isinstance(node, HashJoin):
                return [node.id]
            return leaves(node.left) + leaves(node.right)

        def gather(node: Node) -> None:
            if isinstance(node, HashJoin) and not (
                node.id in names or self._results.is_started(node)
            ):
                gather(node.left)
                gather(node.right)
            else:
                inputs.append(node)

        gather(self.region.root)
        if len(inputs) == len(problem.inputs):
            return problem
        inputs.sort(key=lambda node: min(places[leaf] for leaf in leaves(node)))
        owners = {column: node.id for node in inputs for column in node.columns}
        classes = (
            KeyClass(
                tuple({owners[c]: c for c in cls.columns if c in owners}.values()), cls.nulls_equal
            )
            for cls in problem.classes
        )
        return replace(
            problem,
            inputs=tuple(inputs),
            names=tuple(sum((names[leaf] for leaf in leaves(node)), ()) for node in inputs),
            classes=tuple(cls for cls in classes if len(cls.columns) > 1),
            predicates=tuple(
                predicate
                for predicate in problem.predicates
                if len(found := {owners.get(c) for c in columns_of(predicate)}) > 1
                and None not in found
            ),
        )
