"""What is known about the rows that a plan node gives, and how each operator changes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.cost.sample import Sample
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import Call, Column, Expr, Literal, columns_of, conjuncts, ids_of
from dxjoin.kernels.keys import KeyColumns

UNKNOWN_SELECTIVITY = 1 / 3
"""The share of rows taken to pass a predicate that no sample can test."""
_RARE = 0.1


@dataclass(frozen=True)
class Facts:
    """One column's bytes a value, its integer range if known, and where its values come from."""

    width: float
    bounds: tuple[int, int] | None = None
    origin: "tuple[Profile, Column] | None" = None
    constant: bool = False


@dataclass(frozen=True, eq=False)
class Profile:
    rows: float
    unfiltered: float
    """Rows before this table's own filters: how many values a unique key of it can take."""
    work: float
    """Rows that must be read to produce these."""
    facts: Mapping[Column, Facts]
    sample: Sample | None = None
    unique: frozenset[Column] | None = None
    """Columns that are known, not just seen, to identify a row."""
    parts: tuple[tuple["Profile", Mapping[Column, Column]], ...] = ()
    """If these rows are a whole union: each input, and its column for each of these."""
    _distinct: dict[tuple[Column, ...], float] = field(default_factory=dict, init=False)

    def width(self, columns: Sequence[Column]) -> float:
        return sum(self.facts[column].width for column in columns)

    def distinct(self, columns: tuple[Column, ...]) -> float:
        if columns not in self._distinct:
            self._distinct[columns] = max(min(self._count(columns), self.rows), min(self.rows, 1))
        return self._distinct[columns]

    def domain(self, columns: tuple[Column, ...]) -> float | None:
        """If the columns are a unique key, here or where they come from: all of its values."""
        origins = [origin for column in columns if (origin := self.facts[column].origin)]
        if self.parts:
            domains = [part.domain(tuple(own[c] for c in columns)) for part, own in self.parts]
            return None if None in domains else max(filter(None, domains), default=None)
        if len(origins) == len(columns) and len({profile for profile, _ in origins}) == 1:
            earlier = origins[0][0].domain(tuple(column for _, column in origins))
            if earlier is not None:
                return earlier
        return self.unfiltered if self.distinct(columns) >= 0.95 * self.rows else None

    def _count(self, columns: tuple[Column, ...]) -> float:
        if self.unique is not None and self.unique <= set(columns):
            return self.rows
        if self.parts:
            return self._count_in_parts(columns)
        if not (columns := tuple(c for c in columns if not self.facts[c].constant)):
            return 1
        bounds = [self.facts[column].bounds for column in columns]
        most = math.prod(float(b[1] - b[0] + 1) if b else math.inf for b in bounds)
        names = ids_of(columns)
        if self.sample and self.sample.has(names) and self.sample.frame.height:
            return min(self.sample.distinct(KeyColumns(names, (False,) * len(names))), most)
        by_origin: dict[Profile, list[Column]] = {}
        for column in columns:
            if not (origin := self.facts[column].origin):
                return most
            by_origin.setdefault(origin[0], []).append(origin[1])
        return min(math.prod(p.distinct(tuple(own)) for p, own in by_origin.items()), most)

    def _count_in_parts(self, columns: tuple[Column, ...]) -> float:
        """Inputs that a constant labels share no values. Others may share none, or all."""
        counts = [part.distinct(tuple(own[c] for c in columns)) for part, own in self.parts]
        labelled = any(
            all(part.facts[own[c]].constant for part, own in self.parts) for c in columns
        )
        return sum(counts) if labelled else math.sqrt(sum(counts) * max(counts))

    def guessed_share(self, predicate: Expr) -> float:
        """The share of the rows that pass, going by the predicate's form and distinct counts."""
        match predicate:
            case Call("and", parts):
                return math.prod(map(self.guessed_share, parts))
            case Call("or", parts):
                return 1 - math.prod(1 - self.guessed_share(part) for part in parts)
            case Call("not", (part,)):
                return max(1 - self.guessed_share(part), _RARE)
            case Call("eq" | "in", (Column() as column, Literal(), *more)):
                return min((1 + len(more)) / self._values(column), 1)
            case Call("ne" | "is_not_null") | Call("gt" | "ge", (_, Literal(0))):
                return 1 - _RARE
            case Call("eq" | "is_null"):
                return _RARE
        return UNKNOWN_SELECTIVITY

    def _values(self, column: Column) -> float:
        """The column's distinct values. Those that an aggregate computes may well be few."""
        facts = self.facts[column]
        source, own = facts.origin or (self, column)
        sampled = source.sample and source.sample.has([own.id])
        known = facts.constant or facts.bounds or sampled or source.parts
        return max(self.distinct((column,)), 1) if known else 1 / _RARE

    def traced(self, column: Column) -> Facts:
        """The column's facts, for a node above that no longer has the sample."""
        facts = self.facts[column]
        return facts if facts.origin else replace(facts, origin=(self, column))

    def filtered(self, predicate: Expr) -> "Profile":
        sample = self.sample
        if sample and sample.has(c.id for c in columns_of(predicate)) and sample.frame.height:
            try:
                kept = expr.mask(predicate, sample.frame).to_numpy()
            except EvaluationError:
                return replace(self, rows=self.rows * UNKNOWN_SELECTIVITY, sample=None, parts=())
            share = max(int(kept.sum()), 0.5 if sample.share < 1 else 0) / len(kept)
            return replace(self, rows=self.rows * share, sample=sample.where(kept), parts=())
        rest = self.derived(self.rows * self.guessed_share(predicate), self.unfiltered, self.unique)
        fixed = [
            column
            for part in conjuncts(predicate)
            if isinstance(part, Call)
            and part.function == "eq"
            and isinstance(part.args[1], Literal)
            if isinstance(column := part.args[0], Column)
        ]
        return replace(
            rest, facts={**rest.facts, **{c: replace(rest.facts[c], constant=True) for c in fixed}}
        )

    def projected(self, exprs: Sequence[tuple[Column, Expr]], wanted: set[Column]) -> "Profile":
        facts = {}
        for column, value in exprs:
            inputs = columns_of(value)
            if isinstance(value, Column):
                facts[column] = self.traced(value)
            else:
                width = fixed_width(column.type) or max(self.width(inputs), 16)
                origin = self.traced(inputs[0]).origin if len(inputs) == 1 else None
                facts[column] = Facts(width, None, origin, constant=not inputs)
        renamed = {value: column for column, value in exprs if isinstance(value, Column)}
        unique = None
        if self.unique is not None and self.unique <= renamed.keys():
            unique = frozenset(renamed[column] for column in self.unique)
        sample = self.sample
        if sample:
            known = {
                column.id: value
                for column, value in exprs
                if column in wanted and sample.has(c.id for c in columns_of(value))
            }
            key = next((new.id for old, new in renamed.items() if old.id == sample.key), None)
            try:
                sample = replace(sample, frame=expr.evaluate(known, sample.frame), key=key)
            except EvaluationError:
                sample = None
        return replace(self, facts=facts, sample=sample, unique=unique, parts=())

    def grouped(self, keys: tuple[Column, ...], results: Sequence[Column]) -> "Profile":
        rows = self.distinct(keys) if keys else 1
        facts = {key: self.traced(key) for key in keys}
        facts |= {column: Facts(fixed_width(column.type) or 32) for column in results}
        return Profile(rows, rows, self.work, facts, unique=frozenset(keys))

    def derived(
        self, rows: float, unfiltered: float, unique: frozenset[Column] | None
    ) -> "Profile":
        """Some of these rows, of which there is no sample."""
        facts = {column: self.traced(column) for column in self.facts}
        return Profile(rows, unfiltered, self.work, facts, unique=unique)


def joined(inputs: Sequence[Profile], rows: float, columns: Sequence[Column]) -> Profile:
    owners = {column: profile for profile in inputs for column in profile.facts}
    facts = {c: owners[c].traced(c) if c in owners else Facts(1) for c in columns}
    return Profile(rows, rows, sum(profile.work for profile in inputs), facts)


def stacked(
    inputs: Sequence[tuple[Profile, Sequence[Column]]], columns: Sequence[Column]
) -> Profile:
    """The union of the inputs, whose columns become `columns` by position."""
    facts = {}
    for position, column in enumerate(columns):
        parts = [profile.facts[own[position]] for profile, own in inputs]
        ranges = [part.bounds for part in parts if part.bounds]
        bounds = None
        if len(ranges) == len(parts):
            bounds = min(low for low, _ in ranges), max(high for _, high in ranges)
        facts[column] = Facts(max(part.width for part in parts), bounds)
    rows, work = sum(p.rows for p, _ in inputs), sum(p.work for p, _ in inputs)
    named = tuple((profile, dict(zip(columns, own, strict=True))) for profile, own in inputs)
    return Profile(rows, rows, work, facts, _stacked_sample(named, rows), parts=named)


def _stacked_sample(
    parts: Sequence[tuple[Profile, Mapping[Column, Column]]], rows: float
) -> Sample | None:
    """The inputs that have samples speak for the others, if they have most of the rows."""
    sampled = [(p.sample, own, p.rows) for p, own in parts if p.sample and p.sample.frame.width]
    covered = sum(own_rows for _, _, own_rows in sampled)
    if not sampled or covered <= rows / 2:
        return None
    known = [c for c in parts[0][1] if all(s.has([own[c].id]) for s, own, _ in sampled)]
    if not known:
        return None
    sample = Sample.stacked(
        [
            replace(s, frame=s.frame.select(pl.col(own[c].id).alias(c.id) for c in known))
            for s, own, _ in sampled
        ]
    )
    return replace(sample, share=sample.share * covered / rows)


def fixed_width(type: pa.DataType) -> float | None:
    dtype = types.storage(type)
    if dtype in (pl.String, pl.Binary) or dtype.is_nested():
        return None
    return 16 if dtype.is_decimal() else 8
