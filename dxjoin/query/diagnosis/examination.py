"""Asks ordinary queries about each join. Most read only its two sides' distinct keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dxjoin.expr import show
from dxjoin.expr.tree import Column, Expr, columns_of
from dxjoin.plan.logical import AsOfJoin, Node, Project
from dxjoin.query.diagnosis.key_counts import KeyCounts, largest, totals
from dxjoin.query.diagnosis.near_misses import near_misses, repairs
from dxjoin.query.diagnosis.report import Diagnosis, JoinReport, KeyRows, Multiplier, SideReport
from dxjoin.query.diagnosis.written_joins import WrittenJoin, tables_of, written_joins

if TYPE_CHECKING:
    from dxjoin.query.query import Query

Querying = Callable[[Node], "Query"]
"""Makes a Query of a plan."""

_KEEPS_LEFT_ONCE = ("semi", "anti", "mark")


def diagnose(plan: Node, query: Querying) -> Diagnosis:
    return Diagnosis(tuple(_Examination(join, query).report() for join in written_joins(plan)))


@dataclass(frozen=True)
class _Side:
    prefix: str
    plan: Node
    keys: Sequence[Expr]
    shown: Sequence[Expr]
    """What stands for a row in the examples: its keys, or else what the condition reads."""


class _Examination:
    def __init__(self, join: WrittenJoin, query: Querying) -> None:
        self._join, self._query = join, query
        self._left = self._side("l", join.node.left, [key.left for key in join.keys])
        self._right = self._side("r", join.node.right, [key.right for key in join.keys])

    def report(self) -> JoinReport:
        join = self._join
        left, right = (
            self._counts(side, side.plan, side.keys) for side in (self._left, self._right)
        )
        left, right = (replace(side, query=side.query.persist()) for side in (left, right))
        both = (
            left.query.join(right.query, condition=left.equals(right))
            if join.keys
            else left.query.join(right.query, how="cross")
        ).with_columns(pairs="ln * rn")
        found = totals(
            both, left="sum(ln)", right="sum(rn)", pairs="sum(pairs)", many="count_if(rn > 1)"
        )
        sides = (
            self._described(self._left, self._right, left, right, found["left"]),
            self._described(self._right, self._left, right, left, found["right"]),
        )
        multipliers: tuple[Multiplier, ...] = ()
        as_of = isinstance(join.node, AsOfJoin)
        if join.keys and found["many"] and not as_of and join.node.how not in _KEEPS_LEFT_ONCE:
            multipliers = tuple(
                Multiplier(tuple(row[key] for key in left.keys), row["ln"], row["rn"])
                for row in largest(both.filter("rn > 1"), "pairs", left.keys).to_arrow().to_pylist()
            )
        terms = [f"{show(key.left)} = {show(key.right)}" for key in join.keys]
        terms += map(show, join.others)
        return JoinReport(
            how=(join.node.how if terms else "cross") + " as-of" * as_of,
            on=" and ".join(terms),
            rows=self._result_rows(*sides, found["pairs"]),
            left=sides[0],
            right=sides[1],
            multipliers=multipliers,
        )

    def _side(self, prefix: str, plan: Node, keys: Sequence[Expr]) -> _Side:
        read = [column for column in columns_of(*self._join.others) if column in plan.columns]
        return _Side(prefix, plan, keys, keys or read)

    def _counts(self, side: _Side, plan: Node, values: Sequence[Expr]) -> KeyCounts:
        names, rows = [f"{side.prefix}{n}" for n in range(len(values))], f"{side.prefix}n"
        exprs = tuple((Column.new(name, x.type), x) for name, x in zip(names, values, strict=True))
        counted = self._query(Project(plan, exprs)).group_by(*names).agg(**{rows: "count(*)"})
        nulls_equal = [key.nulls_equal for key in self._join.keys] or [True] * len(names)
        return KeyCounts(counted, names, rows, nulls_equal)

    def _described(
        self, side: _Side, opposite: _Side, own: KeyCounts, other: KeyCounts, by_key: int
    ) -> SideReport:
        """`by_key` rows have a partner by their keys, whatever the rest of the condition says."""
        join, repeating = self._join, f"{own.rows} > 1 and {own.can_match}"
        found = totals(
            own.query,
            rows=f"sum({own.rows})",
            usable=f"sum({own.rows}) filter (where {own.can_match})",
            repeated=f"count_if({repeating})",
        )
        report = SideReport(
            name=tables_of(side.plan),
            keys=tuple(map(show, side.shown)),
            rows=found["rows"],
            matched=by_key,
            null_keys=found["rows"] - found["usable"],
        )
        if join.keys and found["repeated"]:
            repeats = _examples(replace(own, query=own.query.filter(repeating)))
            report = replace(report, repeated_keys=found["repeated"], repeats=repeats)
        if join.keys and by_key < found["usable"]:
            alone = own.query.filter(own.can_match)
            alone = alone.join(other.query, how="anti", condition=own.equals(other)).persist()
            lost = replace(own, query=alone)
            report = replace(
                report,
                unmatched_keys=alone.count(),
                examples=_examples(lost),
                near_misses=near_misses(lost, other, repairs(own, other)),
            )
        return self._with_condition(report, side, opposite) if join.others else report

    def _with_condition(self, by_key: SideReport, side: _Side, opposite: _Side) -> SideReport:
        """Keys do not tell which rows match, so the join itself is asked."""
        node, examples = self._join.node, by_key.examples
        if isinstance(node, AsOfJoin) and side is self._right:
            # Of the right rows that share a key and a time, one is chosen.
            chosen = (*(key.right for key in node.keys), node.nearest.right)
            matched = self._counts(side, replace(node, how="inner"), chosen).query.count()
        else:
            left, right = side.plan, opposite.plan
            lost = self._counts(side, replace(node, left=left, right=right, how="anti"), side.shown)
            lost = replace(lost, query=lost.query.persist())
            matched = by_key.rows - totals(lost.query, rows=f"sum({lost.rows})")["rows"]
            if side.shown and not self._join.keys:
                examples = _examples(lost)
        failed = by_key.matched - matched if self._join.keys else 0
        return replace(by_key, matched=matched, failed_condition=failed, examples=examples)

    def _result_rows(self, left: SideReport, right: SideReport, pairs_by_key: int) -> int:
        node = self._join.node
        if node.how in _KEEPS_LEFT_ONCE:
            return {"semi": left.matched, "anti": left.unmatched, "mark": left.rows}[node.how]
        if self._join.others:
            return self._query(Project(node, ())).count()
        return (
            pairs_by_key
            + left.unmatched * (node.how in ("left", "full"))
            + right.unmatched * (node.how in ("right", "full"))
        )


def _examples(counts: KeyCounts) -> tuple[KeyRows, ...]:
    rows = largest(counts.query, counts.rows, counts.keys).to_arrow().to_pylist()
    return tuple(KeyRows(tuple(row[key] for key in counts.keys), row[counts.rows]) for row in rows)
