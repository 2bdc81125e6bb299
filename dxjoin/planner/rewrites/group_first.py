"""Group twice, where the first grouping is far cheaper for each row and leaves few of them.

A table that only gives wide keys, such as a customer's name and address, is joined after the rows
are grouped by its join key. And `sum(CASE WHEN day = 1 THEN x END)`, with many like it, is computed
from one sum of `x` for each day.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dxjoin import expr, types
from dxjoin.cost.profile import Profile
from dxjoin.expr.tree import AggregateCall, Call, Column, Expr, Literal, columns_of
from dxjoin.plan.logical import Aggregate, JoinGraph, KeyClass, Node, Project
from dxjoin.planner.rewrites.aggregate_early import (
    Calls,
    grouped_plan,
    merges,
    over_inputs,
    too_wide,
)

_REDUCTION = 4
"""The first grouping must leave at most one row in so many."""
_LEAST_ROWS = 2**18
"""Fewer do not repay one more stage."""
_WIDE_BYTES = 2**21
"""A table's keys that weigh less than this in all are cheap to carry."""
_LEAST_CASES = 3


@dataclass(frozen=True)
class GraphAggregate:
    """An aggregate, restated over the join graph that is below its projections."""

    graph: JoinGraph
    keys: dict[Column, Expr]
    calls: Calls


def group_first(node: Aggregate, rows: float, inputs: Sequence[Profile]) -> Node | None:
    """A plan with the same columns and rows, if it pays. `rows` and `inputs` are the join's."""
    if rows < _LEAST_ROWS or not (found := over_inputs(node)) or not node.keys:
        return None
    whole = GraphAggregate(*found)
    if not all(merges(call) and not too_wide(call) for call in whole.calls.values()):
        return None
    cases = [column for column, call in whole.calls.items() if _branches(call)]
    for pivoted in (cases, []) if len(cases) >= _LEAST_CASES else ([],):
        for late in (_wide_tables(whole, pivoted, inputs), []):
            keys = _first_keys(whole, pivoted, late)
            if (pivoted or late) and keys and _groups(whole, keys, inputs) * _REDUCTION <= rows:
                return _in_two_steps(whole, pivoted, late)
    return None


def _branches(call: AggregateCall) -> tuple[Sequence[Expr], Sequence[Expr]] | None:
    """The tests and values of a summed CASE, if its values may be computed for every row."""
    if call.function != "sum" or not (isinstance(call.arg, Call) and call.arg.function == "case"):
        return None
    args = call.arg.args
    values = (*args[1::2], args[-1])
    return None if any(map(expr.can_fail, values)) else (args[:-1:2], values)


def _tests_and_values(
    whole: GraphAggregate, pivoted: Sequence[Column]
) -> tuple[list[Expr], list[Expr]]:
    """What is computed after the first grouping, and what before it."""
    after, before = list(whole.keys.values()), list[Expr]()
    for column, call in whole.calls.items():
        tests, values = (column in pivoted and _branches(call)) or ((), filter(None, [call.arg]))
        after += tests
        before += values
    return after, before


def _wide_tables(
    whole: GraphAggregate, pivoted: Sequence[Column], inputs: Sequence[Profile]
) -> list[int]:
    """The inputs to join late: each gives wide keys, hangs on one other, and drops few rows."""
    graph, (after, before) = whole.graph, _tests_and_values(whole, pivoted)
    if any(map(expr.can_fail, before)):  # It would see rows that those tables drop.
        return []
    needed, keys = set(columns_of(*before, *graph.predicates)), columns_of(*after)
    late = []
    for number, (table, profile) in enumerate(zip(graph.inputs, inputs, strict=True)):
        own = set(table.columns)
        links = [equal for equal in graph.classes if own.intersection(equal.columns)]
        text = [key for key in keys if key in own and types.is_text(key.type)]
        if (
            len(links) == 1
            and own.isdisjoint(needed)
            and 2 * profile.rows >= profile.unfiltered
            and profile.rows * profile.width(text) >= _WIDE_BYTES
            and profile.work < max(other.work for other in inputs)
        ):
            late.append(number)
    early = _columns(graph, late)
    return late if all(early.intersection(equal.columns) for equal in graph.classes) else []


def _columns(graph: JoinGraph, late: Sequence[int]) -> set[Column]:
    """Those of the other inputs."""
    return {c for n, table in enumerate(graph.inputs) if n not in late for c in table.columns}


def _links(graph: JoinGraph, early: set[Column]) -> list[KeyClass]:
    """The classes that reach a late input, each with one column of the others first."""
    return [
        replace(equal, columns=(next(c for c in equal.columns if c in early), *theirs))
        for equal in graph.classes
        if (theirs := [c for c in equal.columns if c not in early])
    ]


def _first_keys(
    whole: GraphAggregate, pivoted: Sequence[Column], late: Sequence[int]
) -> list[Column]:
    early = _columns(whole.graph, late)
    links = (equal.columns[0] for equal in _links(whole.graph, early))
    return [c for c in columns_of(*links, *_tests_and_values(whole, pivoted)[0]) if c in early]


def _groups(whole: GraphAggregate, keys: Sequence[Column], inputs: Sequence[Profile]) -> float:
    """At most this many. A join key has no more values than any column that it equals."""
    owners = {column: profile for profile in inputs for column in profile.facts}
    equals = {column: equal.columns for equal in whole.graph.classes for column in equal.columns}
    if any(types.is_nested(key.type) for key in keys):
        return math.inf
    joined = (min(owners[c].distinct((c,)) for c in equals[key]) for key in keys if key in equals)
    others = ([key for key in keys if key not in equals and owners[key] is own] for own in inputs)
    rest = (own.distinct(tuple(some)) for own, some in zip(inputs, others, strict=True) if some)
    return math.prod(joined) * math.prod(rest)


def _in_two_steps(whole: GraphAggregate, pivoted: Sequence[Column], late: Sequence[int]) -> Node:
    graph, keys = whole.graph, _first_keys(whole, pivoted, late)
    after, before = _tests_and_values(whole, pivoted)
    parts = {
        column: [_sum_of(value) for value in branches[1]]
        if column in pivoted and (branches := _branches(call))
        else [call]
        for column, call in whole.calls.items()
    }
    early, tables = _columns(graph, late), [n for n in range(len(graph.inputs)) if n not in late]
    classes = (replace(e, columns=tuple(c for c in e.columns if c in early)) for e in graph.classes)
    rows: Node = JoinGraph(
        tuple(graph.inputs[n] for n in tables),
        tuple(graph.names[n] for n in tables),
        tuple(equal for equal in classes if len(equal.columns) > 1),
        graph.predicates,
        columns_of(*keys, *before),
    )
    first, partials = grouped_plan(
        rows if len(tables) > 1 else graph.inputs[tables[0]],
        {key: key for key in keys},
        dict.fromkeys(part for own in parts.values() for part in own if part),
    )
    if late:
        rows = JoinGraph(
            (first, *(graph.inputs[n] for n in late)),
            (graph.names[tables[0]], *(graph.names[n] for n in late)),
            tuple(_links(graph, early)),
            (),
            columns_of(*after, *partials.values()),
        )
    calls = {c: _merged(call, c in pivoted, parts[c], partials) for c, call in whole.calls.items()}
    final, totals = grouped_plan(rows if late else first, whole.keys, calls.values())
    results = ((column, totals[call]) for column, call in calls.items())
    return Project(final, (*((key, key) for key in whole.keys), *results))


def _sum_of(value: Expr) -> AggregateCall | None:
    """None for a null or a zero, which is its own sum."""
    return None if isinstance(value, Literal) and not value.value else expr.aggregate("sum", value)


def _merged(
    call: AggregateCall,
    pivoted: bool,
    parts: Sequence[AggregateCall | None],
    partials: Mapping[AggregateCall, Column],
) -> AggregateCall:
    if not (pivoted and (branches := _branches(call))):
        function = "sum" if call.function == "count" else call.function
        return AggregateCall(function, partials[call], call.type)
    tests, values = branches
    sums = [
        expr.cast(partials[p] if p else v, call.type) for p, v in zip(parts, values, strict=True)
    ]
    pairs = (arg for pair in zip(tests, sums, strict=False) for arg in pair)
    return AggregateCall("sum", expr.call("case", *pairs, sums[-1]), call.type)
