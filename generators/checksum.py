"""A checksum of a table that ignores the order of its rows and columns.

It is the sum over rows of the product over columns of a hash of (column name, value), modulo
2**64. Values that end up in the wrong row change the products. And since a product of sums is a
sum of products, a join's checksum follows from its inputs without making the joined rows.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import uuid4

import dask
import fsspec
import numba
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
from fsspec.implementations.local import LocalFileSystem

from dxjoin.errors import InputError
from generators.values import STRING_KEY_LENGTH, salt, scramble

MODULUS = 2**64
_BATCH_ROWS = 250_000
_TEXT = re.compile(r"\.[ct]sv(\.gz)?$")
_WORDS = STRING_KEY_LENGTH // 4
_WEIGHTS = scramble(np.arange(_WORDS), salt("text")) | np.uint64(1)
_POWERS_OF_TEN = [10**digits for digits in range(1, 19)]


@dataclass(frozen=True)
class Contents:
    """What a table holds. `text_bytes` is its size as tab-separated text."""

    rows: int = 0
    checksum: int = 0
    text_bytes: int = 0
    parquet_bytes: int = 0

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(
            self.rows + other.rows,
            (self.checksum + other.checksum) % MODULUS,
            self.text_bytes + other.text_bytes,
            self.parquet_bytes + other.parquet_bytes,
        )


@numba.njit(cache=True, nogil=True)
def _multiply(products: np.ndarray, words: np.ndarray, key: np.uint64) -> None:
    """Multiplies each product by the hash of its row of words."""
    for row in range(len(products)):
        mixed = key
        for place in range(words.shape[1]):
            mixed += np.uint64(words[row, place]) * _WEIGHTS[place]
        for multiplier in _WEIGHTS[:2]:
            mixed = (mixed ^ (mixed >> np.uint64(32))) * multiplier
        # An even factor would cost the product a bit for every column.
        products[row] *= (mixed ^ (mixed >> np.uint64(32))) | np.uint64(1)


def products(columns: Sequence[pl.Series]) -> np.ndarray:
    """Each row's share of the checksum. Columns hold integers or generated string keys."""
    result = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        if column.dtype == pl.String:
            values = column.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt32, _WORDS))
        else:
            values = column.cast(pl.Int64)
        if values.has_nulls():
            # No generated value is null or text of another length, so these rows are wrong.
            return np.zeros_like(result)
        words = np.ascontiguousarray(values.to_numpy()).view(np.uint32).reshape(len(values), -1)
        words.flags.writeable = False  # One signature, so one compilation.
        _multiply(result, words, salt(column.name))
    return result


def text_bytes(frame: pl.DataFrame) -> int:
    """The frame's size with a tab or newline after each value."""
    size = frame.height * frame.width
    for column in frame.iter_columns():
        if column.dtype == pl.String:
            size += int(column.str.len_bytes().cast(pl.Int64).sum())
            continue
        numbers = column.cast(pl.Int64).drop_nulls().to_numpy()
        magnitudes = np.abs(numbers)
        largest = magnitudes.max(initial=0)
        size += len(numbers) + int(np.count_nonzero(numbers < 0))
        size += sum(int(np.count_nonzero(magnitudes >= p)) for p in _POWERS_OF_TEN if p <= largest)
    return size


def summarise(frame: pl.DataFrame) -> Contents:
    """The contents of a frame in memory."""
    total = Contents()
    # Slices that fit the processor's cache hash several times as fast.
    for part in frame.iter_slices(32_768):
        total += Contents(part.height, int(products(part.get_columns()).sum()), text_bytes(part))
    return total


def inspect(path: str) -> Contents:
    """The contents of a Parquet or CSV file or folder, read by one Dask task for each file."""
    fs, root = fsspec.url_to_fs(path)
    files = [
        file
        for file in fs.find(root)
        if file.endswith(".parquet") or _TEXT.search(file)
        if not any(name.startswith((".", "_")) for name in file[len(root) :].split("/"))
    ]
    if not files:
        raise InputError(f"{path} is not a Parquet or CSV file, or a folder that holds one.")
    token = uuid4().hex
    tasks = [
        dask.delayed(_inspect_file)(fs, file, dask_key_name=(f"verify_output-{token}", number))
        for number, file in enumerate(files)
    ]
    return sum(dask.compute(*tasks), Contents())


def _inspect_file(fs: fsspec.AbstractFileSystem, file: str) -> Contents:
    try:
        return _inspect_text(fs, file) if _TEXT.search(file) else _inspect_parquet(fs, file)
    except (pl.exceptions.PolarsError, pa.ArrowException) as error:
        raise InputError(f"Cannot check {file}: {str(error).splitlines()[0]}") from None


def _inspect_text(fs: fsspec.AbstractFileSystem, file: str) -> Contents:
    """It needs the header, since the checksum covers the columns' names."""
    parsing = pyarrow.csv.ParseOptions(delimiter="\t" if ".tsv" in file[-7:] else ",")
    with fs.open(file, "rb", compression="infer") as stream:
        batches = pyarrow.csv.open_csv(stream, parse_options=parsing)
        if any(x.isdigit() or len(x) == STRING_KEY_LENGTH for x in batches.schema.names):
            raise InputError(f"Cannot check {file}: its first line must name the columns.")
        return sum((summarise(pl.DataFrame(batch)) for batch in batches), Contents())


def _inspect_parquet(fs: fsspec.AbstractFileSystem, file: str) -> Contents:
    total = Contents(parquet_bytes=fs.size(file))
    scan = pl.scan_parquet(
        file if isinstance(fs, LocalFileSystem) else fs.cat_file(file), glob=False
    )
    for start in range(0, scan.select(pl.len()).collect().item(), _BATCH_ROWS):
        total += summarise(scan.slice(start, _BATCH_ROWS).collect())
    return total
