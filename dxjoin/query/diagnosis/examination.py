"""Asks ordinary queries about each join. Most read only its two sides' distinct keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dxjoin.expr import show
from dxjoin.expr.tree import Column, Expr, columns_of
from dxjoin.plan.logical import AsOfJoin, Node, Project
from dxjoin.query.diagnosis.key_counts import KeyCounts, fetched, largest, totals
from dxjoin.query.diagnosis.near_misses import near_misses, repairs
from dxjoin.query.diagnosis.report import Diagnosis, JoinReport, KeyRows, Multiplier, SideReport
from dxjoin.query.diagnosis.written_joins import WrittenJoin, tables_of, written_joins

if TYPE_CHECKING:
    from dxjoin.query.query import Query

Querying = Callable[[Node], "Query"]
"""Makes a Query of a plan."""

_Classes = Sequence[dict[str, Any]]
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
        # One row for each key of either side. All that follows reads just this.
        condition = left.equals(right) or "true"
        both = left.query.join(right.query, how="full", condition=condition).persist()
        # Keys fall into a few classes, from which every count follows.
        classes = fetched(
            both.group_by(
                ln_many="ln > 1",
                rn_many="rn > 1",
                ln_usable=left.can_match,
                rn_usable=right.can_match,
            ).agg(keys="count(*)", ln="sum(ln)", rn="sum(rn)", pairs="sum(ln * rn)")
        )
        left, right = replace(left, query=both), replace(right, query=both)
        sides = (
            self._described(self._left, self._right, left, right, classes),
            self._described(self._right, self._left, right, left, classes),
        )
        multiplying = any(each["ln"] and each["rn_many"] for each in classes)
        pairs = sum(int(each["pairs"] or 0) for each in classes)
        multipliers: tuple[Multiplier, ...] = ()
        as_of = isinstance(join.node, AsOfJoin)
        if join.keys and multiplying and not as_of and join.node.how not in _KEEPS_LEFT_ONCE:
            most = largest(both.filter("ln > 0 and rn > 1"), "ln * rn", left.keys)
            multipliers = tuple(
                Multiplier(tuple(row[key] for key in left.keys), row["ln"], row["rn"])
                for row in fetched(most)
            )
        terms = [f"{show(key.left)} = {show(key.right)}" for key in join.keys]
        terms += map(show, join.others)
        return JoinReport(
            how=(join.node.how if terms else "cross") + " as-of" * as_of,
            on=" and ".join(terms),
            rows=self._result_rows(*sides, pairs),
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
        self, side: _Side, opposite: _Side, own: KeyCounts, other: KeyCounts, classes: _Classes
    ) -> SideReport:
        join = self._join
        figures = _by_keys(classes, own.rows, other.rows)
        report = SideReport(tables_of(side.plan), tuple(map(show, side.shown)), **figures)
        if not join.keys:
            report = replace(report, unmatched_keys=0, repeated_keys=0)
        if report.repeated_keys:
            report = replace(report, repeats=_examples(own.where(own.repeats)))
        if report.unmatched_keys:
            lost = own.where(own.is_missing_from(other))
            misses = near_misses(lost, other.where(), repairs(own, other))
            report = replace(report, examples=_examples(lost), near_misses=misses)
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


def _by_keys(classes: _Classes, own: str, other: str) -> dict[str, Any]:
    """A `SideReport`'s counts by keys alone, whatever the rest of the condition says."""
    present = [each for each in classes if each[own]]
    usable = [each for each in present if each[f"{own}_usable"]]
    rows = sum(int(each[own]) for each in present)
    return {
        "rows": rows,
        "matched": sum(int(each[own]) for each in usable if each[other]),
        "null_keys": rows - sum(int(each[own]) for each in usable),
        "unmatched_keys": sum(each["keys"] for each in usable if not each[other]),
        "repeated_keys": sum(each["keys"] for each in usable if each[f"{own}_many"]),
    }


def _examples(counts: KeyCounts) -> tuple[KeyRows, ...]:
    rows = fetched(largest(counts.query, counts.rows, counts.keys))
    return tuple(KeyRows(tuple(row[key] for key in counts.keys), row[counts.rows]) for row in rows)
