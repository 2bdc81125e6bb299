"""Translates every step of a Dask expression that it can, from the inputs up."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dxjoin.dataframe import internals
from dxjoin.dataframe.columns.value import Refused
from dxjoin.dataframe.frame import Frame
from dxjoin.dataframe.inputs import Input, Resolve
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.scope import Scope
from dxjoin.dataframe.steps import STEPS
from dxjoin.errors import QueryError


@dataclass(frozen=True, eq=False)
class Subprogram:
    """A step, with all the steps below it that one plan can do."""

    root: DaskExpr
    frame: Frame
    steps: Mapping[str, DaskExpr]
    inputs: Mapping[str, Input]

    @property
    def merges(self) -> list[DaskExpr]:
        return [step for step in self.steps.values() if internals.kind(step) in internals.MERGES]


class Translation:
    def __init__(
        self, nodes: Sequence[DaskExpr], resolve: Resolve, methods: dict[str, Any]
    ) -> None:
        """Each node comes after its operands."""
        self._nodes = nodes
        self.scope = Scope(STEPS, resolve, methods=methods)
        self.regions: dict[str, Subprogram] = {}
        self.refusals: dict[str, str] = {}
        counts = self.scope.partitions
        for node in nodes:
            if internals.has_meta(node):
                below = [counts.get(x._name, 1) for x in internals.row_inputs(node)]
                counts[node._name] = internals.split_count(node, below)

    def divisions(self, region: Subprogram) -> tuple[Any, ...]:
        """Dask's. Above a sort it would compute quantiles, even for the one partition of `head`."""
        single = self.scope.partitions[region.root._name] == 1 and not region.frame.levels
        return (None, None) if single else region.root.divisions

    def translate(self, sealed: Collection[str]) -> None:
        """A `sealed` step is computed on its own: the steps above take it as an input."""
        scope = self.scope
        for known in (scope.frames, self.regions, self.refusals):
            known.clear()
        for node in self._nodes:
            if not node.dependencies():
                continue
            scope.used = {}
            try:
                frame = scope.translated(node)
            except (Refused, QueryError) as refusal:
                self.refusals[node._name] = str(refusal).rstrip(".")
                continue
            steps, inputs = {node._name: node}, {}
            for name, as_input in scope.used.items():
                if as_input:
                    inputs[name] = scope.inputs[name]
                else:
                    steps |= self.regions[name].steps
                    inputs |= self.regions[name].inputs
            self.regions[node._name] = Subprogram(node, frame, steps, inputs)
            if node._name not in sealed:
                scope.frames[node._name] = frame
