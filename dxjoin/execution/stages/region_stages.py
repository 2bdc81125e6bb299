"""Running a group of joins: its filters, then its tree, planned again when a size is a surprise."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol

from dxjoin.exchange.dataset import Dataset
from dxjoin.execution.stages.join_stages import JoinStages, Results
from dxjoin.execution.stages.overlap import Replan
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromSource, Stream
from dxjoin.expr.tree import columns_of
from dxjoin.joins import Bloom
from dxjoin.operators.key_filter import RowFilter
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
        """Plan with the real sizes of those inputs that are held."""


class RegionRun:
    def __init__(
        self, region: Region, results: Replanning, joins: JoinStages, stages: StageRunner
    ) -> None:
        self.region = region
        self._results, self._joins, self._stages = results, joins, stages
        self._sent: dict[tuple[int, int, bool], float] = {}
        """For a source and a target, the rows that went into the last filter between them."""
        self._measured: set[int] = set()

    def stream(self) -> Stream:
        while True:
            try:
                for group in _independent(self.region.transfers):
                    self._send(group)
                if self._stages.options.order == "greedy":
                    self._run_cheapest_join()
                self._prepare_inputs()
                return self._results.stream(self.region.root)
            except Replan:
                self.region = self._results.solve(self._remaining())

    def observe(self, node: Node, dataset: Dataset) -> None:
        """Called when a node of this region has been computed. It may abandon the plan."""
        first = node.id not in self._measured
        self._measured.add(node.id)
        if first and self._surprises(node, dataset.rows):
            raise Replan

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
        sent = self._sent.get(transfer.route)
        return sent is None or transfer.rows * 2 < sent

    def _send(self, numbers: list[int]) -> None:
        """Make these filters at the same time, and apply them in the order of the plan."""
        transfers, made = self.region.transfers, dict[int, RowFilter | None]()

        def is_last(number: int) -> bool:
            return not any(later.target is transfers[number].source for later in transfers[number:])

        def make(number: int) -> None:
            made[number] = self._filter(transfers[number], is_last(number))

        due = [number for number in numbers if self._due(transfers[number])]
        try:
            self._stages.overlap.together([partial(make, number) for number in due])
        finally:
            for number, row_filter in sorted(made.items()):
                transfer = transfers[number]
                self._sent[transfer.route] = transfer.rows
                if row_filter:
                    self._results.restrict(transfer.target, row_filter)
        for number, row_filter in made.items():
            source, rows = transfers[number].source, row_filter.source_rows if row_filter else None
            if rows is None or rows >= transfers[number].rows:
                continue
            if is_last(number) and self._surprises(source, rows):
                self._results.hold(source)
                raise Replan

    def _filter(self, transfer: Transfer, last: bool) -> RowFilter | None:
        source = transfer.source
        stream, profile = self._results.stream(source), self._results.profile(source)
        # Reading a table twice is the price of not holding rows that a later filter will drop.
        size, budget = transfer.rows * profile.width(source.columns), self._stages.budget
        reduced = bool(stream.datasets) or profile.rows < profile.work / 2
        worth_holding = last or reduced or size < budget.batch / 8
        hold = isinstance(stream.origin, FromSource) and worth_holding and size < budget.held / 2
        return self._joins.filter_of(transfer, hold)

    def _prepare_inputs(self) -> None:
        """Run the stages below the inputs together, and then hold those that are broadcast."""
        results, kept = self._results, self.region.kept
        results.streams(self.region.problem.inputs)
        joins = [join for join in joins_of(self.region.root) if not results.is_started(join)]
        own = (join for join in joins if join.input(join.choice.build).id in kept)
        small = [node for join in own if (node := self._joins.will_hold(join))]
        self._stages.overlap.together([partial(results.hold, node) for node in small])

    def _run_cheapest_join(self) -> None:
        """Greedy: run one join, measure its result, and choose again."""
        kept = self.region.kept
        joins = [join for join in joins_of(self.region.root) if join.id not in kept]
        ready = [join for join in joins if join.left.id in kept and join.right.id in kept]
        if len(kept) > 2:
            self._results.hold(min(ready, key=lambda join: join.seconds))
            raise Replan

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


def _independent(transfers: tuple[Transfer, ...]) -> Iterator[list[int]]:
    """The transfers' numbers in groups, each of which needs only the groups before it."""
    levels: list[int] = []
    for transfer in transfers:
        earlier = zip(transfers, levels, strict=False)
        after = (n for own, n in earlier if transfer.source in (own.source, own.target))
        # A filter must not reach a table before that table's own earlier filters are made.
        beside = (
            n for own, n in zip(transfers, levels, strict=False) if own.source is transfer.target
        )
        levels.append(max(max(after, default=-1) + 1, max(beside, default=0)))
    for level in sorted(set(levels)):
        yield [number for number, own in enumerate(levels) if own == level]
