"""Decides which regions of a Dask expression are taken over, and why the other steps are not."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dxjoin import thresholds
from dxjoin.dataframe import demands, internals
from dxjoin.dataframe.demands import Demand
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.steps.merges import streamed_side
from dxjoin.dataframe.translation import Subprogram, Translation

_MOST_REPEATS = 4
"""A merge that more regions have in common is computed once, and Dask does what is above it."""
_WIDE_COLUMNS = 64
_FREE = (internals.REQUESTED, "expr.ResetIndex")
_INDEPENDENT = ("merge.Merge", "dask._ExprSequence")
_INDIFFERENT = (
    "dask._ExprSequence",
    "expr.Projection",
    "expr.Filter",
    "shuffle.SortValues",
    internals.REQUESTED,
)
_SUMS = ("groupby.GroupByBase", "reductions.Reduction")


@dataclass(frozen=True)
class MergeRequest:
    """What `dx.merge` or `dx.merge_asof` was told."""

    options: Mapping[str, Any]
    only_here: bool = False
    """Whether Dask could not do it: the inputs of `dx.merge_asof` need not be sorted."""

    @property
    def binding(self) -> bool:
        return self.only_here or bool(self.options)


@dataclass
class Placement:
    taken: dict[str, Subprogram] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """For each step that Dask computes: why, or nothing if it has no merge to take over."""
    demands: dict[str, Demand] = field(default_factory=dict)
    reused: set[str] = field(default_factory=set)
    """Steps that several others read."""
    whole: set[str] = field(default_factory=set)
    """Results that go straight into one pandas frame, so that their partitions do not matter."""


class Placer:
    def __init__(
        self,
        nodes: Sequence[DaskExpr],
        translation: Translation,
        requests: Mapping[str, MergeRequest],
        everything: bool,
    ) -> None:
        """Without `everything`, only regions with a request are taken."""
        self._nodes, self._translation = nodes, translation
        self._requests, self._everything = requests, everything
        self.sealed: set[str] = set()

    def place(self) -> Placement:
        while True:
            self._translation.translate(self.sealed)
            placement, meeting = self._walk()
            more = self._open(meeting) or self._open(self._repeated(placement))
            if not more:
                return placement
            self.sealed |= more

    def _open(self, names: set[str]) -> set[str]:
        return {name for name in names - self.sealed if name in self._translation.regions}

    def _walk(self) -> tuple[Placement, set[str]]:
        """From the top down. Also gives the steps whose rows Dask lines up with each other."""
        placement, meeting = Placement(), set()
        root = self._nodes[-1]._name
        wanted = placement.demands
        wanted[root] = Demand.ARRANGEMENT
        readers = Counter(x._name for node in self._nodes for x in node.dependencies())
        placement.reused = {name for name, count in readers.items() if count > 1}
        partitioned = {root}
        for node in reversed(self._nodes):
            if (name := node._name) not in wanted:
                continue
            region, whole = self._translation.regions.get(name), name not in partitioned
            reason = self._translation.refusals.get(name, "")
            if region and self._is_candidate(region):
                reason = self._objection(region, wanted[name], whole)
                if not reason:
                    placement.taken[name] = region
                    placement.whole |= {name} if whole else set()
                    for below in region.inputs:
                        demand = _of_inputs(region)
                        wanted[below] = max(wanted.get(below, demand), demand)
                        partitioned.add(below)
                    continue
            placement.reasons[name] = reason
            demand = demands.of_operands(node, wanted[name])
            shared, unrelated = _meetings(node)
            meeting |= {x for x in shared if self._has_merges(x)}
            for operand in node.dependencies():
                own = Demand.PARTITIONS if unrelated and self._is_spread(operand) else demand
                wanted[operand._name] = max(wanted.get(operand._name, own), own)
                if not internals.is_a(node, demands.FINAL) and not (
                    whole and _is_indifferent(node)
                ):
                    partitioned.add(operand._name)
        return placement, meeting

    def _has_merges(self, name: str) -> bool:
        region = self._translation.regions.get(name)
        return bool(region and region.merges)

    def _is_spread(self, expr: DaskExpr) -> bool:
        """Whether it takes more than its labels to line its rows up with another frame's."""
        region = self._translation.regions.get(expr._name)
        labelled = region and (region.frame.levels or region.frame.rows is None)
        return not (labelled and self._translation.scope.partitions[expr._name] == 1)

    def _is_candidate(self, region: Subprogram) -> bool:
        return any(self._everything or merge._name in self._requests for merge in region.merges)

    def _objection(self, region: Subprogram, demand: Demand, whole: bool) -> str:
        name = region.root._name
        requests = [self._requests[x._name] for x in region.merges if x._name in self._requests]
        if name in self._requests and self._requests[name].binding:
            return ""
        if unmet := demands.unmet(demand, region.frame, self._translation.scope.partitions[name]):
            return unmet
        if not any(x.binding for x in requests) and (needless := self._needless(region)):
            return needless
        if not whole and self._translation.divisions(region)[0] is not None:
            return "later steps may rely on its divisions"
        return ""

    def _needless(self, region: Subprogram) -> str:
        scope = self._translation.scope
        if self._is_small(region):
            return "its inputs are small"
        largest = max(region.inputs, key=lambda name: scope.partitions[name])
        streamed = all(
            internals.kind(merge) == "merge.Merge" and streamed_side(scope, merge) is not None
            for merge in region.merges
        )
        reduced = any(internals.is_a(step, *_SUMS) for step in region.steps.values())
        if streamed and not reduced and not region.inputs[largest].parquet:
            return "Dask merges these partitions where they are, with no shuffle"
        if self._only_copies(region):
            return "it copies wide rows within one partition, which pandas does as fast"
        return ""

    def _only_copies(self, region: Subprogram) -> bool:
        steps = [step for step in region.steps.values() if internals.kind(step) not in _FREE]
        single = all(self._translation.scope.partitions[name] == 1 for name in region.inputs)
        return single and len(steps) == 1 and len(region.frame.columns) >= _WIDE_COLUMNS

    def _is_small(self, region: Subprogram) -> bool:
        scope = self._translation.scope
        reads = [x for x in region.root.walk() if not x.dependencies() and x.ndim]
        # A frame may be optimised only to be looked at, so even a small shuffle can wait.
        computed = not internals.has_meta(self._nodes[-1])
        if computed and any(scope.partitions[x._name] > 1 for x in reads):
            return False
        sizes = [scope.inputs[x._name].rows() if x._name in scope.inputs else None for x in reads]
        return None not in sizes and sum(filter(None, sizes)) < thresholds.TAKEN_OVER_ROWS

    def _repeated(self, placement: Placement) -> set[str]:
        """Steps that several plans would compute, and that must or should be computed once.

        Two sums of floats can differ in their last bits, and a limit can break ties differently.
        """
        counts = Counter(name for region in placement.taken.values() for name in region.steps)
        for node in reversed(self._nodes):
            count = counts[node._name]
            if count + (node._name in placement.reasons) > 1 and count and may_vary(node):
                return {node._name}
        for node in reversed(self._nodes):
            if counts[node._name] > _MOST_REPEATS and self._has_merges(node._name):
                return {node._name}
        return set()


def may_vary(node: DaskExpr) -> bool:
    if internals.is_a(node, "expr.Head", "reductions.NLargest"):
        return True
    return internals.is_a(node, "groupby.GroupByBase") and not internals.is_scalar(node)


def _of_inputs(region: Subprogram) -> Demand:
    as_of = any(internals.kind(merge) == "merge_asof.MergeAsof" for merge in region.merges)
    return Demand.ORDER if as_of else Demand.ROWS


def _is_indifferent(node: DaskExpr) -> bool:
    """Whether it does the same to any number of partitions."""
    return internals.kind(node) in _INDIFFERENT


def _meetings(node: DaskExpr) -> tuple[set[str], bool]:
    """The nearest steps from which several operands get their rows, and whether some have none.

    Dask pairs such operands partition by partition, so they have to come from one run of one plan.
    """
    operands = internals.row_inputs(node)
    stacks = internals.kind(node) == "concat.Concat" and node.axis == 0
    if len(operands) < 2 or stacks or internals.is_a(node, "merge.Merge"):
        return set(), False
    known: dict[str, list[str]] = {}
    families = defaultdict(list)
    for operand in operands:
        line = _ancestry(operand, known)
        families[line[-1]].append(line)
    shared = {_common(lines)[0] for lines in families.values() if len(lines) > 1}
    return shared, len(families) > 1 and not internals.is_a(node, *_INDEPENDENT)


def _ancestry(start: DaskExpr, known: dict[str, list[str]]) -> list[str]:
    """The steps through which all of a step's rows come, down to one that makes new rows."""
    pending = [start]
    while pending:
        node = pending[-1]
        passes = internals.is_a(node, "expr.Blockwise", demands.FINAL, internals.REQUESTED)
        operands = internals.row_inputs(node) if passes else []
        if waiting := [x for x in operands if x._name not in known]:
            pending += waiting
        else:
            known[pending.pop()._name] = [node._name, *_common([known[x._name] for x in operands])]
    return known[start._name]


def _common(lines: Sequence[list[str]]) -> list[str]:
    others = [set(line) for line in lines[1:]]
    return [name for name in lines[0] if all(name in line for line in others)] if lines else []
