"""Time whole queries with dxjoin's Snappy and with libraries', and with page checksums and none."""

import ctypes
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

import dxjoin as dx
from dxjoin.io.parquet import thrift
from dxjoin.io.parquet.pages import inflating, snappy, writer
from experiments.peers.inputs import Store
from experiments.peers.queries import Tpch

QUERIES = (1, 3, 5, 6, 9, 12, 14, 19)
JOIN = "select * from orders join customer on o_custkey = c_custkey"
Setting = Callable[[], AbstractContextManager[Any]]


def _at(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)


def _snappy_of(inflate: Callable[[np.ndarray], bool], compress: Callable[[Any], Any]) -> Any:
    def deflate(*parts: np.ndarray) -> Any:
        return compress(np.concatenate(parts))

    return patch.multiple(snappy, inflate=inflate, deflate=deflate)


def _by_pyarrow(blocks: np.ndarray) -> bool:
    """At its best: the blocks, without their lengths, are one block, which takes one call."""
    size, done = int(blocks[:, 3].sum()), 0
    bodies = [
        memoryview(_at(at, stored))[len(thrift.varint(full)) :]
        for at, stored, _, full in blocks.tolist()
    ]
    found = pa.decompress(b"".join([thrift.varint(size), *bodies]), size, "snappy")
    for _, _, to, full in blocks.tolist():
        ctypes.memmove(to, found.address + done, full)
        done += full
    return True


def _by_cramjam(blocks: np.ndarray) -> bool:
    """It can decompress in place, which pyarrow cannot."""
    import cramjam

    for at, stored, to, size in blocks.tolist():
        cramjam.snappy.decompress_raw_into(_at(at, stored), _at(to, size))
    return True


@contextmanager
def _no_checksums() -> Iterator[None]:
    with patch.object(inflating, "verify"), patch.object(writer, "crc32", lambda _: 0):
        yield


def _codecs() -> dict[str, Setting]:
    codecs: dict[str, Setting] = {
        "dxjoin's Snappy": nullcontext,
        "pyarrow's": partial(_snappy_of, _by_pyarrow, partial(pa.compress, codec="snappy")),
    }
    if find_spec("cramjam"):
        from cramjam import snappy as theirs

        codecs["cramjam's"] = partial(_snappy_of, _by_cramjam, theirs.compress_raw)
    return codecs


def _compare(settings: Mapping[str, Setting], tables: Mapping[str, Any], repeats: int) -> None:
    """Prints each setting's medians, and their ratios to the first's. The settings take turns."""
    seconds: dict[tuple[str, str], list[float]] = {}
    for _ in range(1 + repeats):
        # In this order, no setting gains from memory that another has just used for the query.
        for name, setting in settings.items():
            for sql in [*(Tpch(number).sql for number in QUERIES), JOIN]:
                with setting(), TemporaryDirectory() as folder:
                    start = time.perf_counter()
                    dx.sql(sql, tables=tables).to_parquet(Path(folder, "out"))
                    seconds.setdefault((name, sql), []).append(time.perf_counter() - start)
    medians = [
        np.array([statistics.median(x[1:]) for (own, _), x in seconds.items() if own == name])
        for name in settings
    ]
    for name, own in zip(settings, medians, strict=True):
        ratios = own / medians[0]
        print(
            f"{name:16} TPC-H {own[:-1].sum():.2f} s, {statistics.geometric_mean(ratios[:-1]):.2f}x"
            f"    written join {own[-1]:.2f} s, {ratios[-1]:.2f}x"
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of TPC-H (default: 1)")
    parser.add_argument("--repeats", type=int, default=5, help="default: 5")
    parser.add_argument("--data", type=Path, help="a folder in which to keep the tables")
    given = parser.parse_args(arguments)
    with TemporaryDirectory() as folder:
        tables = Store(root := given.data or Path(folder), 0).tpch(given.scale)
        _compare(_codecs(), tables, given.repeats)
        summed = {name: root / f"summed{given.scale:g}" / name for name in tables}
        for name, path in summed.items():
            if not path.exists():
                dx.scan(tables[name]).to_parquet(path)
        _compare({"no checksums": _no_checksums, "checksums": nullcontext}, summed, given.repeats)


if __name__ == "__main__":
    main()
