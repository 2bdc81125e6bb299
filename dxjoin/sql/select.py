"""One SELECT: its clauses, bound in the order in which they apply."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, starmap

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import literal, show
from dxjoin.expr.parse import Syntax, allow, bare, refuse, written
from dxjoin.expr.tree import Column, Expr, Literal, columns_of
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Limit, Node, Sort, SortKey
from dxjoin.plan.windowing import Over, first_rows
from dxjoin.sql.binder import Binder
from dxjoin.sql.expressions import select_items
from dxjoin.sql.from_clause import FromClause, constant_rows
from dxjoin.sql.grouping import Grouping
from dxjoin.sql.grouping_sets import KeySet, expanded, key_sets
from dxjoin.sql.late_calls import LateCalls
from dxjoin.sql.naming import unique_names
from dxjoin.sql.relation import NO_TABLE, Item, Relation
from dxjoin.sql.subqueries import Subqueries
from dxjoin.sql.window_binder import direction

ENDING = ("order", "limit", "offset")
"""The clauses that any query may end with."""

_CLAUSES = (
    "with_",
    "distinct",
    "expressions",
    "from_",
    "joins",
    "where",
    "group",
    "having",
    "windows",
    "qualify",
)

Order = list[tuple[Expr, Syntax]]
"""The values to sort by, each with the syntax that gives its direction."""


def bind_select(node: Syntax, tables: FromClause) -> Relation:
    allow(node, *_CLAUSES, *ENDING)
    source = _source(node, tables)
    grouping, subqueries = Grouping(), Subqueries(tables.query)
    late = LateCalls(node.args.get("windows") or (), subqueries.resolve)
    aliases: dict[str, Expr] = {}
    binder = Binder(
        (source, *tables.outer), aliases, grouping, subquery=subqueries.bind, extension=late.bind
    )

    items: list[Item] = []
    for item in node.expressions:
        items += select_items(item, binder)
        if isinstance(item, exp.Alias):
            aliases[item.alias.lower()] = items[-1][1]
    if not items:
        raise QueryError("The query selects no columns.")

    plan = source.plan
    if where := node.args.get("where"):
        predicate = replace(binder, grouping=None).predicate(where.this)
        if grouping.has_aggregate(predicate):
            raise QueryError(f"WHERE cannot use an aggregate, as in {show(predicate)}. Use HAVING.")
        late.refuse_in("WHERE", [predicate])
        plan = subqueries.filter(plan, predicate)

    group, having, qualify, distinct = map(
        node.args.get, ("group", "having", "qualify", "distinct")
    )
    sets = _key_sets(group, items, binder, late) if group else [()]
    for key in chain(*sets):
        grouping.add_key(key)
    grouped = bool((group and not group.args.get("all")) or having or grouping.keys)
    binder = replace(binder, grouped=grouped or bool(grouping.calls))
    kept = having and binder.predicate(having.this)
    order = _order(node, items, binder)
    # Each list of values is restated, in step, as the plan grows.
    values = [value for _, value in items] + [value for value, _ in order]
    on = distinct and distinct.args.get("on")
    listed = on.expressions if isinstance(on, exp.Tuple) else [on] if on else []
    values += [_named_value(key, items, binder, "DISTINCT ON") for key in listed]
    values += [binder.predicate(qualify.this)] if qualify else []

    if grouped or grouping.calls or late.groupings:
        inputs = set(plan.columns)
        plan = _aggregated(plan, grouping, sets, late)
        subqueries.hidden = inputs.difference(plan.columns)
        # A constant that is a key is null in the grouping sets that lack it.
        keys = grouping.keys if len(sets) > 1 else {}
        values = [keys.get(value) or grouping.lift(value, inputs) for value in values]
        if kept:
            late.refuse_in("HAVING", [kept], groupings=False)
            plan = subqueries.filter(plan, grouping.lift(kept, inputs))
    plan, values = late.windows(plan, values)
    if qualify:
        late.refuse_in("QUALIFY", values[-1:], groupings=False)
        plan = subqueries.filter(plan, values.pop())
    plan, values = late.unnests(plan, values)
    if listed:
        by = zip(values[len(items) :], order, strict=False)
        over = Over(tuple(values[-len(listed) :]), tuple(direction(v, how) for v, (_, how) in by))
        plan = first_rows(plan, over, 1)
    elif distinct:
        plan, values = _distinct(plan, values, len(items))
    items = [(name, value) for (name, _), value in zip(items, values, strict=False)]
    order = [(value, how) for (_, how), value in zip(order, values[len(items) :], strict=False)]
    return _ended(node, plan, items, order)


def bind_ending(node: Syntax, result: Relation) -> Relation:
    """The ORDER BY and LIMIT of a union, or of a query in parentheses."""
    items: list[Item] = [(field.name, field.column) for field in result.visible]
    return _ended(node, result.plan, items, _order(node, items, Binder((result,))))


def _source(node: Syntax, tables: FromClause) -> Relation:
    if clause := node.args.get("from_"):
        return tables.bind(clause.this, node.args.get("joins") or ())
    if node.args.get("joins"):
        raise QueryError("A JOIN needs a FROM before it.")
    return Relation(constant_rows([[literal(0)]]).plan, ())


def _by_position(node: Syntax, items: Sequence[Item], clause: str) -> Expr | None:
    if not node.is_int:
        return None
    if not 1 <= (position := node.to_py()) <= len(items):
        raise QueryError(f"{clause} {position} is not between 1 and {len(items)}, the columns.")
    return items[position - 1][1]


def _key_sets(
    group: Syntax, items: Sequence[Item], binder: Binder, late: LateCalls
) -> list[KeySet]:
    allow(group, "expressions", "all")
    grouping = binder.grouping
    assert grouping is not None
    if group.args.get("all") and not group.expressions:
        plain = [
            v for _, v in items if not (grouping.has_aggregate(v) or late.has_any(v, unnests=False))
        ]
        return [tuple(value for value in plain if not isinstance(value, Literal))]
    binder = replace(binder, grouping=None)
    return key_sets(
        group.expressions, lambda key: _by_position(key, items, "GROUP BY") or binder.bind(key)
    )


def _aggregated(plan: Node, grouping: Grouping, sets: Sequence[KeySet], late: LateCalls) -> Node:
    if any(isinstance(key, Column) and key not in plan.columns for key in grouping.keys):
        refuse("Grouping by a column of an enclosing query")
    arguments = [call.arg for call in grouping.calls if call.arg]
    late.refuse_in("GROUP BY", grouping.keys, unnests=False)
    late.refuse_in("An aggregate", arguments)
    read = [*grouping.keys, *arguments]
    plan, resolved = late.unnests(plan, read)
    finest = grouping.over(plan, dict(zip(read, resolved, strict=True)).__getitem__)
    for key in chain(*late.groupings.values()):
        if key not in grouping.keys:
            raise QueryError(f"grouping() takes keys of the GROUP BY, and {show(key)} is not one.")
    if len(sets) == 1 and finest.columns:
        return extended(finest, ((column, literal(0, column.type)) for column in late.groupings))
    column_of = grouping.keys.__getitem__
    groupings = {column: [*map(column_of, keys)] for column, keys in late.groupings.items()}
    return expanded(finest, [frozenset(map(column_of, keys)) for keys in sets], groupings)


def _distinct(plan: Node, values: Sequence[Expr], selected: int) -> tuple[Node, list[Expr]]:
    """Distinct rows of the first `selected` values. The rest, to sort by, must follow from them."""
    grouping, inputs = Grouping(), set(plan.columns)
    for value in values[:selected]:
        outer = isinstance(value, Column) and value not in inputs
        if not outer and (columns_of(value) or not grouping.keys):
            grouping.add_key(value)
    if not grouping.keys:
        grouping.add_key(literal(0))
    try:
        return grouping.over(plan), [grouping.lift(value, inputs) for value in values]
    except QueryError:
        raise QueryError("With DISTINCT, ORDER BY can use only what is selected.") from None


def _order(node: Syntax, items: Sequence[Item], binder: Binder) -> Order:
    if not (clause := node.args.get("order")):
        return []
    allow(clause, "expressions")
    order: Order = []
    for ordered in clause.expressions:
        allow(ordered, "this", "desc", "nulls_first")
        key = bare(ordered.this)
        if isinstance(key, exp.Var | exp.Star) and key.name.upper() in ("ALL", "*"):
            order += [(value, ordered) for _, value in items]
        else:
            order.append((_named_value(key, items, binder, "ORDER BY"), ordered))
    return order


def _named_value(key: Syntax, items: Sequence[Item], binder: Binder, clause: str) -> Expr:
    """A result column, by its name or position, or else an expression."""
    if isinstance(key := bare(key), exp.Column) and not key.table:
        alike = {name: v for name, v in reversed(items) if name.lower() == key.name.lower()}
        if len(alike) > 1 and key.name in alike:
            return alike[key.name]
        first = next((value for name, value in items if name in alike), None)
        if found := binder.aliases.get(key.name.lower(), first):
            return found
    if isinstance(key, exp.Literal) and not key.is_int:
        raise QueryError(f"{clause} {written(key)} is a constant. Put a name in double quotes.")
    return _by_position(key, items, clause) or binder.bind(key)


def _ended(node: Syntax, plan: Node, items: Sequence[Item], order: Order) -> Relation:
    keys: dict[Expr, SortKey] = {}
    for value, descending, nulls_last in starmap(direction, order):
        if value not in keys and not set(plan.columns).isdisjoint(columns_of(value)):
            keys[value] = SortKey(column_for(value), descending, nulls_last)
    if keys:
        plan = extended(plan, ((key.column, value) for value, key in keys.items()))
        plan = Sort(plan, tuple(keys.values()))
    count, offset = (_row_count(node.args.get(clause)) for clause in ("limit", "offset"))
    if count is not None or offset:
        plan = Limit(plan, count, offset or 0)
    values = (keys[value].column if value in keys else value for _, value in items)
    names = unique_names(name for name, _ in items)
    return Relation(plan, ()).projected(list(zip(names, values, strict=True)))


def _row_count(clause: Syntax) -> int | None:
    if clause is None:
        return None
    if isinstance(clause, exp.Fetch):
        allow(clause, "direction", "count", "limit_options")
        amount = clause.args.get("count") or exp.Literal.number(1)
    else:
        allow(clause, "expression", "limit_options")
        amount = clause.expression
    if options := clause.args.get("limit_options"):
        allow(options, "rows")
    if amount is None or written(amount).upper() == "ALL":
        return None
    value = Binder((NO_TABLE,)).bind(amount)
    if isinstance(value, Literal) and value.value is None:
        return None
    if not (isinstance(value, Literal) and types.is_integer(value.type) and value.value >= 0):
        raise QueryError(f"{written(clause).strip()} needs a whole number that is not negative.")
    return value.value
