"""Comparing the answers of engines that differ in types, column order and row order."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa


@dataclass(frozen=True)
class Answer:
    """A written result is known by its checksum, and a small one in memory by its values."""

    rows: int
    checksum: int | None = None
    values: pl.DataFrame | None = None

    @classmethod
    def of_table(cls, table: pa.Table) -> "Answer":
        frame = pl.DataFrame(table.rename_columns([f"c{n}" for n in range(table.num_columns)]))
        frame = frame.with_columns(cs.numeric().cast(pl.Float64), cs.temporal().cast(pl.Date))
        return cls(frame.height, values=frame.sort(~cs.numeric(), cs.numeric()))

    @classmethod
    def of_folder(cls, folder: str, *, checksum: bool) -> "Answer":
        rows, total = 0, 0
        for file in Path(folder).rglob("[!._]*.parquet"):
            scan = pl.scan_parquet(file)
            rows += scan.select(pl.len()).collect().item()
            if checksum:
                # pandas makes the integers of an outer join floats.
                scan = scan.with_columns(cs.numeric().cast(pl.Float64))
                hashes = pl.struct(sorted(scan.collect_schema())).hash()
                total += scan.select(hashes.cast(pl.Int128).sum()).collect().item()
        return cls(rows, total % 2**64 if checksum else None)

    def agrees_with(self, other: "Answer") -> bool:
        if self.rows != other.rows or len({self.checksum, other.checksum} - {None}) > 1:
            return False
        if self.values is None or other.values is None or not self.rows:
            return True
        return self.values.width == other.values.width and all(
            map(_close, self.values.iter_columns(), other.values.iter_columns())
        )


def _close(one: pl.Series, other: pl.Series) -> bool:
    if one.dtype == other.dtype == pl.Float64:
        # Spark rounds a decimal quotient to six places.
        return np.allclose(one, other, rtol=1e-9, atol=1e-6, equal_nan=True)
    return one.to_list() == other.to_list()
