"""FROM: tables, derived tables and the joins between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import polars as pl
import pyarrow as pa
from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, cast, evaluate, literal
from dxjoin.expr.functions.base import common_type
from dxjoin.expr.parse import Syntax, allow, refuse, refuse_node, written
from dxjoin.expr.tree import Call, Column, Expr
from dxjoin.io.frames.frame_source import open_frame
from dxjoin.plan.derive import extended
from dxjoin.plan.logical import Join, Node, Scan
from dxjoin.sql.asof_clause import asof_joined
from dxjoin.sql.binder import Binder
from dxjoin.sql.late_calls import unnested
from dxjoin.sql.relation import Field, Relation
from dxjoin.sql.subqueries import QueryBinder, Subqueries

Joiner = Callable[[Node, Node, str, Expr], Node]


@dataclass(frozen=True)
class FromClause:
    """`table` gives a new copy of a named table. `outer` are the enclosing queries' relations."""

    table: Callable[[str], Relation]
    query: QueryBinder
    outer: tuple[Relation, ...]

    def bind(self, first: Syntax, joins: Sequence[Syntax]) -> Relation:
        """A comma binds more loosely than JOIN, which matters to some joins only."""
        groups: list[tuple[Syntax, list[Syntax]]] = [(first, [])]
        for join in joins:
            if join.meta.get("comma") and not isinstance(join.this, exp.Unnest):
                allow(join, "this")
                groups.append((join.this, []))
            else:
                groups[-1][1].append(join)
        result = None
        for start, steps in groups:
            relation = self._item(start)
            if any(map(_binds_tightly, steps)):
                relation, steps = reduce(self._join, steps, relation), []
            result = reduce(self._join, steps, _paired(result, relation) if result else relation)
        assert result is not None
        return result

    def _item(self, node: Syntax) -> Relation:
        if joins := node.args.get("joins"):
            first = node.copy()
            first.set("joins", None)
            return self.bind(first, joins)
        match node:
            case exp.Table(this=exp.Identifier()):
                allow(node, "this", "alias")
                relation = self.table(node.name).aliased(node.name)
            case exp.Unnest():
                return self._unnested(Relation(constant_rows([[literal(0)]]).plan, ()), node)
            case exp.Table():
                refuse("A table function", node)
            case exp.Subquery() if _is_join(node.this):
                allow(node, "this", "alias")
                relation = self._item(node.this)
            case exp.Subquery() | exp.Values():
                relation = self.query(node, self.outer).aliased(None)
            case _:
                refuse_node(node)
        return named(relation, node.args["alias"]) if node.args.get("alias") else relation

    def _join(self, left: Relation, join: Syntax) -> Relation:
        if (
            isinstance(join.this, exp.Unnest)
            and not (join.side or join.method or join.args.get("using"))
            and join.kind in ("", "INNER", "CROSS")
        ):
            allow(join, "this", "on", "kind")
            both = self._unnested(left, join.this)
            return self._filtered(both, join.args["on"]) if join.args.get("on") else both
        if join.method not in ("", "NATURAL", "ASOF"):
            refuse(f"{join.method} JOIN")
        allow(join, "this", "on", "using", "side", "kind", "method")
        how = _kind(join)
        right = self._item(join.this)
        on, using = join.args.get("on"), [name.name for name in join.args.get("using") or ()]
        if join.method == "NATURAL":
            using = [field.name for field in left.visible if right.find(field.name)]
            if on or join.args.get("using") or not using:
                raise QueryError(
                    "A NATURAL join needs a column name in common, and no ON or USING."
                )
        if (join.kind == "CROSS") == bool(on or using):
            raise QueryError(
                f"The join with {written(join.this)[:60]} needs either ON or USING, or CROSS JOIN."
            )
        both = _paired(left, right)
        fields = left.fields if how in ("semi", "anti") else both.fields
        joiner = asof_joined if join.method == "ASOF" else Join
        if using:
            return _using(left, right, how, using, joiner)
        if not on:
            return both
        if joiner is not Join or not on.find(exp.Select):
            condition = Binder((both, *self.outer)).predicate(on)
            return Relation(joiner(left.plan, right.plan, how, condition), fields)
        if how == "inner":
            return self._filtered(both, on)
        subqueries = Subqueries(self.query)
        condition = Binder((both, *self.outer), subquery=subqueries.bind).predicate(on)
        return Relation(subqueries.join(left.plan, right.plan, how, condition), fields)

    def _filtered(self, rows: Relation, predicate: Syntax) -> Relation:
        subqueries = Subqueries(self.query)
        condition = Binder((rows, *self.outer), subquery=subqueries.bind).predicate(predicate)
        return Relation(subqueries.filter(rows.plan, condition), rows.fields)

    def _unnested(self, left: Relation, node: Syntax) -> Relation:
        """Each row of the tables so far, with each element of a list that they give."""
        allow(node, "expressions", "alias")
        if len(node.expressions) != 1:
            raise QueryError(f"unnest takes one list, as {written(node)} does not.")
        whole = Binder((left, *self.outer)).bind(node.expressions[0])
        plan, (element,) = unnested(left.plan, [whole])
        own = Relation(plan, (Field("unnest", "unnest", element),))
        own = named(own, node.args["alias"]) if node.args.get("alias") else own
        return Relation(plan, left.fields + own.fields)


def _binds_tightly(join: Syntax) -> bool:
    """Whether the join must not see the tables before a comma."""
    plain = join.args.get("on") or isinstance(join.this, exp.Unnest)
    return join.side in ("RIGHT", "FULL") or not plain


def _is_join(node: Syntax) -> bool:
    """Whether what is in parentheses is a part of FROM, rather than a query."""
    if isinstance(node, exp.Subquery):
        return bool(node.args.get("joins") or node.alias) or _is_join(node.this)
    return isinstance(node, exp.Table)


def _kind(join: Syntax) -> str:
    if join.kind in ("SEMI", "ANTI") and join.side in ("", "LEFT"):
        return join.kind.lower()
    if join.kind not in (("", "OUTER") if join.side else ("", "INNER", "CROSS")):
        refuse(f"{join.side} {join.kind} JOIN".strip())
    return join.side.lower() or "inner"


def _paired(left: Relation, right: Relation) -> Relation:
    return Relation(Join(left.plan, right.plan, "inner"), left.fields + right.fields)


def _using(
    left: Relation, right: Relation, how: str, names: Sequence[str], joiner: Joiner
) -> Relation:
    """Each key is visible once, where the left one was. `table.name` still reaches both."""
    pairs = {left.resolve(name): right.resolve(name) for name in names}
    tests = ["eq"] * (len(pairs) - 1) + ["eq" if joiner is Join else "ge"]
    compared = zip(tests, pairs.items(), strict=True)
    condition = call("and", *(call(test, a.column, b.column) for test, (a, b) in compared))
    plan = joiner(left.plan, right.plan, how, condition)
    if how in ("semi", "anti"):
        return Relation(plan, left.fields)
    merged: dict[Column, Expr] = {}
    fields: list[Field] = []
    for field in left.fields + right.fields:
        replaced = field in pairs and how in ("right", "full")
        if replaced:
            column = pairs[field].column
            if how == "full":
                value = call("coalesce", *_alike(field.column, column))
                column = Column.new(field.name, value.type)
                merged[column] = value
            fields.append(Field(field.name, None, column))
        fields.append(
            replace(field, visible=False) if replaced or field in pairs.values() else field
        )
    return Relation(extended(plan, merged.items()), tuple(fields))


def _alike(a: Column, b: Column) -> tuple[Expr, ...]:
    """A key that was only guessed to be a number has been compared as text, and is given so."""
    equal = call("eq", a, b)
    return equal.args if (a.guessed or b.guessed) and isinstance(equal, Call) else (a, b)


def named(relation: Relation, alias: Syntax) -> Relation:
    """The relation under `AS name` or `AS name(a, b)`."""
    allow(alias, "this", "columns")
    fields, names = relation.aliased(alias.name).fields, [name.name for name in alias.columns]
    if len(names) > len(fields):
        raise QueryError(
            f"{alias.name} has {len(fields)} columns, but is given {len(names)} names."
        )
    renamed = (replace(field, name=name) for field, name in zip(fields, names, strict=False))
    plan = relation.plan
    plan = replace(plan, name=alias.name) if isinstance(plan, Scan) else plan
    return Relation(plan, (*renamed, *fields[len(names) :]))


def stacked_type(values: Sequence[Expr], what: str) -> pa.DataType:
    if (type := common_type(values)) is None:
        found = " and ".join(dict.fromkeys(types.describe(value.type) for value in values))
        raise QueryError(f"{what} mixes {found}. Cast them to one type.")
    return type


def constant_rows(rows: Sequence[Sequence[Expr]]) -> Relation:
    """A table of constants, with the columns col0, col1 and so on."""
    if len(set(map(len, rows))) > 1:
        raise QueryError("The rows of VALUES must all have the same length.")
    arrays = {}
    for position, values in enumerate(zip(*rows, strict=True)):
        type = stacked_type(values, f"Column {position + 1} of VALUES")
        cells = {str(i): cast(value, type) for i, value in enumerate(values)}
        series = pl.concat(evaluate(cells, pl.DataFrame(height=1)).get_columns())
        arrays[f"col{position}"] = types.from_series(series, type)
    fields = tuple((Column.new(name, array.type), name) for name, array in arrays.items())
    return Relation.of(Scan(open_frame(pa.table(arrays), "values", {}), "values", fields))
