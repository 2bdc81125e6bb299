"""Syntax trees of expressions to typed expressions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, cast, literal, show
from dxjoin.expr.functions.base import BOOLEAN, a_boolean
from dxjoin.expr.parse import Syntax, allow, bare, refuse, refuse_node, written
from dxjoin.expr.tree import AggregateCall, Expr, columns_of
from dxjoin.sql import access, constants, functions
from dxjoin.sql.aggregate_functions import (
    AGGREGATE_NAMES,
    OrderedValue,
    Use,
    aggregate_parts,
    aggregate_value,
)
from dxjoin.sql.functions import NULL
from dxjoin.sql.grouping import Grouping
from dxjoin.sql.intervals import bind_interval, bucket, is_interval
from dxjoin.sql.relation import Relation
from dxjoin.sql.row_values import compared_rows

_COMPARISONS = {
    exp.EQ: "eq",
    exp.NEQ: "ne",
    exp.LT: "lt",
    exp.LTE: "le",
    exp.GT: "gt",
    exp.GTE: "ge",
}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_OPERATORS = _COMPARISONS | {
    exp.NullSafeEQ: "not_distinct",
    exp.Add: "add",
    exp.Sub: "sub",
    exp.Mul: "mul",
    exp.Div: "div",
    exp.IntDiv: "idiv",
    exp.Mod: "mod",
    exp.Pow: "pow",
    exp.DPipe: "append",
    exp.BitwiseAnd: "bitwise_and",
    exp.BitwiseOr: "bitwise_or",
    exp.BitwiseLeftShift: "shift_left",
    exp.BitwiseRightShift: "shift_right",
}
# Functions with a syntax of their own: the name, and where sqlglot puts each argument.
_SPECIAL = {
    exp.Substring: ("substring", "this", "start", "length"),
    exp.StrPosition: ("strpos", "this", "substr"),
    exp.If: ("if", "this", "true", "false"),
    exp.Abs: ("abs", "this"),
    exp.AtTimeZone: ("at_time_zone", "this", "zone"),
    exp.RegexpLike: ("regexp_matches", "this", "expression"),
    exp.RegexpFullMatch: ("regexp_full_match", "this", "expression"),
    exp.StartsWith: ("starts_with", "this", "expression"),
    exp.CurrentDate: ("today",),
    exp.CurrentTimestamp: ("now",),
}
_EXTENDED = ("grouping", "grouping_id", "unnest")

SubqueryBinder = Callable[[str, Syntax, tuple[Expr, ...], tuple[Relation, ...]], Expr]
"""Takes "scalar", "exists" or the comparison that any row must pass; the query; the left-hand
operands; and the relations that the query may refer to."""


@dataclass(frozen=True)
class Binder:
    """Binds the expressions of one clause.

    A name is sought in `scopes[0]`, then in the select list's `aliases`, then in the scopes of the
    enclosing queries. Aggregates are allowed if there is a `grouping` to collect them, and once
    that is `grouped`, an alias also hides a column that is not a key. `extension` binds windows,
    `unnest` and `grouping()`.
    """

    scopes: tuple[Relation, ...]
    aliases: Mapping[str, Expr] = field(default_factory=dict)
    grouping: Grouping | None = None
    grouped: bool = False
    subquery: SubqueryBinder | None = None
    extension: Callable[[Syntax, "Binder"], Expr] | None = None

    def predicate(self, node: Syntax) -> Expr:
        value = self.bind(node)
        if a_boolean(value) is None:
            raise QueryError(
                f"The condition {show(value)} is a {types.describe(value.type)}. "
                "Compare it with something."
            )
        return cast(value, BOOLEAN)

    def bind(self, node: Syntax) -> Expr:
        match node := bare(node):
            case exp.Column():
                return self._column(node)
            case exp.Literal():
                return literal(node.this) if node.is_string else constants.number(node.this)
            case exp.Null():
                return NULL
            case exp.Placeholder():
                return constants.parameter(node.name, node.meta["value"])
            case exp.Boolean() | exp.RawString() | exp.ByteString():
                return literal(node.this)
            case exp.Neg(this=exp.Literal(is_string=False)):
                return constants.number(f"-{node.this.this}")
            case exp.Interval() | exp.Neg() | exp.Mul() | exp.Cast() if is_interval(node):
                interval = bind_interval(node, self.bind)
                if interval.months or not interval.duration:
                    refuse("An interval of months or years that is not added to a date", node)
                return interval.duration
            case exp.Cast():
                allow(node, "this", "to", "safe")
                target = constants.data_type(node.to)
                return cast(self.bind(node.this), target, or_null=isinstance(node, exp.TryCast))
            case exp.Neg() | exp.Not():
                return call(node.key, self.bind(node.this))
            case exp.And() | exp.Or():
                return call(node.key, *map(self.bind, node.flatten(unnest=False)))
            case exp.NullSafeNEQ():
                return call("not", call("not_distinct", *self._operands(node)))
            case exp.Is() | exp.Between() | exp.In() | exp.Like() | exp.ILike() | exp.Escape():
                return self._test(node)
            case exp.Case():
                return self._case(node)
            case exp.Anonymous() if node.name.lower() not in _EXTENDED:
                return self._function(node)
            case exp.Filter() | exp.WithinGroup():
                return self._grouped(node)
            case exp.Window() | exp.Unnest() | exp.Explode() | exp.Anonymous():
                if self.extension is None:
                    raise QueryError(
                        f"{written(node)} is not allowed here. "
                        "It belongs in SELECT, QUALIFY, ORDER BY, select() or with_columns()."
                    )
                return self.extension(node, self)
            case exp.Dot() | exp.Bracket() | exp.Array() | exp.Struct() | exp.Tuple():
                return access.nested_value(node, self.bind)
            case exp.BitwiseNot():
                return call("bitwise_not", self.bind(node.this))
            case exp.Extract():
                return call("date_part", literal(node.this.name), self.bind(node.expression))
            case exp.Trim():
                side = {"LEADING": "l", "TRAILING": "r"}.get(node.args.get("position") or "", "")
                return self._special(node, f"{side}trim", "this", "expression", also="position")
            case exp.Exists():
                return self._nested("exists", node.this)
            case exp.Subquery():
                return self._nested("scalar", node)
        if type(node) in _OPERATORS:
            return self._operator(_OPERATORS[type(node)], node)
        if type(node) in _SPECIAL:
            return self._special(node, *_SPECIAL[type(node)])
        refuse_node(node)

    def _column(self, node: Syntax) -> Expr:
        """`a.b.c` is a field of table a's column b, or else a field of a field of column a."""
        if not isinstance(node.this, exp.Identifier):
            refuse_node(node.this)
        first, *rest = (part.name for part in node.parts)
        if rest and (value := self._named(rest[0], first)):
            return reduce(access.member, rest[1:], value)
        owners = [s for s in self.scopes if first.lower() in map(str.lower, s.tables)]
        value = self._named(first, None)
        if value and not (rest and owners and not types.is_nested(value.type)):
            return reduce(access.member, rest, value)
        scope = (*owners, self.scopes[0])[0] if rest else self.scopes[0]
        return (scope.resolve(rest[0], first) if rest else scope.resolve(first)).column

    def _named(self, name: str, table: str | None) -> Expr | None:
        found = self.scopes[0].find(name, table)
        if table is None and (alias := self.aliases.get(name.lower())):
            keys = self.grouping.keys if self.grouping else ()
            if found is None or (self.grouped and found.column not in keys):
                return alias
        for scope in self.scopes[1:]:
            found = found or scope.find(name, table)
        return found.column if found else None

    def _operands(self, node: Syntax) -> tuple[Expr, Expr]:
        return self.bind(node.this), self.bind(node.expression)

    def _operator(self, function: str, node: Syntax) -> Expr:
        left, right = node.this, node.expression
        if function in _OPPOSITES and isinstance(right, exp.Any):
            return self._nested(function, right.this, left)
        if function in _OPPOSITES and isinstance(right, exp.All):
            return call("not", self._nested(_OPPOSITES[function], right.this, left))
        if function in _OPPOSITES and isinstance(left, exp.Tuple):
            return self._rows(function, left, right)
        return self._binary(function, left, right)

    def _binary(self, function: str, left: Syntax, right: Syntax) -> Expr:
        if function == "add" and is_interval(left):
            left, right = right, left
        if function in ("add", "sub"):
            return self.shifted(function, self.bind(left), right)
        a, b = self.bind(left), self.bind(right)
        if function == "append" and types.is_list(a.type):
            both = call("and", call("is_not_null", a), call("is_not_null", b))
            return call("case", both, call("list_concat", a, b), NULL)
        return call(function, a, b)

    def shifted(self, function: str, value: Expr, amount: Syntax) -> Expr:
        """`add` or `sub` of an amount, which may be an interval of months."""
        if not is_interval(amount):
            return call(function, value, self.bind(amount))
        interval = bind_interval(amount, self.bind)
        return (interval.times(literal(-1)) if function == "sub" else interval).after(value)

    def _rows(self, function: str, left: Syntax, right: Syntax) -> Expr:
        if not isinstance(right, exp.Tuple) or len(left.expressions) != len(right.expressions):
            raise QueryError(f"{written(left)} and {written(right)} differ in length.")
        sides = (map(self.bind, side.expressions) for side in (left, right))
        pairs = list(zip(*sides, strict=True))
        return compared_rows(function, pairs)

    def _test(self, node: Syntax) -> Expr:
        escape = []
        if isinstance(node, exp.Escape):
            escape, node = [self.bind(node.expression)], node.this
        match node:
            case exp.Is(expression=exp.Null()):
                allow(node, "this", "expression", "negate")
                result = call("is_null", self.bind(node.this))
            case exp.Is(expression=exp.Boolean()):
                allow(node, "this", "expression", "negate")
                result = call("not_distinct", self.predicate(node.this), self.bind(node.expression))
            case exp.Between():
                allow(node, "this", "low", "high")
                value, low, high = (self.bind(node.args[part]) for part in ("this", "low", "high"))
                result = call("and", call("ge", value, low), call("le", value, high))
            case exp.In() if node.args.get("query"):
                result = self._nested("eq", node.args["query"], node.this)
            case exp.In() if node.args.get("field"):
                result = functions.one_of(self.bind(node.this), self.bind(node.args["field"]))
            case exp.In(this=exp.Tuple()):
                allow(node, "this", "expressions")
                result = call("or", *(self._rows("eq", node.this, row) for row in node.expressions))
            case exp.In():
                allow(node, "this", "expressions")
                result = call("in", self.bind(node.this), *map(self.bind, node.expressions))
            case exp.Like():
                result = call("like", *self._operands(node), *escape)
            case exp.ILike():
                result = call("like", *(call("lower", x) for x in (*self._operands(node), *escape)))
            case _:
                refuse_node(node)
        return call("not", result) if node.args.get("negate") else result

    def _case(self, node: Syntax) -> Expr:
        subject = node.this and self.bind(node.this)
        args = []
        for branch in node.args["ifs"]:
            test = self.bind(branch.this)
            args += [call("eq", subject, test) if subject else test, self.bind(branch.args["true"])]
        default = node.args.get("default")
        return call("case", *args, self.bind(default) if default else NULL)

    def _special(self, node: Syntax, name: str, *parts: str, also: str = "") -> Expr:
        allow(node, *parts, also)
        args = [self.bind(node.args[part]) for part in parts if node.args.get(part)]
        return functions.scalar_call(name, args)

    def _function(self, node: Syntax) -> Expr:
        name, args = node.name.lower(), node.expressions
        if name in AGGREGATE_NAMES:
            return self._grouped(node)
        if name in ("struct_pack", "row"):
            return access.nested_value(node, self.bind)
        if name in ("date_add", "dateadd") and len(args) == 2:
            return self._binary("add", *args)
        if name == "time_bucket" and args and (is_interval(args[0]) or args[0].is_string):
            return bucket(args, self.bind)
        functions.check_known(name)
        return functions.scalar_call(name, [self.bind(arg) for arg in args])

    def _grouped(self, node: Syntax) -> Expr:
        if self.grouping is None:
            raise QueryError(
                f"The aggregate {written(node)} is not allowed here. "
                "It belongs in SELECT, HAVING, ORDER BY or agg()."
            )
        return replace(self, grouped=False).aggregate(node, self.grouping.add_call)

    def aggregate(self, node: Syntax, add: Callable[[AggregateCall], Expr]) -> Expr:
        """An aggregate, with its FILTER and ORDER BY. `add` gives the result of each call in it."""
        function, args, distinct, condition, order = aggregate_parts(node)
        values = [self.bind(arg) for arg in args]
        if (read := set(columns_of(*values))) and len(self.scopes) > 1:
            enclosing = {field.column for scope in self.scopes[1:] for field in scope.fields}
            if read <= enclosing:
                refuse("An aggregate of an enclosing query's columns alone", node)
        keys = [
            OrderedValue(
                self.bind(key.this), bool(key.args.get("desc")), not key.args.get("nulls_first")
            )
            for key in order
        ]
        kept = condition and self.predicate(condition)
        return aggregate_value(function, values, Use(add, distinct, kept, keys))

    def _nested(self, kind: str, query: Syntax, left: Syntax = None) -> Expr:
        if self.subquery is None:
            refuse("A subquery in this place", query)
        operands = left.expressions if isinstance(left, exp.Tuple) else [left] if left else []
        return self.subquery(kind, query, tuple(map(self.bind, operands)), self.scopes)
