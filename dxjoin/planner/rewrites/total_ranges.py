"""Count and sum over a range join without making its pairs.

Each row of one side takes the totals of its partners from the join, and the aggregate adds those
up. A value of its own counts once for each partner.
"""

from dataclasses import replace

import pyarrow as pa

from dxjoin import expr, types
from dxjoin.expr.inequalities import search_for
from dxjoin.expr.tree import (
    AggregateCall,
    Column,
    Expr,
    columns_of,
    conjunction,
    ids_of,
    substitute,
)
from dxjoin.plan.building import reads_only, select
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Aggregate, Join, JoinGraph, Key, KeyClass, Node, Project
from dxjoin.planner.rewrites.aggregate_early import grouped_plan, weighted_sum

_WIDEST_DECIMAL = 28
"""The sum of a table's worth of these cannot overflow."""
_IDEMPOTENT = ("min", "max", "any")


def total_ranges(node: Aggregate) -> Node | None:
    """A plan with the same columns and rows, or None unless the child is a range join."""
    below = node.child
    read = columns_of(*node.keys, *(call.arg for _, call in node.aggregates))
    values: dict[Column, Expr] = {column: column for column in read}
    while isinstance(below, Project):
        definitions = dict(below.exprs)
        values = {column: substitute(value, definitions) for column, value in values.items()}
        below = below.child
    keys = {key: values[key] for key in node.keys}
    calls = {
        c: replace(call, arg=call.arg and substitute(call.arg, values))
        for c, call in node.aggregates
    }
    possible = [join for join in _as_two_sides(below) if _allows(join, keys, calls)]
    if not possible:
        return None
    # Totals over a span of one sorted column are the cheapest.
    join = min(possible, key=_needs_two_columns)
    return _totalled(join, keys, calls)


def _as_two_sides(node: Node) -> list[Join]:
    """The node as joins whose right side could be totalled."""
    if isinstance(node, JoinGraph):
        return [_with_last(node, table) for table in range(len(node.inputs))] * bool(
            node.predicates
        )
    if not isinstance(node, Join) or node.totals:
        return []
    keys = tuple(Key(key.right, key.left, key.nulls_equal) for key in node.keys)
    turned = Join(node.right, node.left, "left", node.condition, keys, node.method)
    joins = {"left": [node], "right": [turned], "inner": [node, replace(turned, how="inner")]}
    return joins.get(node.how, [])


def _with_last(graph: JoinGraph, table: int) -> Join:
    last = graph.inputs[table]
    own = set(last.columns)
    inputs = graph.inputs[:table] + graph.inputs[table + 1 :]
    names = graph.names[:table] + graph.names[table + 1 :]
    classes, keys = [], []
    for equal in graph.classes:
        others = tuple(column for column in equal.columns if column not in own)
        classes += [KeyClass(others, equal.nulls_equal)] * (len(others) > 1)
        keys += [Key(others[0], c, equal.nulls_equal) for c in equal.columns if c in own]
    between = [p for p in graph.predicates if own.intersection(columns_of(p))]
    rest = inputs[0]
    if len(inputs) > 1:
        needed = columns_of(*graph.columns, *between, *(key.left for key in keys))
        rest = JoinGraph(
            inputs,
            names,
            tuple(classes),
            tuple(p for p in graph.predicates if p not in between),
            tuple(column for column in needed if column not in own),
        )
    return Join(rest, last, "inner", conjunction(between), tuple(keys))


def _needs_two_columns(join: Join) -> bool:
    search = search_for(join.condition, ids_of(join.right.columns))
    return search is None or search.second is not None


def _allows(join: Join, keys: dict[Column, Expr], calls: dict[Column, AggregateCall]) -> bool:
    searches = [
        search_for(join.condition, ids_of(side.columns)) for side in (join.left, join.right)
    ]
    if any(search is None or search.rest is not None for search in searches):
        return False
    if isinstance(join.left, JoinGraph) and not _connected(join.left):
        return False
    left, right = set(join.left.columns), set(join.right.columns)

    def splits(call: AggregateCall) -> bool:
        if call.distinct or call.function not in ("count", "sum", *_IDEMPOTENT):
            return False
        if call.arg is None:
            return True
        kind = types.plain(call.arg.type)
        if call.function == "sum" and not types.is_number(kind):
            return False
        if call.function == "sum" and types.is_decimal(kind) and kind.precision > _WIDEST_DECIMAL:
            return False
        if reads_only(call.arg, left):
            return True
        # It will be computed for rows that have no partner, and not for the padding of a left join.
        early = isinstance(call.arg, Column) or (
            join.how == "inner" and not expr.can_fail(call.arg)
        )
        return early and reads_only(call.arg, right) and call.function not in _IDEMPOTENT

    return all(reads_only(key, left) for key in keys.values()) and all(map(splits, calls.values()))


def _connected(graph: JoinGraph) -> bool:
    """Whether it can be joined on its own, without a cross product."""
    owners = {column: n for n, node in enumerate(graph.inputs) for column in node.columns}
    links = [equal.columns for equal in graph.classes] + list(map(columns_of, graph.predicates))
    reached = {0}
    for _ in graph.inputs:
        for tables in ({owners[column] for column in link} for link in links):
            reached |= tables if reached & tables else set()
    return len(reached) == len(graph.inputs)


def _totalled(join: Join, keys: dict[Column, Expr], calls: dict[Column, AggregateCall]) -> Node:
    left, partners = set(join.left.columns), Column.new("partners", pa.int64())
    totals = {partners: expr.aggregate("count", None)}
    # A left join's row without partners is still one row.
    weight: Expr = (
        partners if join.how == "inner" else expr.call("coalesce", partners, expr.literal(1))
    )
    early: dict[Column, Expr] = {}
    merged: dict[Column, AggregateCall] = {}
    for column, call in calls.items():
        if call.arg is not None and not reads_only(call.arg, left):
            early[value := column_for(call.arg)] = call.arg
            totals[total := Column.new(call.function, call.type)] = replace(call, arg=value)
            merged[column] = expr.aggregate("sum", total)
        elif call.function in _IDEMPOTENT:
            merged[column] = call
        elif call.arg is None:
            merged[column] = expr.aggregate("sum", weight)
        elif call.function == "count":
            absent = expr.call("is_null", call.arg)
            merged[column] = expr.aggregate(
                "sum", expr.call("case", absent, expr.literal(0), weight)
            )
        else:
            merged[column] = weighted_sum(call.arg, weight)
    join = replace(join, right=extended(join.right, early.items()), totals=tuple(totals.items()))
    read = columns_of(*keys.values(), *(call.arg for call in merged.values()))
    aggregate, sums = grouped_plan(select(join, read), keys, merged.values())
    results: list[tuple[Column, Expr]] = [(key, key) for key in keys]
    for column, call in calls.items():
        result: Expr = sums[merged[column]]
        if call.function == "count":
            result = expr.call("coalesce", result, expr.cast(expr.literal(0), result.type))
        results.append((column, expr.cast(result, call.type)))
    return Project(aggregate, tuple(results))
