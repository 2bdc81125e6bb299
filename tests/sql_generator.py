"""Seeded random tables, and random queries over them whose answers are fully determined."""

import random
from datetime import date
from decimal import Decimal

import pyarrow as pa

# Floats are multiples of a quarter, so that their sums do not depend on the order.
COLUMNS = {
    "k": ("int", pa.int32(), [0, 1, 2, 3]),
    "v": ("int", pa.int64(), [-7, 0, 1, 2, 10]),
    "m": ("real", pa.decimal128(9, 2), [Decimal("-1.25"), Decimal("0.50"), Decimal("2.00")]),
    "f": ("real", pa.float64(), [-0.5, 0.0, 2.0, 3.25]),
    "s": ("text", pa.string(), ["", "a", "ab", "Bé"]),
    "d": ("date", pa.date32(), [date(2020, 1, 31), date(2020, 2, 29), date(2021, 1, 1)]),
}
CONSTANTS = {
    "int": ["0", "1", "2", "(-3)"],
    "real": ["0.5", "2.00", "1e0"],
    "text": ["'a'", "'ab'", "''"],
    "date": ["date '2020-02-29'"],
}
FORMS = {
    "int": [
        *("({int} + {int})", "({int} - {int})", "({int} * {int})", "({int} % 3)", "abs({int})"),
        *("({int} // nullif({int}, 0))", "length({text})", "month({date})", "{real}::int"),
    ],
    "real": ["({real} + {real})", "({real} * {int})", "({int} / 4)", "round({real})"],
    "text": ["({text} || {text})", "upper({text})", "substring({text}, 2)", "{int}::varchar"],
    "date": ["({date} + {int}::int)", "({date} + interval 1 month)::date"],
}
COMPARISONS = ["=", "=", "<>", "<", ">=", "is distinct from"]
REUSED = (
    "select k, count() v, max(m) m, sum(f) f, s, max(d) d from a group by k, s union all "
    "select 1, v, m, f, 'a', d from b"
)


def tables(seed):
    """Three tables with many nulls and duplicates. One in eight is empty."""
    rng = random.Random(seed)

    def table(height):
        return pa.table(
            {
                name: pa.array(rng.choices([*values, None], k=height), type)
                for name, (_, type, values) in COLUMNS.items()
            }
        )

    return {name: table(rng.choice([0, 1, 4, 6, 8, 9, 11, 12])) for name in "abc"}


class Queries:
    """A scope is a list of the table aliases that an expression may use."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice
        self.aliases = 0

    def chance(self, probability):
        return self.rng.random() < probability

    def column(self, scope, kind):
        name = self.pick([name for name, spec in COLUMNS.items() if spec[0] == kind])
        return f"{self.pick(scope)}.{name}"

    def value(self, scope, kind, depth=2):
        if not depth or self.chance(0.5):
            return self.column(scope, kind)
        if self.chance(0.2):
            return self.pick(CONSTANTS[kind])
        same = f"{{{kind}}}"
        choices = [f"coalesce({same}, {same})", f"greatest({same}, {same})"]
        choices.append(f"case when {self.condition(scope, 0)} then {same} else {same} end")
        first, *rest = self.pick(FORMS[kind] + choices).split("{")
        holes = (part.split("}") for part in rest)
        return first + "".join(self.value(scope, hole, depth - 1) + tail for hole, tail in holes)

    def condition(self, scope, depth=1, nested=0):
        kind = self.pick(["int", "int", "real", "text", "date"])
        value = self.value(scope, kind, min(depth, 1))
        if nested and self.chance(0.4):
            return self.subquery_test(scope, kind, value, nested - 1)
        if depth and self.chance(0.4):
            a, b = (self.condition(scope, depth - 1, nested) for _ in range(2))
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"not ({a} and {b})"])
        other = self.value(scope, kind, min(depth, 1))
        listed = ", ".join(self.rng.choices([*CONSTANTS[kind], "null"], k=2))
        tests = ["is null", "is not null", f"in ({listed})", f"not in ({listed})"]
        return f"({value} {self.pick(tests + [f'{sign} {other}' for sign in COMPARISONS])})"

    def link(self, inner, outer):
        kind = self.pick(["int", "int", "int", "real", "text", "date"])
        sign = self.pick(["=", "=", "=", "=", "=", "<", "is not distinct from"])
        return (
            f"({self.value(inner, kind, int(self.chance(0.2)))} {sign} {self.column(outer, kind)})"
        )

    def subquery(self, outer, select, nested):
        source, scope = self.source(self.pick([1, 1, 1, 2]), ["join", "left join"])
        terms = [self.link(scope, outer) for _ in range(self.pick([0, 1, 1, 2]))]
        if self.chance(0.4):
            terms.append(self.condition(scope + outer, 1, nested))
        return f"(select {select(scope)} from {source} where {' and '.join(terms) or 'true'})"

    def scalar(self, outer, kind, nested):
        return self.subquery(outer, lambda scope: self.aggregate(scope, kind), nested)

    def subquery_test(self, outer, kind, value, nested):
        if self.chance(0.3):
            return f"({value} {self.pick(COMPARISONS)} {self.scalar(outer, kind, nested)})"
        test = self.pick(["in", "not in", "in", "not in", "> any", "<= all"])
        start = self.pick(["exists", "not exists", f"{value} {test}", f"{value} {test}"])
        return f"({start} {self.subquery(outer, lambda s: self.value(s, kind, 1), nested)})"

    def aggregate(self, scope, kind):
        choices = [f"{name}({self.column(scope, kind)})" for name in ("min", "max")]
        distinct = self.pick(["", "", "distinct "])
        if kind in ("int", "real"):
            choices += [f"sum({distinct}{self.column(scope, kind)})"] * 2
        if kind == "int":
            choices += ["count(*)", f"count({distinct}{self.column(scope, self.pick([*FORMS]))})"]
        return self.pick(choices)

    def table(self):
        self.aliases += 1
        name, alias = self.pick("abc"), f"t{self.aliases}"
        derived = [
            f"(select distinct * from {name} t where {self.condition(['t'])})",
            f"(from {name} union all from {self.pick('abc')})",
            f"(from {name} order by all limit 4)",
            f"(from {name} select k, count() v, max(m) m, sum(f) f, min(s) s, max(d) d group by k)",
            f"(select * replace (coalesce(k, 1) as k) from {name})",
            f"(from {name} qualify rank() over (partition by k order by v desc) <= 2)",
            f"(select * replace (count(v) over (partition by s order by k) as v) from {name})",
            f"(from {name} {self.pick(['except', 'intersect'])} all from {self.pick('abc')})",
            "w",
            "w",
        ]
        return f"{self.pick(derived) if self.chance(0.35) else name} {alias}", alias

    def source(self, count, kinds):
        text, first = self.table()
        scope = [first]
        for _ in range(count - 1):
            (table, alias), kind = self.table(), self.pick(kinds)
            extra = f" and {self.condition([*scope, alias], 0)}" if self.chance(0.25) else ""
            text += f" {kind} {table} on {self.link([alias], scope)}{extra}"
            if kind not in ("semi join", "anti join"):
                scope.append(alias)
        return text, scope

    def query(self):
        """The text, and whether it fixes the order of the rows."""
        kinds = [
            f"{how} join" for how in ("inner", "inner", "left", "right", "full", "semi", "anti")
        ]
        source, scope = self.source(self.pick([1, 1, 2, 2, 3]), kinds)
        items = [self.value(scope, self.pick([*FORMS])) for _ in range(self.pick([1, 2, 3]))]
        ending = f" where {self.condition(scope, 1, 2)}" if self.chance(0.7) else ""
        if self.chance(0.4):
            items = items[: self.pick([0, 1, 2])]
            if items:
                keys = ", ".join(str(i + 1) for i in range(len(items)))
                ending += f" group by {self.pick(['', '', 'rollup ', 'cube '])}({keys})"
            items += [self.aggregate(scope, self.pick([*FORMS])) for _ in range(2)]
            spread = self.pick(["avg", "avg", "var_pop", "stddev"])
            items.append(f"round({spread}({self.column(scope, 'int')}), 6)")
            if self.chance(0.3):
                ending += f" having {self.aggregate(scope, 'int')} > 1"
        elif self.chance(0.4):
            items.append(self.pick([self.scalar(scope, "int", 1), self.condition(scope, 0, 1)]))
        if ordered := self.chance(0.4):
            ways = ["", " desc", " nulls first"]
            ending += " order by " + ", ".join(
                f"{i + 1}{self.pick(ways)}" for i in range(len(items))
            )
            ending += self.pick(["", " limit 3", " limit 5 offset 2"])
        start = "select distinct" if self.chance(0.15) else "select"
        return f"with w as ({REUSED}) {start} {', '.join(items)} from {source}{ending}", ordered
