"""Reduce aggregates to the few primitives that the engine computes, over plain columns."""

from dataclasses import replace
from functools import reduce

from dxjoin.expr import aggregate, call, cast, literal, show
from dxjoin.expr.aggregates import SPREADS, decomposed
from dxjoin.expr.functions.base import DOUBLE
from dxjoin.expr.tree import AggregateCall, Column, Expr
from dxjoin.plan.derive import column_for, extended, shared
from dxjoin.plan.logical import Aggregate, Join, Key, Node, Project
from dxjoin.plan.traverse import fresh, transform
from dxjoin.planner.rewrites.order_statistics import (
    ORDER_STATISTICS,
    OrderStatistics,
    needs_no_counts,
)

Calls = dict[AggregateCall, Column]


def split_aggregates(node: Node) -> Node:
    return transform(node, lambda node: _split(node) if isinstance(node, Aggregate) else node)


def _split(node: Aggregate) -> Node:
    arguments: dict[Expr, Column] = {}
    primitives: Calls = {}

    def primitive(wanted: AggregateCall, column: Column | None = None) -> Column:
        if wanted.arg is not None:
            wanted = replace(wanted, arg=arguments.setdefault(wanted.arg, column_for(wanted.arg)))
        return primitives.setdefault(wanted, column or Column.new(show(wanted), wanted.type))

    def value(column: Column, whole: AggregateCall) -> Expr:
        kept = whole.function not in ("avg", *SPREADS)
        return decomposed(whole, lambda part: primitive(part, column if kept else None))

    results = [(column, value(column, whole)) for column, whole in node.aggregates]
    child = extended(node.child, ((column, arg) for arg, column in arguments.items()))
    plan = _aggregated(child, node.keys, primitives)
    if plan.columns == node.columns:
        return plan
    return Project(plan, (*((key, key) for key in node.keys), *results))


def _aggregated(child: Node, keys: tuple[Column, ...], calls: Calls) -> Node:
    """Each argument of DISTINCT or of a quantile needs a pass. They are joined on the keys."""
    passes: dict[Expr | None, Calls] = {}
    for one, column in calls.items():
        passes.setdefault(_by_value(one), {})[one] = column
    # Plain aggregates ride along with another pass, unless their parts cannot be merged there.
    merges = all(one.function not in ("m2", "list") for one in passes.get(None, ()))
    hosts = [own for arg, own in passes.items() if arg and (merges or not _counted(own))]
    if hosts:
        min(hosts, key=_counted).update(passes.pop(None, {}))
    if len(passes) <= 1:
        return _pass(child, keys, calls)
    child = shared(child)
    first, *others = passes.values()

    def join(left: Node, own: Calls) -> Node:
        copy, new = fresh(child)
        moved = {
            replace(one, arg=new[one.arg] if isinstance(one.arg, Column) else None): column
            for one, column in own.items()
        }
        right = _pass(copy, tuple(new[key] for key in keys), moved)
        return Join(left, right, "inner", keys=tuple(Key(key, new[key], True) for key in keys))

    return reduce(join, others, _pass(child, keys, first))


def _by_value(one: AggregateCall) -> Expr | None:
    """The argument, if the call needs a row for each of its distinct values."""
    return one.arg if one.distinct or one.function in ORDER_STATISTICS else None


def _counted(calls: Calls) -> bool:
    """Whether their pass starts by grouping on their argument too."""
    return not all(map(needs_no_counts, filter(_by_value, calls)))


def _pass(child: Node, keys: tuple[Column, ...], calls: Calls) -> Node:
    """Group by the keys and that argument first, which spreads a hot key over all tasks."""
    argument = next(filter(None, map(_by_value, calls)), None)
    if not isinstance(argument, Column):
        return Aggregate(child, keys, tuple((column, one) for one, column in calls.items()))
    statistics = OrderStatistics(keys, argument, _counted(calls))
    partials: dict[Column, AggregateCall] = {}
    finals: Calls = {}

    def final(one: AggregateCall) -> Column:
        return finals.setdefault(one, Column.new(show(one), one.type))

    results: list[tuple[Column, Expr]] = [(key, key) for key in keys]
    for one, column in calls.items():
        if one.function in ORDER_STATISTICS:
            partials[statistics.count] = aggregate("count", argument)
            result = statistics.result(one, final)
        elif not statistics.counted:
            result = final(one)
        elif one.distinct:
            real = cast(argument, DOUBLE) if one.function == "m2" else argument
            result = final(replace(one, arg=real, distinct=False))
        else:
            partial = Column.new(column.name, one.type)
            partials[partial] = one
            merge = "sum" if one.function == "count" else one.function
            result = final(AggregateCall(merge, partial, one.type))
            if one.function == "count" and not keys:
                result = call("coalesce", result, literal(0))
        results.append((column, result))
    if statistics.counted:
        child = Aggregate(child, tuple(dict.fromkeys((*keys, argument))), tuple(partials.items()))
    plan = statistics.ranked(child)
    arguments = {one.arg: column_for(one.arg) for one in finals if one.arg}
    plan = extended(plan, ((column, arg) for arg, column in arguments.items()))
    merged = ((c, replace(one, arg=one.arg and arguments[one.arg])) for one, c in finals.items())
    return Project(Aggregate(plan, keys, tuple(merged)), tuple(results))
