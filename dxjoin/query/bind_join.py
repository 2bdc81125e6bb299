"""Binds a join of two relations: its condition, its checks, and the names in its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OptionError, QueryError
from dxjoin.expr import aggregate, call, cast, exact_cast, literal
from dxjoin.expr.tree import Column, Expr, conjunction
from dxjoin.options import check
from dxjoin.plan.building import where
from dxjoin.plan.derive import extended
from dxjoin.plan.logical import Aggregate, Checked, Filter, Join, Limit, Node, Project
from dxjoin.plan.traverse import fresh
from dxjoin.query.columns import text, texts
from dxjoin.sql.relation import Field, Relation

KINDS = ("inner", "left", "right", "full", "semi", "anti", "cross")
_VALIDATIONS = ("1:1", "1:m", "m:1", "m:m")
_OFFENDERS_SHOWN = 5


@dataclass(frozen=True)
class Keys:
    """Pairs of fields that must be equal. `merged` keys appear once in the result."""

    left: tuple[Field, ...]
    right: tuple[Field, ...]
    merged: bool
    nulls_equal: bool = False

    @classmethod
    def named(
        cls,
        left: Relation,
        right: Relation,
        on: Any,
        left_on: Any,
        right_on: Any,
        nulls_equal: bool,
    ) -> "Keys":
        if on is not None and (left_on is not None or right_on is not None):
            raise OptionError("Give either on=, or left_on= and right_on=, not both.")
        if on is not None:
            left_on = right_on = on
        left_names, right_names = (texts([] if x is None else x) for x in (left_on, right_on))
        if len(left_names) != len(right_names):
            raise OptionError("left_on= and right_on= must name the same number of columns.")
        return cls(
            _key_fields(left, left_names, "left"),
            _key_fields(right, right_names, "right"),
            on is not None,
            nulls_equal,
        )

    def pairs(self) -> list[tuple[Field, Field]]:
        return list(dict.fromkeys(zip(self.left, self.right, strict=True)))


def join(
    left: Relation,
    right: Relation,
    keys: Keys,
    *,
    suffix: str,
    how: str = "inner",
    condition: str | None = None,
    validate: str | None = None,
    method: Any = None,
) -> Relation:
    """The two relations must have no column id in common."""
    method = check("method", method)
    _check_arguments(how, keys, condition, validate, method)
    equal = "not_distinct" if keys.nulls_equal else "eq"
    parts = [_equality(equal, *pair) for pair in keys.pairs()]
    fields = left.fields + right_fields(left, right, keys, suffix)
    if condition is not None:
        parts.append(_condition(text(condition), left, right, fields))

    left_plan, right_plan = left.plan, right.plan
    if validate in ("1:1", "1:m"):
        left_plan = _unique(left_plan, keys.left, keys.nulls_equal, validate, "left")
    if validate in ("1:1", "m:1"):
        right_plan = _unique(right_plan, keys.right, keys.nulls_equal, validate, "right")
    node = Join(
        left_plan,
        right_plan,
        "inner" if how == "cross" else how,
        conjunction(parts),
        method=None if method == "auto" else method,
    )
    if how in ("semi", "anti"):
        return Relation(node, left.fields)
    if keys.merged and how in ("right", "full"):
        return _with_merged_keys(node, fields, keys)
    return Relation(node, fields)


def _key_fields(relation: Relation, names: Sequence[str], side: str) -> tuple[Field, ...]:
    try:
        return tuple(map(relation.lookup, names))
    except QueryError as error:
        tables = f" ({', '.join(relation.tables[:4])})" if relation.tables else ""
        raise QueryError(f"On the join's {side} side{tables}: {error}") from None


def _check_arguments(how: str, keys: Keys, condition: Any, validate: Any, method: Any) -> None:
    if how not in KINDS:
        raise OptionError(f"how={how!r} is not valid: choose from {', '.join(KINDS)}.")
    if how == "cross" and keys.left:
        raise OptionError("A cross join has no keys. Leave them out, or use how='inner'.")
    if how != "cross" and not keys.left and condition is None:
        raise OptionError("Say how rows match: give on=, left_on= and right_on=, or condition=.")
    if how == "full" and method in ("broadcast", "bloom"):
        raise OptionError(f"A full join cannot use method={method!r}. Use 'shuffle' or 'auto'.")
    if validate is not None and validate not in _VALIDATIONS:
        raise OptionError(f"validate={validate!r} is not valid: choose from 1:1, 1:m, m:1.")
    if validate is not None and not keys.left:
        raise OptionError("validate= checks keys. Give on=, or left_on= and right_on=.")


def _equality(function: str, left: Field, right: Field) -> Expr:
    # A renamed column keeps its first name in the plan; an error should show the present one.
    return call(function, *(replace(field.column, name=field.name) for field in (left, right)))


def right_fields(left: Relation, right: Relation, keys: Keys, suffix: str) -> tuple[Field, ...]:
    """A merged key or a clashing name is hidden, and can still be reached as `table.name`."""
    on_left = {field.name.lower() for field in left.visible}
    taken = on_left | {field.name.lower() for field in right.visible}
    fields = []
    for field in right.fields:
        if keys.merged and field in keys.right:
            fields.append(replace(field, visible=False))
        elif field.visible and field.name.lower() in on_left:
            name, number = field.name + suffix, 1
            while name.lower() in taken:
                number += 1
                name = f"{field.name}{suffix}_{number}"
            taken.add(name.lower())
            fields += [replace(field, visible=False), Field(name, None, field.column)]
        else:
            fields.append(field)
    return tuple(fields)


def _condition(sql: str, left: Relation, right: Relation, fields: tuple[Field, ...]) -> Expr:
    """It sees the names that an inner join's result would have, and `left.x` and `right.x`."""
    from dxjoin.sql.expressions import bind_predicate

    tables = {table.lower() for table in left.tables + right.tables}
    for name, side in (("left", left), ("right", right)):
        if name not in tables:
            fields += tuple(replace(field, table=name, visible=False) for field in side.visible)
    return bind_predicate(sql, Relation(Join(left.plan, right.plan, "inner"), fields))


def _with_merged_keys(join: Join, fields: tuple[Field, ...], keys: Keys) -> Relation:
    """Where the left key may be missing, its place in the result shows the right key."""
    plan: Node = join
    computed: dict[Column, Expr] = {}
    shown: dict[Column, Column] = {}
    for left, right in keys.pairs():
        if join.how == "right":
            shown[left.column] = right.column
            continue
        type = types.union_type(left.column.type, right.column.type)
        if type is None and (left.column.guessed or right.column.guessed):
            # A CSV file's integers were only a guess, and are compared with text as text.
            type = next(filter(types.is_text, (left.column.type, right.column.type)), None)
        if type is None:
            type = _float_key(left, right)
            plan = _fits(plan, join.left, left, type)
            plan = _fits(plan, join.right, right, type)
        either = call("coalesce", cast(left.column, type), cast(right.column, type))
        shown[left.column] = Column.new(left.name, type)
        computed[shown[left.column]] = cast(either, type)
    result: list[Field] = []
    for field in fields:
        if field.visible and field.column in shown:
            result += [Field(field.name, None, shown[field.column]), replace(field, visible=False)]
        else:
            result.append(field)
    return Relation(extended(plan, computed.items()), tuple(result))


def _float_key(left: Field, right: Field) -> pa.DataType:
    """No type holds every BIGINT and every DOUBLE, but DOUBLE holds nearly all real keys."""
    if not any(types.is_float(field.column.type) for field in (left, right)):
        first, second = (types.describe(field.column.type) for field in (left, right))
        raise QueryError(
            f"No type holds the key {left.name!r} as both {first} and {second}. "
            "Cast one of them, or keep both with left_on= and right_on=."
        )
    return pa.float64()


def _fits(plan: Node, side: Node, key: Field, type: pa.DataType) -> Node:
    if types.is_float(key.column.type):
        return plan
    copy, new = fresh(side)
    column = new[key.column]
    lost = where(copy, [call("is_not_null", column), call("is_null", exact_cast(column, type))])
    message = (
        f"The merged key {key.name!r} is a DOUBLE, which cannot hold these values exactly "
        "(keep both keys with left_on= and right_on=)"
    )
    return Checked(plan, _first_rows(lost, {key.name: column}), message)


def _unique(plan: Node, keys: Sequence[Field], nulls_equal: bool, rule: str, side: str) -> Node:
    """The plan, checked on a copy of its own, which no later filter or join can thin out."""
    copy, new = fresh(plan)
    columns = {field.name: new[field.column] for field in keys}
    grouping = tuple(dict.fromkeys(new[field.column] for field in keys))
    if not nulls_equal:
        copy = where(copy, (call("is_not_null", column) for column in grouping))
    count = Column.new("rows", pa.int64())
    groups = Aggregate(copy, grouping, ((count, aggregate("count", None)),))
    repeated = Filter(groups, call("gt", count, literal(1)))
    message = f"validate={rule!r} failed: keys repeat on the {side} side ({', '.join(columns)})"
    return Checked(plan, _first_rows(repeated, columns | {"count(*)": count}), message)


def _first_rows(plan: Node, columns: dict[str, Column]) -> Node:
    exprs = tuple((Column.new(name, column.type), column) for name, column in columns.items())
    return Project(Limit(plan, _OFFENDERS_SHOWN), exprs)
