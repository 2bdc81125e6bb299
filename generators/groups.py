"""A table to aggregate, with a chosen number of groups and a chosen skew among them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from generators import checks
from generators.checksum import products
from generators.values import STRING_KEY_LENGTH, Zipf, key_column

_VALUES = 1000


@dataclass(frozen=True)
class Groups:
    """Table t0(g, v), and the answer to `select g, count(*) n, sum(v) total from t0 group by g`.

    Each group has one row, so that none is empty, and then a run of the other rows by Zipf's law.
    A row's value is its number modulo 1000, which gives each run's sum a closed form.
    """

    rows: int
    groups: int
    skew: float = 0
    key_type: str = "integer"
    seed: int = 0

    def __post_init__(self) -> None:
        checks.whole("rows", self.rows)
        checks.whole("groups", self.groups)
        fix = f"at most the number of rows, {self.rows}"
        checks.require(self.groups <= self.rows, "groups", self.groups, fix)
        checks.key_settings(self.key_type, self.skew, self.seed)

    @property
    def table_rows(self) -> dict[str, int]:
        return {"t0": self.rows}

    @property
    def result_rows(self) -> int:
        return self.groups

    @property
    def terms(self) -> int:
        return self.groups

    def checksum(self, terms: np.ndarray) -> int:
        """A term is a group."""
        start = self.groups + self._runs.first_row(terms)
        stop = self.groups + self._runs.first_row(terms + 1)
        columns = [
            key_column("g", terms, self.key_type, self.seed),
            pl.Series("n", 1 + stop - start),
            pl.Series("total", terms % _VALUES + _sum_below(stop) - _sum_below(start)),
        ]
        return int(products(columns).sum())

    def make(self, table: str, rows: np.ndarray) -> pl.DataFrame:
        ids, dealt = rows.copy(), rows >= self.groups
        ids[dealt] = self._runs.rank(rows[dealt] - self.groups)
        values = pl.Series("v", rows % _VALUES, pl.Int32)
        return pl.DataFrame([key_column("g", ids, self.key_type, self.seed), values])

    def row_bytes(self, table: str | None = None) -> int:
        return (STRING_KEY_LENGTH + 4 if self.key_type == "string" else 8) + (4 if table else 16)

    @property
    def _runs(self) -> Zipf:
        return Zipf(self.rows - self.groups, self.groups, self.skew)


def _sum_below(rows: np.ndarray) -> np.ndarray:
    """The sum of the values of all rows with a lower number."""
    rounds, rest = np.divmod(rows, _VALUES)
    return rounds * (_VALUES * (_VALUES - 1) // 2) + rest * (rest - 1) // 2
