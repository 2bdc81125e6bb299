"""Aggregate below joins that multiply rows (Yan and Larson; Yannakakis).

Along a join tree, each subtree is aggregated by what the rest of the query reads from it. A row of
it then stands for `weight` rows of the plain join, and a sum from one input of a join is multiplied
by the weights of the others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa

from dxjoin import expr, types
from dxjoin.expr.tree import AggregateCall, Column, Expr, columns_of, substitute
from dxjoin.plan.logical import Aggregate, JoinGraph, KeyClass, Node, Project

_ADDITIVE = ("count", "sum")
_IDEMPOTENT = ("min", "max", "any")
_EXACT_WEIGHT = pa.decimal128(types.MAX_DIGITS, 0)
# Rows that join nothing are summed too, so a partial sum needs digits to spare.
_WIDEST_EARLY_DECIMAL = 24

Calls = dict[Column, AggregateCall]


@dataclass(frozen=True)
class _Part:
    """Some inputs, joined and aggregated. `partials` holds a column for each final aggregate.

    A single input may be left as it is: it then has no weight, and its aggregates are `pending`.
    """

    node: Node
    tables: frozenset[int]
    weight: Column | None
    partials: dict[Column, Column]
    pending: tuple[Column, ...] = ()


def aggregate_early(node: Aggregate) -> Node | None:
    """A plan with the same columns and rows, or None unless the child is an acyclic join graph."""
    found = over_inputs(node)
    return _Rewrite(*found).plan() if found and all(map(merges, found[2].values())) else None


def over_inputs(node: Aggregate) -> tuple[JoinGraph, dict[Column, Expr], Calls] | None:
    """The join graph below the aggregate's projections, and its keys and calls over that."""
    graph = node.child
    values: dict[Column, Expr] = {column: column for column in _read_by(node)}
    while isinstance(graph, Project):
        definitions = dict(graph.exprs)
        values = {column: substitute(value, definitions) for column, value in values.items()}
        graph = graph.child
    if not isinstance(graph, JoinGraph):
        return None
    keys = {key: values[key] for key in node.keys}
    calls = {
        column: replace(call, arg=call.arg and substitute(call.arg, values))
        for column, call in node.aggregates
    }
    return graph, keys, calls


def _read_by(node: Aggregate) -> tuple[Column, ...]:
    return columns_of(*node.keys, *(call.arg for _, call in node.aggregates))


def merges(call: AggregateCall) -> bool:
    additive = call.function in _ADDITIVE and types.is_number(call.type)
    return not call.distinct and (additive or call.function in _IDEMPOTENT)


class _Rewrite:
    """Decides where each key and aggregate is computed, and builds the plan from the leaves up.

    An early one is computed on its own table. A late one waits for the last join, and the columns
    that it reads are carried there as group keys.
    """

    def __init__(self, graph: JoinGraph, keys: dict[Column, Expr], calls: Calls) -> None:
        self.graph, self.keys, self.calls = graph, keys, calls
        self.table_of = {c: t for t, child in enumerate(graph.inputs) for c in child.columns}
        self.early_keys = {
            key: table
            for key, value in keys.items()
            if not isinstance(value, Column) and (table := self._home(value)) is not None
        }
        self.early_calls = {
            column: table
            for column, call in calls.items()
            if not too_wide(call) and (table := self._home(call.arg)) is not None
        }
        self.late_keys = {k: k if k in self.early_keys else value for k, value in keys.items()}
        self.late_args = columns_of(*(calls[c].arg for c in calls if c not in self.early_calls))
        self.carried = columns_of(*self.late_keys.values(), *self.late_args)
        self.table_of |= self.early_keys
        self.equal = {column: c.columns for c in graph.classes for column in c.columns}
        self.sums = [column for column, call in calls.items() if call.function in _ADDITIVE]
        exact = not all(types.is_float(column.type) for column in self.sums)
        self.weight_type = _EXACT_WEIGHT if exact else pa.float64()

    def plan(self) -> Node | None:
        root = self._root()
        parents = _join_tree(
            [self._tables(c.columns) for c in self.graph.classes], root, self.graph
        )
        grouped_by = columns_of(*self.carried, *self.graph.predicates)
        if parents is None or any(types.is_nested(column.type) for column in grouped_by):
            return None
        children: list[dict[int, _Part]] = [{} for _ in self.graph.inputs]
        for table, parent in reversed(parents.items()):
            own = self._input(table, children[table])
            parts = {table: own} | children[table]
            children[parent][table] = self._subtree(table, parts) if children[table] else own
        return self._finish({root: self._input(root, children[root])} | children[root])

    def _tables(self, columns: Iterable[Column]) -> frozenset[int]:
        return frozenset(self.table_of[column] for column in columns)

    def _home(self, value: Expr | None) -> int | None:
        """The one table on whose rows the value can be computed, whether or not they join."""
        tables = self._tables(columns_of(value))
        return min(tables) if value and len(tables) == 1 and not expr.can_fail(value) else None

    def _root(self) -> int:
        """The table that spares the most carrying. Arguments have more values than keys have."""
        spared = [0] * len(self.graph.inputs)
        for column in self.carried:
            for table in self._tables(self.equal.get(column, [column])):
                spared[table] += 2 if column in self.late_args else 1
        return spared.index(max(spared))

    def _kept(self, top: int, tables: frozenset[int]) -> tuple[Column, ...]:
        """What the rest of the query reads from these tables, which join it through `top`."""
        join_keys = [
            column
            for key_class in self.graph.classes
            if not self._tables(key_class.columns) <= tables
            for column in key_class.columns
            if self.table_of[column] == top
        ]
        pending = [p for p in self.graph.predicates if not self._tables(columns_of(p)) <= tables]
        needed = columns_of(*join_keys, *self.carried, *pending)
        return tuple(column for column in needed if self.table_of[column] in tables)

    def _weighted(self, tables: frozenset[int]) -> bool:
        """Whether a sum from elsewhere has to be multiplied by these tables' row count."""
        return any(self.early_calls.get(column) not in tables for column in self.sums)

    def _input(self, table: int, children: dict[int, _Part]) -> _Part:
        node, tables = self.graph.inputs[table], frozenset([table])
        keys = {
            key: self.keys[key] if key in self.early_keys else key
            for key in self._kept(table, tables)
        }
        calls = {c: self.calls[c] for c, home in self.early_calls.items() if home == table}
        multiplies = any(
            table not in self._tables(self.equal.get(column, [column]))
            for top, child in children.items()
            for column in self._kept(top, child.tables)
        )
        if multiplies or not children:
            weight = expr.aggregate("count", None) if self._weighted(tables) else None
            return _part(node, tables, keys, calls, weight)
        # Each row has one partner at most, and the join is aggregated next: once is enough.
        if table in self.early_keys.values():
            arguments = columns_of(*(call.arg for call in calls.values()))
            node = Project(node, tuple((keys | {c: c for c in arguments}).items()))
        return _Part(node, tables, None, {}, tuple(calls))

    def _subtree(self, top: int, parts: dict[int, _Part]) -> _Part:
        tables = frozenset().union(*(part.tables for part in parts.values()))
        keys: dict[Column, Expr] = {key: key for key in self._kept(top, tables)}
        weighted = self._weighted(tables)
        weight = expr.aggregate("sum", self._weight(parts.values())) if weighted else None
        calls = self._merged(list(parts.values()))
        reads = columns_of(*keys, *(call.arg for call in [*calls.values(), weight] if call))
        return _part(self._join(parts, reads), tables, keys, calls, weight)

    def _finish(self, parts: dict[int, _Part]) -> Node:
        calls = self._merged(list(parts.values()))
        for column, call in self.calls.items():
            if column not in self.early_calls:
                calls[column] = self._late(call, parts.values())
        reads = columns_of(*self.late_keys.values(), *(call.arg for call in calls.values()))
        grouped, totals = grouped_plan(self._join(parts, reads), self.late_keys, calls.values())
        results: list[tuple[Column, Expr]] = [(key, key) for key in self.keys]
        for column, call in self.calls.items():
            total: Expr = totals[calls[column]]
            if call.function == "count":
                total = expr.call("coalesce", total, expr.cast(expr.literal(0), total.type))
            results.append((column, expr.cast(total, call.type)))
        return Project(grouped, tuple(results))

    def _join(self, parts: dict[int, _Part], columns: tuple[Column, ...]) -> JoinGraph:
        tops = sorted(parts)
        classes = [
            KeyClass(tuple(c for c in key.columns if self.table_of[c] in parts), key.nulls_equal)
            for key in self.graph.classes
        ]
        tables = frozenset().union(*(part.tables for part in parts.values()))
        predicates = [
            predicate
            for predicate in self.graph.predicates
            if (read := self._tables(columns_of(predicate))) <= tables
            and not any(read <= part.tables for part in parts.values())
        ]
        return JoinGraph(
            tuple(parts[top].node for top in tops),
            tuple(self.graph.names[top] for top in tops),
            tuple(key for key in classes if len(key.columns) > 1),
            tuple(predicates),
            columns,
        )

    def _merged(self, parts: Sequence[_Part]) -> Calls:
        """How each early aggregate is merged over the join of the parts."""
        merged = {}
        for part in parts:
            others = [other for other in parts if other is not part]
            for column in part.pending:
                merged[column] = self._late(self.calls[column], others)
            for column, partial in part.partials.items():
                if column not in self.sums:
                    merged[column] = replace(self.calls[column], arg=partial)
                elif any(other.weight for other in others):
                    merged[column] = weighted_sum(partial, self._weight(others))
                else:
                    merged[column] = expr.aggregate("sum", _widened(partial))
        return merged

    def _late(self, call: AggregateCall, parts: Iterable[_Part]) -> AggregateCall:
        """The aggregate over joined rows, each of which stands for its parts' weights."""
        if call.function not in _ADDITIVE:
            return call
        weight = self._weight(parts)
        if call.arg is None:
            return expr.aggregate("sum", weight)
        if call.function == "sum":
            return weighted_sum(call.arg, weight)
        zero = expr.cast(expr.literal(0), weight.type)
        return expr.aggregate(
            "sum", expr.call("case", expr.call("is_null", call.arg), zero, weight)
        )

    def _weight(self, parts: Iterable[_Part]) -> Expr:
        weights = (expr.cast(part.weight, self.weight_type) for part in parts if part.weight)
        return reduce(lambda a, b: expr.call("mul", a, b), weights)


def _join_tree(classes: list[frozenset[int]], root: int, graph: JoinGraph) -> dict[int, int] | None:
    """Each table's parent, parents first; None if the graph has a cycle.

    A spanning tree that shares the most key classes along its edges is a join tree if there is one
    (Maier), so this finds what GYO reduction does, and as shallow a tree as it can from `root`.
    """
    best = {table: (0, root) for table in range(len(graph.inputs)) if table != root}
    parents: dict[int, int] = {}
    newest, total = root, 0
    while best:
        own = [tables for tables in classes if newest in tables]
        for table, (most, _) in best.items():
            if (shared := sum(table in tables for tables in own)) > most:
                best[table] = shared, newest
        newest = max(best, key=lambda table: best[table][0])
        shared, parents[newest] = best.pop(newest)
        total += shared
    return parents if total == sum(len(tables) - 1 for tables in classes) else None


def too_wide(call: AggregateCall) -> bool:
    if call.function != "sum" or call.arg is None or not types.is_decimal(call.arg.type):
        return False
    return bool(types.plain(call.arg.type).precision > _WIDEST_EARLY_DECIMAL)


def _widened(value: Expr) -> Expr:
    """The number in a type whose sums and products keep their digits."""
    if types.is_decimal(value.type):
        return value
    return expr.cast(value, pa.float64() if types.is_float(value.type) else _EXACT_WEIGHT)


def weighted_sum(value: Expr, weight: Expr) -> AggregateCall:
    if types.is_float(value.type):
        weight = expr.cast(weight, pa.float64())
    return expr.aggregate("sum", expr.call("mul", _widened(value), weight))


def _part(
    child: Node,
    tables: frozenset[int],
    keys: dict[Column, Expr],
    calls: Calls,
    weight: AggregateCall | None,
) -> _Part:
    # With no key at all, an empty input would give a row, and that row would join.
    keys = keys or {Column.new("any_row", pa.bool_()): expr.literal(True)}
    node, outputs = grouped_plan(child, keys, [*calls.values(), *filter(None, [weight])])
    partials = {column: outputs[call] for column, call in calls.items()}
    return _Part(node, tables, outputs[weight] if weight else None, partials)


def grouped_plan(
    child: Node, keys: dict[Column, Expr], calls: Iterable[AggregateCall]
) -> tuple[Aggregate, dict[AggregateCall, Column]]:
    """An Aggregate of expressions, over a Project if any of them is more than a column."""
    outputs = {call: Column.new(call.function, call.type) for call in calls}
    args = {
        call.arg: call.arg if isinstance(call.arg, Column) else Column.new("value", call.arg.type)
        for call in outputs
        if call.arg
    }
    exprs = keys | {column: arg for arg, column in args.items()}
    if any(column != value for column, value in exprs.items()):
        child = Project(child, tuple(exprs.items()))
    aggregates = tuple(
        (column, replace(call, arg=call.arg and args[call.arg])) for call, column in outputs.items()
    )
    return Aggregate(child, tuple(keys), aggregates), outputs
