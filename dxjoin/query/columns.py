"""Choosing, computing and naming the columns of one relation.

sqlglot is imported only for text that is more than a column's name.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from dxjoin.errors import OptionError, QueryError
from dxjoin.expr import sort_key
from dxjoin.expr.tree import Column, Expr
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Node, Scan, Sort, SortKey, keeps_order
from dxjoin.plan.traverse import children, transform, walk
from dxjoin.sql.relation import Field, Item, Relation


def texts(*values: Any) -> list[str]:
    """Names or SQL, given one by one or in lists."""
    lists = (v if isinstance(v, Iterable) and not isinstance(v, str) else [v] for v in values)
    return [text(item) for listed in lists for item in listed]


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise OptionError(f"Expected a column name or SQL text, not {value!r:.60}. Give a string.")
    return value


def items(relation: Relation, listed: Iterable[str], named: Mapping[str, Any]) -> list[Item]:
    """The columns of a select list, followed by those given as keywords."""
    found: list[Item] = []
    for entry in listed:
        if field := relation.find(entry):
            found.append((field.name, field.column))
        else:
            from dxjoin.sql.expressions import bind_items

            found += bind_items(entry, relation)
    return found + [(name, value(relation, text(entry))) for name, entry in named.items()]


def value(relation: Relation, entry: str) -> Expr:
    if field := relation.find(entry):
        return field.column
    from dxjoin.sql.expressions import bind_expression

    return bind_expression(entry, relation)


def selected(relation: Relation, listed: Sequence[str], named: Mapping[str, Any]) -> Relation:
    return select(*_with_windows(relation, listed, named))


def assigned(relation: Relation, listed: Sequence[str], named: Mapping[str, Any]) -> Relation:
    return assign(*_with_windows(relation, listed, named))


def unnested(relation: Relation, names: Sequence[str]) -> Relation:
    """Each of these columns of lists gives way to its elements."""
    from dxjoin.sql import late_calls

    if not (fields := [_shown(relation, name) for name in names]):
        raise OptionError("unnest needs the name of at least one column of lists.")
    plan, elements = late_calls.unnested(relation.plan, [field.column for field in fields])
    new = {f: replace(f, column=column) for f, column in zip(fields, elements, strict=True)}
    return Relation(plan, tuple(new.get(field, field) for field in relation.fields))


def _with_windows(
    relation: Relation, listed: Sequence[str], named: Mapping[str, Any]
) -> tuple[Relation, list[Item]]:
    """Items that may have windows and unnests, and the relation that has computed those."""
    if all(relation.find(text(entry)) for entry in (*listed, *named.values())):
        return relation, items(relation, listed, named)
    from dxjoin.sql.late_calls import bind_late_items

    plan, found = bind_late_items(relation, listed, named)
    return Relation(_in_order_of(relation.plan, plan), relation.fields), found


def _in_order_of(before: Node, plan: Node) -> Node:
    """A window moves rows, so a table that was sorted is sorted again, if it still has the keys."""
    added = takewhile(lambda node: node is not before, walk(plan))
    if all(map(keeps_order, added)):
        return plan
    while keeps_order(before):
        before = children(before)[0]
    if isinstance(before, Sort) and all(key.column in plan.columns for key in before.keys):
        return Sort(plan, before.keys)
    return plan


def select(relation: Relation, chosen: Sequence[Item]) -> Relation:
    """A column that passes through can still be qualified with its table."""
    tables = {(field.name, field.column): field.table for field in relation.fields}
    result = relation.projected(chosen)
    fields = (replace(f, table=tables.get((f.name, f.column))) for f in result.fields)
    return checked(Relation(result.plan, tuple(fields)))


def assign(relation: Relation, chosen: Sequence[Item]) -> Relation:
    """Each item replaces the column of its name, or else goes at the end."""
    fields = list(relation.fields)
    computed = {}
    for name, expr in chosen:
        column = Column.new(name, expr.type)
        computed[column] = expr
        if (old := relation.find(name)) is None:
            fields.append(Field(name, None, column))
        elif old in fields:
            fields[fields.index(old)] = replace(old, column=column)
        else:
            raise QueryError(f"The column {name!r} is given twice. Give it once.")
    return checked(Relation(extended(relation.plan, computed.items()), tuple(fields)))


def rename(relation: Relation, names: Mapping[str, str]) -> Relation:
    new = {_shown(relation, text(old)): text(name) for old, name in names.items()}
    fields = (replace(f, name=new[f]) if f in new else f for f in relation.fields)
    return checked(Relation(relation.plan, tuple(fields)))


def drop(relation: Relation, names: Iterable[str]) -> Relation:
    gone = {_shown(relation, name) for name in names}
    return checked(Relation(relation.plan, tuple(f for f in relation.fields if f not in gone)))


def alias(relation: Relation, name: str) -> Relation:
    """Over a single table, the scan takes the name too: plans and explicit orders use it."""

    def renamed(node: Node) -> Node:
        return replace(node, name=name) if isinstance(node, Scan) else node

    plan = relation.plan
    if sum(isinstance(node, Scan) for node in walk(plan)) == 1:
        plan = transform(plan, renamed)
    return Relation(plan, relation.aliased(name).fields)


def sort(relation: Relation, by: Sequence[str], descending: Any, nulls_last: Any) -> Relation:
    if not by:
        raise OptionError("sort needs at least one column or expression.")
    directions = _each("descending", descending, len(by))
    null_places = _each("nulls_last", nulls_last, len(by))
    computed: list[tuple[Column, Expr]] = []
    keys: dict[Column, SortKey] = {}
    for entry, down, last in zip(by, directions, null_places, strict=True):
        expr = sort_key(value(relation, entry))
        column = column_for(expr)
        computed.append((column, expr))
        keys.setdefault(column, SortKey(column, down, last))
    return Relation(Sort(extended(relation.plan, computed), tuple(keys.values())), relation.fields)


def checked(relation: Relation) -> Relation:
    """The relation, if it has columns and no two have one name."""
    counts = Counter(field.name for field in relation.visible)
    if not counts:
        raise QueryError("The result would have no columns. Keep at least one.")
    for name, count in counts.items():
        if count > 1:
            raise QueryError(f"The result would have two columns named {name!r}. Rename one.")
    return relation


def _shown(relation: Relation, name: str) -> Field:
    """The visible field for a name, which may be qualified: `b.v` can be shown as `v_b`."""
    field = relation.lookup(name)
    shown = field if field.visible else None
    shown = shown or next((f for f in relation.visible if f.column == field.column), None)
    if shown is None:
        raise QueryError(f"{name!r} is not a column of the result. Use {field.name!r}.")
    return shown


def _each(name: str, given: Any, count: int) -> list[bool]:
    flags = list(given) if isinstance(given, list | tuple) else [given] * count
    if len(flags) != count or any(flag not in (True, False) for flag in flags):
        raise OptionError(
            f"{name}={given!r} is not valid: give True or False, or one for each key."
        )
    return [bool(flag) for flag in flags]
