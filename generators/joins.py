"""Tables made by inverting a join: choose the result, split it into tables, and pad each one.

Tables join on the columns that have the same name. Each of the `keys` core keys has one value in
every key column, and `duplicate` rows in each table, so the result has keys x the product of the
duplicates rows. Padding makes up the rest of a table, and never reaches the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from generators import checks
from generators.checksum import MODULUS, products
from generators.values import STRING_KEY_LENGTH, Zipf, key_column

# A key's id says in its high bits whether it is a core key (0), a decoy (1) or a table's padding.
_ID_BITS = 48
_MOST_TABLES = 1000


@dataclass(frozen=True)
class Table:
    name: str
    key_columns: tuple[str, ...]
    copy_column: str
    coincide: float
    duplicate: int

    def __post_init__(self) -> None:
        checks.percentage("coincide", self.coincide)
        checks.whole("duplicate", self.duplicate)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.key_columns[0], self.copy_column, *self.key_columns[1:])


@dataclass(frozen=True)
class Joins:
    """A natural join of `tables`. Make one with `chain`, `star` or `cycle`.

    `skew` deals the first table's core rows to the keys by Zipf's law, and `hot` puts that share
    of them on one key; the result keeps its size. With `fanout`, each padding row matches about
    that many rows of one neighbour and none of any other, so pairs multiply and then die out.
    """

    tables: tuple[Table, ...]
    keys: int
    key_type: str = "string"
    skew: float = 0
    hot: float = 0
    fanout: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        checks.whole("keys", self.keys)
        checks.whole("fanout", self.fanout, 0)
        checks.key_settings(self.key_type, self.skew, self.seed)
        valid = checks.is_number(self.hot) and 0 <= self.hot <= 1
        checks.require(valid, "hot", self.hot, "a share from 0 to 1")
        valid = not self.fanout or any(len(self._shared(table)) > 1 for table in self.tables)
        checks.require(valid, "fanout", self.fanout, "0, or at least three tables")
        rows = max(self.table_rows.values())
        checks.require(rows < 2**_ID_BITS, "A table size of", f"{rows:,} rows", "smaller sizes")

    @cached_property
    def table_rows(self) -> dict[str, int]:
        return {
            table.name: int(self._core_rows(table) * 100 / Fraction(str(table.coincide)))
            for table in self.tables
        }

    @property
    def result_rows(self) -> int:
        return self.keys * math.prod(table.duplicate for table in self.tables)

    @property
    def terms(self) -> int:
        return self._core_rows(self.tables[0])

    def checksum(self, terms: np.ndarray) -> int:
        """A term is a core row of the first table, with every combination of its partners."""
        first, *others = self.tables
        ids, copies = self._core(first, terms)
        keys = [key_column(name, ids, self.key_type, self.seed) for name in self._holders]
        total = int(products([pl.Series(first.copy_column, copies), *keys]).sum())
        for table in others:
            total *= int(products([pl.Series(table.copy_column, np.arange(table.duplicate))]).sum())
        return total % MODULUS

    def make(self, table: str, rows: np.ndarray) -> pl.DataFrame:
        number = list(self.table_rows).index(table)
        spec = self.tables[number]
        core = rows < self._core_rows(spec)
        ids, copies = rows + ((number + 2) << _ID_BITS), rows % spec.duplicate
        ids[core], copies[core] = self._core(spec, rows[core])
        columns = [
            key_column(name, self._with_decoys(spec, name, rows, ids), self.key_type, self.seed)
            for name in spec.key_columns
        ]
        dtype = pl.Int32 if self._core_rows(spec) < 2**31 else pl.Int64
        return pl.DataFrame([*columns, pl.Series(spec.copy_column, copies, dtype)])[spec.columns]

    def row_bytes(self, table: str | None = None) -> int:
        chosen = [spec for spec in self.tables if table in (None, spec.name)]
        keys = {name for spec in chosen for name in spec.key_columns}
        key_bytes = STRING_KEY_LENGTH + 4 if self.key_type == "string" else 8
        return len(keys) * key_bytes + 4 * len(chosen)

    @cached_property
    def _holders(self) -> dict[str, list[Table]]:
        """The tables that have each key column."""
        holders: dict[str, list[Table]] = {}
        for table in self.tables:
            for name in table.key_columns:
                holders.setdefault(name, []).append(table)
        return holders

    def _shared(self, table: Table) -> list[str]:
        return [name for name in table.key_columns if len(self._holders[name]) > 1]

    def _core_rows(self, table: Table) -> int:
        return self.keys * table.duplicate

    def _core(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The key id and copy number of each of these core rows."""
        ids, copies = np.divmod(rows, table.duplicate)
        if table != self.tables[0] or not (self.skew or self.hot):
            return ids, copies
        total = self._core_rows(table)
        if self.skew:
            ids = Zipf(total, self.keys, self.skew).rank(rows)
        # The row's own number keeps a popular key's rows distinct.
        return np.where(rows < self.hot * total, 0, ids), rows

    def _with_decoys(
        self, table: Table, column: str, rows: np.ndarray, ids: np.ndarray
    ) -> np.ndarray:
        """Padding rows take turns among the join columns to draw from a pool of shared keys."""
        shared = self._shared(table)
        if not self.fanout or column not in shared:
            return ids
        drawing = min(
            (self.table_rows[holder.name] - self._core_rows(holder)) // len(self._shared(holder))
            for holder in self._holders[column]
        )
        pool = max(1, drawing // self.fanout)
        draw, turn = np.divmod(rows - self._core_rows(table), len(shared))
        chosen = (draw >= 0) & (turn == shared.index(column))
        return np.where(chosen, (1 << _ID_BITS) + draw % pool, ids)


def core_keys(core_kb: float) -> int:
    """The study's key count for a core size: a core row has two 36-character keys."""
    row = 2 * STRING_KEY_LENGTH
    valid = checks.is_number(core_kb) and core_kb * 1024 >= row
    checks.require(valid, "core size", f"{core_kb} KB", "0.08 KB (one row) or more")
    return int(Fraction(str(core_kb)) * 1024 / row)


def chain(tables: int, **settings: Any) -> Joins:
    """The study's tables: t0(k0, c0, k1), t1(k1, c1, k2), and so on."""
    return _joins([(n, n + 1) for n in _numbers(tables)], **settings)


def cycle(tables: int, **settings: Any) -> Joins:
    """A chain whose last table joins the first. Two tables make a join on a composite key."""
    return _joins([(n, (n + 1) % tables) for n in _numbers(tables)], **settings)


def star(tables: int, **settings: Any) -> Joins:
    """A fact table t0(k1, c0, k2, ...) and its dimensions t1(k1, c1), t2(k2, c2), and so on."""
    dimensions = _numbers(tables)[1:]
    return _joins([tuple(dimensions), *((n,) for n in dimensions)], **settings)


SHAPES = {"chain": chain, "star": star, "cycle": cycle}


def _numbers(tables: int) -> range:
    checks.whole("tables", tables, 2)
    checks.require(tables <= _MOST_TABLES, "tables", tables, f"at most {_MOST_TABLES}")
    return range(tables)


def _joins(
    key_numbers: Sequence[tuple[int, ...]],
    *,
    core_kb: float = 1000,
    keys: int | None = None,
    rows: int | None = None,
    coincide: float | Sequence[float] = 50,
    duplicate: int | Sequence[int] = 2,
    **settings: Any,
) -> Joins:
    coincides = _per_table("coincide", coincide, len(key_numbers))
    duplicates = _per_table("duplicate", duplicate, len(key_numbers))
    tables = tuple(
        Table(f"t{n}", tuple(f"k{key}" for key in numbers), f"c{n}", coincides[n], duplicates[n])
        for n, numbers in enumerate(key_numbers)
    )
    if rows is not None:
        keys = _keys_for(rows, tables[0])
    return Joins(tables, core_keys(core_kb) if keys is None else keys, **settings)


def _keys_for(rows: int, table: Table) -> int:
    """The number of core keys that gives a table this many rows."""
    checks.whole("rows", rows)
    keys = int(Fraction(str(table.coincide)) * rows / 100 / table.duplicate)
    checks.require(keys > 0, "rows", rows, "enough for one key to join")
    return keys


def _per_table(name: str, value: Any, tables: int) -> Sequence[Any]:
    values = value if isinstance(value, list | tuple) else [value] * tables
    fix = f"one value, or one for each of the {tables} tables"
    checks.require(len(values) == tables, name, ",".join(map(str, values)), fix)
    return values
