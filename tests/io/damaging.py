"""Damages Parquet files at random, and judges how dxjoin reads them.

    python tests/io/damaging.py [FILES [FIRST_SEED]]

The reading is done in a process of its own, in which each buffer ends at a page of memory that
cannot be touched, so that an overrun kills it. It exits with 1 if any outcome is a fault.
"""

import ctypes
import datetime as dt
import faulthandler
import io
import mmap
import subprocess
import sys
import tempfile
from collections import Counter
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from reading import read, scan

import dxjoin as dx
from dxjoin import thresholds
from dxjoin.errors import DxjoinError
from dxjoin.kernels import memory

ROWS = 1500
DIED = "FAULT: the process died"


def guarded(size):
    """Memory between two pages that kill whoever touches them. It ends within 16 bytes of one."""
    page, padded = mmap.PAGESIZE, -(-size // 16) * 16
    room = -(-padded // page) * page
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for address in (whole.ctypes.data, whole.ctypes.data + page + room):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(page), 0)
    return whole[page + room - padded :][:size]


def guard_buffers():
    memory._POOLED_FROM_BYTES, memory.pa = 1, SimpleNamespace(allocate_buffer=guarded)


def _table():
    random = np.random.default_rng(0)
    few, many = random.integers(40, size=ROWS), random.integers(2**40, size=ROWS)
    missing = random.random(ROWS) < 0.2
    return pa.table(
        {
            "id": np.arange(ROWS),
            "few": few.astype(np.int32),
            "holes": pa.array(many / 4, mask=missing),
            "word": pa.array([f"wörd {n}" * (n % 4) for n in few], mask=missing[::-1].copy()),
            "text": [f"{n:x}" for n in many],
            "money": pa.array([Decimal(int(n)).scaleb(-2) for n in many], pa.decimal128(15, 2)),
            "day": [dt.date(2020, 1, 1) + dt.timedelta(int(n)) for n in few],
            "flag": few % 3 == 0,
        }
    )


@cache
def originals(folder):
    """Each file's bytes, where its pages end, its rows, and whether its pages have checksums."""
    table, path, found = _table(), Path(folder) / "original.parquet", []
    nested = table.append_column("list", pa.array([[n] * (n % 3) for n in range(ROWS)]))

    def keep(checksums):
        data, metadata = path.read_bytes(), pq.read_metadata(path)
        last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
        end = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
        found.append((data, end, pq.read_table(path), checksums))

    pages = {"row_group_size": 800, "max_rows_per_page": 200, "write_page_index": True}
    pages["data_page_version"] = "1.0"
    for checksums in (True, False):
        for own, settings in [
            (table, {"compression": "snappy"}),
            (table, {"compression": "none", "dictionary_pagesize_limit": 2000}),
            (table, {"compression": "zstd", "data_page_version": "2.0"}),
            (table, {"compression": "none", "data_page_version": "2.0", "use_dictionary": False}),
            (nested, {"compression": "gzip"}),
        ]:
            pq.write_table(own, path, write_page_checksum=checksums, **pages | settings)
            keep(checksums)
    pl.DataFrame(table).write_parquet(path, compression="snappy")
    keep(False)
    for version in ("V1", "V2"):
        duckdb.sql(f"copy (from nested) to '{path}' (parquet_version {version})")
        keep(False)
    usual, thresholds.PAGED_WRITE_ROWS = thresholds.PAGED_WRITE_ROWS, 1
    dx.scan(table).to_parquet(path, overwrite=True)
    thresholds.PAGED_WRITE_ROWS = usual
    keep(True)
    return found


def damaged(data, random):
    """The bytes with one kind of damage, and the last position that it changed."""
    own = np.frombuffer(data, np.uint8).copy()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    headers = np.flatnonzero((own[:-2] == 0x15) & (own[1:-1] < 8) & (own[2:] == 0x15))
    # Headers and the footer are a small part of a file, and most of what is parsed.
    at = random.choice(
        [
            random.integers(len(data)),
            random.integers(len(data)),
            random.choice(headers) + random.integers(32),
            random.integers(footer, len(data)),
        ]
    )
    at, size = min(at, len(data) - 1), random.choice([1, 2, 8, 64, 4096])
    match random.integers(8):
        case 0 | 1 | 2:
            own[at] ^= 1 << random.integers(8)
        case 3 | 4:
            own[at : at + size] = random.integers(256, size=len(own[at : at + size]))
        case 5 | 6:
            own[at : at + size] = random.choice([0, 0, 255])
        case 7:
            return np.delete(own, slice(at, at + size)).tobytes(), len(data)
    return own.tobytes(), np.flatnonzero(own != np.frombuffer(data, np.uint8)).max(initial=0)


def _by_dxjoin(path, limit, **selected):
    """The rows, with every threshold at this limit, or None if the file is refused."""
    for name in ("KERNEL_ROWS", "PAGED_TABLE_ROWS", "INTERPRETED_THRIFT_BYTES"):
        setattr(thresholds, name, limit)
    thresholds.SEEKING_CHUNK_BYTES = thresholds.PAGE_SKIPPING_ROWS = limit
    try:
        source = scan(path)
        if selected and source.schema.names[:1] != ["id"]:
            return None
        return read(source, **selected)
    except DxjoinError:
        return None


def _by_pyarrow(data):
    try:
        return pq.ParquetFile(io.BytesIO(data)).read(use_threads=False)
    except Exception:
        return None


def _duckdb_reads(path):
    try:
        with duckdb.connect(config={"threads": 1}) as database:
            return database.read_parquet(str(path)).to_arrow_table() is not None
    except Exception:
        return False


def _printed(column):
    """NaN is unequal to itself, but prints alike."""
    return pa.chunked_array([column.combine_chunks()]).to_string(window=ROWS)


def _equal(ours, theirs):
    if theirs is None or ours.num_columns != theirs.num_columns:
        return False
    pairs = zip(ours.columns, theirs.columns, strict=True)
    return all(a.equals(b) or _printed(a) == _printed(b) for a, b in pairs)


def outcome(seed, folder):
    random = np.random.default_rng(seed)
    data, pages_end, expected, checksums = originals(folder)[seed % len(originals(folder))]
    data, last = damaged(data, random)
    (path := Path(folder) / f"{seed}.parquet").write_bytes(data)
    try:
        whole = [_by_dxjoin(path, limit) for limit in (0, 2**60)]
        ids = sorted({*random.integers(ROWS, size=3).tolist()})
        picked = _by_dxjoin(path, 0, where=("in", "id", *ids), rows=600)
    except BaseException as error:
        return f"FAULT: {type(error).__name__} escaped"
    in_pages, given = last < pages_end, [rows for rows in whole if rows is not None]
    if checksums and in_pages and picked is not None and not _equal(picked, expected.take(ids)):
        return "FAULT: a wrong value, in spite of checksums"
    if not given:
        return "refused"
    theirs = _by_pyarrow(data)
    if theirs is None and not _duckdb_reads(path):
        return "FAULT: rows, where pyarrow and DuckDB both refuse"
    if all(_equal(rows, expected) for rows in given):
        return "the right values"
    if not checksums:
        return "other values, from a file with no checksums"
    if not in_pages and all(_equal(rows, theirs) for rows in given):
        return "other values, as pyarrow gives, from a changed footer, which no checksum covers"
    return "FAULT: a wrong value, in spite of checksums"


def outcomes(seeds):
    """Each seed's outcome. A process that dies is replaced."""
    found = {}
    while rest := [seed for seed in seeds if seed not in found]:
        command = [sys.executable, __file__, "--child", *map(str, rest)]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        if lines[:1] != ["ready"]:
            raise RuntimeError("The process that reads the files did not start.")
        found |= zip(rest, [*lines[1:], DIED], strict=False)
    return found


def main(arguments):
    if arguments[:1] == ["--child"]:
        with tempfile.TemporaryDirectory() as folder:
            originals(folder)
            guard_buffers()
            print("ready", flush=True)
            for seed in arguments[1:]:
                faulthandler.dump_traceback_later(120, exit=True)  # To hang is to die.
                print(outcome(int(seed), folder), flush=True)
                (Path(folder) / f"{seed}.parquet").unlink()
        return 0
    count, first = [*map(int, arguments), *[2000, 0][len(arguments) :]]
    found = outcomes(range(first, first + count))
    for name, times in Counter(found.values()).most_common():
        seeds = [seed for seed, own in found.items() if own == name]
        print(f"{times:6,}  {name}", *([seeds[:20]] if name.startswith("FAULT") else []))
    return int(any(name.startswith("FAULT") for name in found.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
