"""How `dx.merge` takes in the steps around it, with nothing in Dask patched.

Dask's optimiser shows a node the whole expression, but lets it replace only its parent. So the
merge notes the root as it was written, and a `_Climber` carries that upwards, a parent in each
pass. At the top the whole expression is translated, just as `dx.accelerate` would do it.
"""

from functools import cached_property
from typing import Any

from dask.dataframe.dask_expr._expr import Expr
from dask.task_spec import Alias

from dxjoin.dataframe import internals
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.nodes import Opaque, Planned
from dxjoin.dataframe.takeover import take_over, without_requests


class Requested(Expr):
    """The merge below it is to run here."""

    _parameters = ["frame", "request"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    @property
    def _only_here(self) -> bool:
        return bool(self.request.value.only_here)

    def _divisions(self) -> Any:
        if self._only_here:
            return (None,) * (self.frame.left.npartitions + 1)
        return self.frame.divisions

    def simplify_once(self, dependents: Any, simplified: Any) -> DaskExpr:
        return _Climber(_hidden(self), _hidden(_root(self, dependents)))

    def _lower(self) -> DaskExpr:
        """Dask lowers with no optimising when it is asked for the graph itself."""
        return self._run if self._only_here else self.frame

    @cached_property
    def _run(self) -> DaskExpr:
        return take_over(self, everything=False)


class _Climber(Expr):
    """Looks like the step that it has replaced, until it replaces the root."""

    _parameters = ["step", "root"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.step.value._meta

    def _divisions(self) -> Any:
        return self.step.value.divisions

    def _is_astray(self, dependents: Any) -> bool:
        """Whether it is in a new computation, which Dask has started in the middle of a pass."""
        return internals.kind(_root(self, dependents)) == "dask.FinalizeCompute"

    def _simplify_up(self, parent: DaskExpr, dependents: Any) -> DaskExpr | None:
        if self._is_astray(dependents):
            return None
        others = {x._name: x.step.value for x in parent.walk() if isinstance(x, _Climber)}
        step = internals.replaced(parent, others)
        return _Climber(_hidden(step), self.root)

    def simplify_once(self, dependents: Any, simplified: Any) -> DaskExpr:
        if not dependents[self._name]:
            return _Whole(self.root)
        return self.step.value if self._is_astray(dependents) else self

    def _lower(self) -> DaskExpr:
        return without_requests(self.step.value)


class _Whole(Expr):
    """A whole expression that has requests in it.

    A computation runs it at once. A frame runs only if it is then fused, as for `persist`, since
    Dask also optimises a frame just to learn its divisions.
    """

    _parameters = ["root"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.root.value._meta

    def _divisions(self) -> Any:
        root = self.root.value
        if internals.kind(root) == "repartition.Repartition":
            root = type(root)(Planned(Opaque(root.frame), root.frame.divisions), *root.operands[1:])
        return root.divisions

    def simplify_once(self, dependents: Any, simplified: Any) -> DaskExpr:
        return self.root.value if dependents[self._name] else self

    def _tune_down(self) -> DaskExpr | None:
        if internals.has_meta(self.root.value):
            return None
        return take_over(self.root.value, everything=False).simplify()

    def _lower(self) -> DaskExpr | None:
        return self._tune_down()

    def fuse(self) -> DaskExpr:
        return take_over(self.root.value, everything=False).optimize(fuse=True)

    def _layer(self) -> dict[Any, Any]:
        run = self.fuse()
        keys = zip(self.__dask_keys__(), run.__dask_keys__(), strict=True)
        return {**run.__dask_graph__(), **{own: Alias(own, key) for own, key in keys}}


def _hidden(expr: DaskExpr) -> Opaque:
    return Opaque(expr, expr._name)


def _root(expr: DaskExpr, dependents: Any) -> DaskExpr:
    """Each step's first dependent is one that it had when the pass began."""
    seen = set()
    while expr._name not in seen and (above := dependents[expr._name]) and above[0]() is not None:
        seen.add(expr._name)
        expr = above[0]()
    return expr
