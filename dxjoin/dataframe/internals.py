"""What dxjoin knows of Dask's expressions, which are private to Dask.

Classes are known by name and never imported, so an unknown Dask cannot break an import.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

DaskExpr: TypeAlias = Any

_PACKAGE = "dask.dataframe.dask_expr."
SORTS = ("shuffle.SortValues", "shuffle.SetIndex")
REQUESTED = "dxjoin.Requested"
MERGES = ("merge.Merge", "merge_asof.MergeAsof")


def kind(expr: DaskExpr) -> str:
    """The class, with its module, since `groupby.Sum` and `reductions.Sum` share a name."""
    return _kind(expr.__class__)


def is_a(expr: DaskExpr, *kinds: str) -> bool:
    return not _lineage(expr.__class__).isdisjoint(kinds)


@cache
def _lineage(cls: type) -> frozenset[str]:
    return frozenset(map(_kind, cls.__mro__))


@cache
def _kind(cls: type) -> str:
    module = cls.__module__
    home = module.removeprefix(_PACKAGE) if module.startswith(_PACKAGE) else module.split(".")[0]
    return f"{home.lstrip('_')}.{cls.__name__}"


def is_expr(operand: Any) -> bool:
    return is_a(operand, "dask.Expr")


def has_meta(expr: DaskExpr) -> bool:
    """Whether it is a frame, series or scalar, and not one of the nodes that compute those."""
    return is_a(expr, "expr.Expr") and not is_a(expr, "dask.FinalizeCompute")


def is_scalar(expr: DaskExpr) -> bool:
    return has_meta(expr) and (kind(expr) == "expr._DelayedExpr" or expr.ndim == 0)


def row_inputs(expr: DaskExpr) -> list[DaskExpr]:
    """The operands that have rows, each once."""
    return list({x._name: x for x in expr.dependencies() if not is_scalar(x)}.values())


def bottom_up(root: DaskExpr) -> list[DaskExpr]:
    """Every node once, after its operands."""
    done: dict[str, DaskExpr] = {}
    pending = [root]
    while pending:
        if waiting := [x for x in pending[-1].dependencies() if x._name not in done]:
            pending += reversed(waiting)
        else:
            node = pending.pop()
            done.setdefault(node._name, node)
    return list(done.values())


def replaced(root: DaskExpr, replacements: Mapping[str, DaskExpr]) -> DaskExpr:
    """The tree with other nodes in place of those that have these names."""
    new: dict[str, DaskExpr] = {}
    for node in bottom_up(root):
        new[node._name] = replacements.get(node._name)
        if new[node._name] is None:
            new[node._name] = over(node, new)
    return new[root._name]


def over(node: DaskExpr, new: Mapping[str, DaskExpr]) -> DaskExpr:
    """The node over the new versions of its operands."""
    if all(new[x._name]._name == x._name for x in node.dependencies()):
        return node
    operands = [new[x._name] if is_expr(x) else x for x in node.operands]
    if kind(node) == "shuffle.SetIndex" and None not in vars(node).get("divisions", [None]):
        # The program has seen these divisions, and other partitions would give other quantiles.
        operands[node._parameters.index("user_divisions")] = node.divisions
    return type(node)(*operands)


def split_count(expr: DaskExpr, inputs: Sequence[int]) -> int:
    """About how many partitions the node has. Asking Dask would compute each sort's quantiles."""
    most = max(inputs, default=0)
    if is_scalar(expr) or is_a(expr, "expr.Head", "expr.Tail", "reductions.NLargest"):
        return 1
    if is_a(expr, *SORTS):
        return expr.operand("npartitions") or most
    if is_a(expr, "reductions.ApplyConcatApply", "groupby.GroupbyAggregation"):
        return _reduced_count(expr, most)
    if kind(expr) == "repartition.Repartition" and isinstance(expr.new_partitions, int):
        return expr.new_partitions
    if kind(expr) == "concat.Concat":
        return sum(inputs)
    if kind(expr) == "merge_asof.MergeAsof":
        return next(iter(inputs))
    return most or expr.npartitions


def _reduced_count(expr: DaskExpr, most: int) -> int:
    if "split_out" not in expr._parameters or ("sort" in expr._parameters and expr.sort):
        return 1
    given = expr.operand("split_out")
    if given is None:
        keys = len(expr.by)
        return math.ceil(most / 15 if keys == 1 else most * (keys - 1) / 10)
    return most if given is True or callable(given) else given
