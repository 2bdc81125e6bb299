"""SQL expressions over one relation: the items of a select list, and the text of Python calls."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import show
from dxjoin.expr.depth import MOST_LEVELS, room_for, too_deep
from dxjoin.expr.parse import Syntax, allow, bare, parse_expression
from dxjoin.expr.tree import Expr
from dxjoin.sql.access import member
from dxjoin.sql.binder import Binder
from dxjoin.sql.grouping import Grouping
from dxjoin.sql.naming import default_name
from dxjoin.sql.relation import Item, Relation


@contextmanager
def depth_checked() -> Iterator[None]:
    try:
        with room_for(3 * MOST_LEVELS):  # The parser takes some 30 frames for each level.
            yield
    except RecursionError:
        raise too_deep() from None


@depth_checked()
def bind_expression(text: str, relation: Relation) -> Expr:
    return Binder((relation,)).bind(parse_expression(text))


@depth_checked()
def bind_predicate(text: str, relation: Relation) -> Expr:
    return Binder((relation,)).predicate(parse_expression(text))


@depth_checked()
def bind_items(text: str, relation: Relation) -> list[Item]:
    """The columns of one item of a select list, such as `a`, `a + 1 AS b` or `t.*`."""
    return select_items(parse_expression(text), Binder((relation,)))


@depth_checked()
def bind_aggregates(
    relation: Relation, keys: Sequence[Item], aggregates: Mapping[str, str]
) -> Relation:
    """A row for each group: the keys, then expressions such as `sum(a) / count(*)` by name."""
    grouping = Grouping()
    for _, key in keys:
        grouping.add_key(key)
    binder = Binder((relation,), grouping=grouping)
    inputs = set(relation.plan.columns)
    items = [(name, grouping.keys[key]) for name, key in keys] + [
        (name, grouping.lift(binder.bind(parse_expression(text)), inputs))
        for name, text in aggregates.items()
    ]
    return Relation(grouping.over(relation.plan), ()).projected(items)


def select_items(node: Syntax, binder: Binder) -> list[Item]:
    if isinstance(node, exp.Alias):
        return [(node.alias, binder.bind(node.this))]
    if isinstance(node, exp.Star):
        return _star(node, None, binder)
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Star):
        scope = binder.scopes[0]
        is_table = node.table.lower() in map(str.lower, scope.tables)
        if node.db or (not is_table and scope.find(node.table)):
            owner = exp.column(*(part.name for part in reversed(node.parts[:-1])))
            return _fields(binder.bind(owner), node.this)
        return _star(node.this, node.table, binder)
    value = binder.bind(node)
    if isinstance(column := bare(node), exp.Column):
        field = None if column.db else binder.scopes[0].find(column.name, column.table or None)
        return [(field.name if field else column.name, value)]
    return [(default_name(node), value)]


def _fields(value: Expr, star: Syntax) -> list[Item]:
    """`s.*`, for a struct."""
    allow(star)
    if not types.is_struct(value.type):
        raise QueryError(f"{show(value)} is a {types.describe(value.type)}, which has no fields.")
    return [(name, member(value, name)) for name in types.decoded(value.type).names]


def _star(star: Syntax, table: str | None, binder: Binder) -> list[Item]:
    allow(star, "except_", "replace", "rename")
    relation = binder.scopes[0]
    fields = relation.fields_of(table) if table else relation.visible

    def matching(name: str, owner: str = "") -> list[int]:
        found = [
            position
            for position, field in enumerate(fields)
            if field.name.lower() == name.lower()
            and owner.lower() in ("", (field.table or "").lower())
        ]
        return found or [fields.index(Relation(relation.plan, fields).resolve(name, owner or None))]

    items: dict[int, Item] = {i: (field.name, field.column) for i, field in enumerate(fields)}
    for alias in star.args.get("replace") or ():
        items |= dict.fromkeys(matching(alias.alias), (alias.alias, binder.bind(alias.this)))
    for alias in star.args.get("rename") or ():
        items |= {
            i: (alias.alias, items[i][1]) for i in matching(alias.this.name, alias.this.table)
        }
    excluded = {i for c in star.args.get("except_") or () for i in matching(c.name, c.table)}
    return [item for position, item in items.items() if position not in excluded]
