"""The whole translation: from a Dask expression to one whose merges have been run here."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import dask.dataframe as dd
import pandas as pd

from dxjoin.dataframe import internals
from dxjoin.dataframe.demands import Demand
from dxjoin.dataframe.frame import Numbering
from dxjoin.dataframe.inputs import Misdeclared
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.nodes import Opaque, Planned, redeclared
from dxjoin.dataframe.placement import MergeRequest, Placer, may_vary
from dxjoin.dataframe.running import Delivery, Runner
from dxjoin.dataframe.translation import Subprogram, Translation
from dxjoin.errors import EvaluationError, OptionError, QueryError
from dxjoin.options import Options

T = TypeVar("T")

_RUNNING = ContextVar("dxjoin is running a region", default=False)


def take_over(root: DaskExpr, everything: bool) -> DaskExpr:
    """With `everything` any merge may be taken, and not only those from `dx.merge`."""
    if _RUNNING.get() or not any(internals.kind(x) in internals.MERGES for x in root.walk()):
        return without_requests(root)

    def run(takeover: Takeover) -> DaskExpr:
        if not takeover.placement.taken:
            return without_requests(root)
        return _never_presorted(root, takeover.resolve(takeover.nodes[-1], None))

    return attempted(root, everything, run, lambda: without_requests(root))


def attempted(
    root: DaskExpr, everything: bool, work: Callable[["Takeover"], T], otherwise: Callable[[], T]
) -> T:
    """Do the work, and again if an input turns out to have other dtypes than Dask declares."""
    while True:
        takeover = Takeover(root, everything)
        try:
            with _running():
                return work(takeover)
        except (Misdeclared, QueryError, EvaluationError) as error:
            if isinstance(error, Misdeclared):
                name, found = error.args
                source = takeover.translation.scope.inputs[name].expr
                if (better := redeclared(source, found)) is not None:
                    root = internals.replaced(root, {name: better})
                    continue
            if any(request.binding for request in takeover.requests.values()):
                raise
            # Dask has its own answer for a value that the engine refuses, or its own error.
            return otherwise()


@contextmanager
def _running() -> Iterator[None]:
    """Dask optimises a region's inputs too, and what is in those has been decided already."""
    token = _RUNNING.set(True)
    try:
        yield
    finally:
        _RUNNING.reset(token)


def without_requests(root: DaskExpr) -> DaskExpr:
    new: dict[str, DaskExpr] = {}
    for node in internals.bottom_up(root):
        new[node._name] = _in_dasks_terms(node, new)
    return new[root._name]


def _in_dasks_terms(node: DaskExpr, new: dict[str, DaskExpr]) -> DaskExpr:
    is_request = internals.kind(node) == internals.REQUESTED
    return new[node.frame._name] if is_request else internals.over(node, new)


def _never_presorted(root: DaskExpr, result: DaskExpr) -> DaskExpr:
    """Before a sort, Dask finds quantiles and each partition's extremes, and remembers them.

    It skips the shuffle if the extremes say that the partitions are in order. But the partitions
    that it then sorts may not be these, so it is told of no least values.
    """
    asked = root.operands[0] if internals.kind(root) == "dask.FinalizeCompute" else root
    if internals.kind(asked) != "dask._ExprSequence" or len(asked.operands) != 3:
        return result
    quantiles = asked.operands[0]
    if internals.kind(quantiles) != "quantiles.RepartitionQuantiles":
        return result
    unknown = dd.from_pandas(pd.Series([float("nan")]), npartitions=1).expr
    return type(result)(result.operands[0], unknown, result.operands[2])


class Takeover:
    def __init__(self, root: DaskExpr, everything: bool) -> None:
        self.nodes = internals.bottom_up(root)
        self.requests: dict[str, MergeRequest] = {
            marked._name: node.request.value
            for node in self.nodes
            if internals.kind(node) == internals.REQUESTED
            for marked in (node, node.frame)
        }
        bound = {name: x.options for name, x in self.requests.items() if x.binding}
        methods = {name: Options.resolve(**options).method for name, options in bound.items()}
        # In a cycle, the results would stay on the cluster until Python next looked for garbage.
        resolve: Any = weakref.WeakMethod(self.resolve)
        self.translation = Translation(self.nodes, lambda *asked: resolve()(*asked), methods)
        self.placement = Placer(self.nodes, self.translation, self.requests, everything).place()
        self._runner = Runner(self.translation.scope)
        self._results: dict[str, tuple[set[int], DaskExpr]] = {}
        self._planned: dict[str, DaskExpr] = {}
        for node in self.nodes:
            name = node._name
            if name in self.placement.taken:
                self._planned[name] = Planned(Opaque(node), self._divisions(name) or (None,) * 3)
            elif (reason := self.placement.reasons.get(name)) is not None:
                self._planned[name] = _in_dasks_terms(node, self._planned)
                if name in bound and internals.kind(node) in internals.MERGES:
                    raise OptionError(f"dxjoin cannot run this merge: {reason}. Use Dask's own.")

    def options(self, region: Subprogram) -> Options:
        """Where two merges disagree, the later wins. A method belongs to its own merge."""
        given: dict[str, Any] = {}
        for merge in reversed(region.merges):
            given |= self.requests[merge._name].options if merge._name in self.requests else {}
        if len(region.merges) > 1 and given.pop("method", "auto") != "auto":
            given = dict.fromkeys(("reduce", "replan", "early_aggregate"), False) | given
        return Options.resolve(**given)

    def _divisions(self, name: str) -> tuple[Any, ...] | None:
        """None for a result that becomes one pandas frame, in any number of partitions."""
        whole = name in self.placement.whole
        return None if whole else self.translation.divisions(self.placement.taken[name])

    def delivery(self, region: Subprogram) -> Delivery:
        demand = self.placement.demands[name := region.root._name]
        computed = any(internals.is_a(node, "dask.FinalizeCompute") for node in self.nodes)
        return Delivery(
            in_order=demand is not Demand.ROWS or region.frame.index is Numbering.IN_ORDER,
            divisions=self._divisions(name),
            even=demand >= Demand.ENDS or (demand is not Demand.ROWS and not computed),
        )

    def resolve(self, expr: DaskExpr, labels: list[Any] | None) -> DaskExpr:
        """What Dask is left to compute for the expression, once the regions in it have run."""
        planned: DaskExpr = self._planned.get(expr._name, expr)
        planned = planned if labels is None else planned[labels]
        if not any(isinstance(node, Planned) for node in planned.walk()):
            return planned
        simple = planned.simplify()
        users: dict[str, list[DaskExpr]] = defaultdict(list)
        for node in simple.walk():
            for operand in node.dependencies():
                users[operand._name].append(node)
        results = {
            node._name: self._result(node.original.value, users[node._name])
            for node in simple.walk()
            if isinstance(node, Planned)
        }
        return internals.replaced(simple, results)

    def _result(self, root: DaskExpr, users: list[DaskExpr]) -> DaskExpr:
        name = root._name
        region = self.placement.taken[name]
        places = set(range(len(region.frame.columns)))
        picking = users and all(internals.kind(x) == "expr.Projection" for x in users)
        # A second run, for other columns, might not give the same sums or the same ties.
        once = name in self.placement.reused and any(map(may_vary, region.steps.values()))
        if picking and not once and root.ndim == 2 and root._meta.columns.nlevels == 1:
            labels = {label for user in users for label in user.columns}
            places = {place for place in places if region.frame.labels[place] in labels}
        if name not in self._results or not places <= self._results[name][0]:
            options, delivery = self.options(region), self.delivery(region)
            result = self._runner.result(region, sorted(places), options, delivery)
            self._results[name] = places, result
        return self._results[name][1]
