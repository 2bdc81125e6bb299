"""GROUP BY's keys, and ROLLUP, CUBE and GROUPING SETS as a union of plain aggregates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product

from sqlglot import exp

from dxjoin.errors import QueryError
from dxjoin.expr import call, cast, literal, show
from dxjoin.expr.aggregates import decomposed
from dxjoin.expr.parse import Syntax, allow, bare
from dxjoin.expr.tree import AggregateCall, Column, Expr, substitute
from dxjoin.plan.derive import shared
from dxjoin.plan.logical import Aggregate, Node, Project, Union
from dxjoin.plan.traverse import fresh

KeySet = tuple[Expr, ...]

_MOST_SETS = 256
_MERGED_BY = {"count": "sum", "sum": "sum", "min": "min", "max": "max", "any": "any"}


def key_sets(items: Sequence[Syntax], bind: Callable[[Syntax], Expr]) -> list[KeySet]:
    """Each set of keys to group by. A plain GROUP BY has one."""
    choices = [_choices(item, bind) for item in items]
    _check_count(math.prod(map(len, choices)))
    return [tuple(chain(*chosen)) for chosen in product(*choices)]


def _choices(item: Syntax, bind: Callable[[Syntax], Expr]) -> list[KeySet]:
    if isinstance(item := bare(item), exp.Tuple):
        return key_sets(item.expressions, bind)
    if not isinstance(item, exp.Rollup | exp.Cube | exp.GroupingSets):
        return [(bind(item),)]
    allow(item, "expressions")
    members = [_choices(member, bind) for member in item.expressions]
    if isinstance(item, exp.GroupingSets):
        return list(chain(*members))
    if any(len(member) > 1 for member in members):
        raise QueryError("ROLLUP and CUBE take keys, or keys in parentheses.")
    units = [member[0] for member in members]
    if isinstance(item, exp.Rollup):
        return [tuple(chain(*units[:count])) for count in range(len(units), -1, -1)]
    _check_count(2 ** len(units))
    return [tuple(chain(*chosen)) for chosen in product(*((unit, ()) for unit in units))]


def _check_count(sets: int) -> None:
    if sets > _MOST_SETS:
        raise QueryError(f"GROUP BY has {sets:,} grouping sets, and the limit is {_MOST_SETS}.")


def expanded(
    finest: Aggregate,
    sets: Sequence[frozenset[Column]],
    groupings: Mapping[Column, Sequence[Column]],
) -> Node:
    """The aggregate by each of these sets of its keys, with the columns of `grouping(...)` too.

    Where the aggregates merge, each set is made from the smallest one that has its keys.
    """
    primitives: dict[AggregateCall, Column] = {}

    def primitive(one: AggregateCall) -> Expr:
        return primitives.setdefault(one, Column.new(show(one), one.type))

    values = {column: decomposed(one, primitive) for column, one in finest.aggregates}
    if all(one.function in _MERGED_BY and not one.distinct for one in primitives):
        calls = tuple((column, one) for one, column in primitives.items())
        plans = _merged(replace(finest, aggregates=calls), sets)
        counts = {c: call("coalesce", c, literal(0)) for c, one in calls if one.function == "count"}
        values = {column: substitute(value, counts) for column, value in values.items()}
    else:
        rows = shared(finest.child)
        plans = {keys: _by(keys, replace(finest, child=rows)) for keys in sets}
        values = {column: column for column in values}

    def branch(keys: frozenset[Column]) -> Node:
        exprs = {
            key: key if key in keys else literal(None, key.type) for key in finest.keys
        } | values
        for column, asked in groupings.items():
            bits = sum(2**n for n, key in enumerate(reversed(asked)) if key not in keys)
            exprs[column] = literal(bits, column.type)
        results = tuple((Column.new(c.name, c.type), cast(e, c.type)) for c, e in exprs.items())
        return fresh(Project(plans[keys], results))[0]

    return Union(tuple(map(branch, sets)), (*finest.columns, *groupings))


def _by(keys: frozenset[Column], aggregate: Aggregate) -> Aggregate:
    own = replace(aggregate, keys=tuple(key for key in aggregate.keys if key in keys))
    if own.columns:
        return own
    rows = Column.new("count(*)", literal(2**40).type)
    return replace(own, aggregates=((rows, AggregateCall("count", None, rows.type)),))


def _merged(finest: Aggregate, sets: Sequence[frozenset[Column]]) -> dict[frozenset[Column], Node]:
    """For each set, a plan with its keys and `finest`'s aggregates, under the same ids."""
    everything = frozenset(finest.keys)
    parents: dict[frozenset[Column], frozenset[Column]] = {}
    for keys in sorted(dict.fromkeys(sets), key=len, reverse=True):
        if keys != everything:
            parents[keys] = min((own for own in (everything, *parents) if keys < own), key=len)
    plans: dict[frozenset[Column], Node] = {everything: shared(_by(everything, finest))}
    for keys, parent in parents.items():
        rows, new = fresh(plans[parent])
        own = tuple(key for key in finest.keys if key in keys)
        calls = tuple(
            (column, AggregateCall(_MERGED_BY[one.function], new[column], one.type))
            for column, one in finest.aggregates
        )
        grouped = _by(
            frozenset(new[key] for key in own),
            Aggregate(rows, tuple(new[key] for key in own), calls),
        )
        plan = Project(grouped, (*((key, new[key]) for key in own), *((c, c) for c, _ in calls)))
        plans[keys] = shared(plan) if keys in parents.values() else plan
    return plans
