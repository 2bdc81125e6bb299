"""What is known about the rows that a plan node gives, and how each operator changes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.cost.sample import Sample
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import Column, Expr, columns_of, ids_of
from dxjoin.kernels.keys import KeyColumns

UNKNOWN_SELECTIVITY = 1 / 3
"""The share of rows taken to pass a predicate that no sample can test."""


@dataclass(frozen=True)
class Facts:
    """One column's bytes a value, its integer range if known, and where its values come from."""

    width: float
    bounds: tuple[int, int] | None = None
    origin: "tuple[Profile, Column] | None" = None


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
        if len(origins) == len(columns) and len({profile for profile, _ in origins}) == 1:
            earlier = origins[0][0].domain(tuple(column for _, column in origins))
            if earlier is not None:
                return earlier
        return self.unfiltered if self.distinct(columns) >= 0.95 * self.rows else None

    def _count(self, columns: tuple[Column, ...]) -> float:
        if self.unique is not None and self.unique <= set(columns):
            return self.rows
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

    def traced(self, column: Column) -> Facts:
        """The column's facts, for a node above that no longer has the sample."""
        facts = self.facts[column]
        return facts if facts.origin else replace(facts, origin=(self, column))

    def filtered(self, predicate: Expr) -> "Profile":
        sample, share = self.sample, UNKNOWN_SELECTIVITY
        if sample and sample.has(c.id for c in columns_of(predicate)) and sample.frame.height:
            try:
                kept = expr.mask(predicate, sample.frame).to_numpy()
            except EvaluationError:
                return replace(self, rows=self.rows * share, sample=None)
            share = max(int(kept.sum()), 0.5 if sample.share < 1 else 0) / len(kept)
            return replace(self, rows=self.rows * share, sample=sample.where(kept))
        return self.derived(self.rows * share, self.unfiltered, self.unique)

    def projected(self, exprs: Sequence[tuple[Column, Expr]], wanted: set[Column]) -> "Profile":
        facts = {}
        for column, value in exprs:
            inputs = columns_of(value)
            if isinstance(value, Column):
                facts[column] = self.traced(value)
            else:
                width = fixed_width(column.type) or max(self.width(inputs), 16)
                origin = self.traced(inputs[0]).origin if len(inputs) == 1 else None
                facts[column] = Facts(width, None, origin)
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
        return replace(self, facts=facts, sample=sample, unique=unique)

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
    largest, its_columns = max(inputs, key=lambda pair: pair[0].rows)
    for position, column in enumerate(columns):
        parts = [profile.facts[own[position]] for profile, own in inputs]
        ranges = [part.bounds for part in parts if part.bounds]
        bounds = None
        if len(ranges) == len(parts):
            bounds = min(low for low, _ in ranges), max(high for _, high in ranges)
        origin = largest.traced(its_columns[position]).origin
        facts[column] = Facts(max(part.width for part in parts), bounds, origin)
    rows = sum(profile.rows for profile, _ in inputs)
    return Profile(rows, rows, sum(profile.work for profile, _ in inputs), facts)


def fixed_width(type: pa.DataType) -> float | None:
    dtype = types.storage(type)
    if dtype in (pl.String, pl.Binary) or dtype.is_nested():
        return None
    return 16 if dtype.is_decimal() else 8
