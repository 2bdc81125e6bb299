"""Seeded input tables, each set in a folder named for its settings, so that it can be reused."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import generators
from dxjoin.errors import InputError
from experiments.peers.writers import WRITERS
from generators.dataset import FILE_ROWS, check_space

Tables = dict[str, str]
Frames = Iterable[tuple[str, pl.DataFrame]]
_TPC_BYTES = 400e6  # of either benchmark, at scale factor 1


def tpch_generator() -> str | None:
    return _program("tpchgen-cli")


def tpcds_generator() -> str | None:
    return _program("tpcgen-cli")


def _program(name: str) -> str | None:
    return shutil.which(name, path=str(Path(sys.executable).parent)) or shutil.which(name)


@dataclass(frozen=True)
class Store:
    """Each method gives its tables' folders, and writes them unless they are there."""

    root: Path
    seed: int

    def generated(self, dataset: generators.Joins, file_rows: int = FILE_ROWS) -> Tables:
        seeded = replace(dataset, seed=self.seed)
        token = hashlib.sha256(repr((seeded, file_rows)).encode()).hexdigest()[:12]
        return self._stored(
            f"joins-{token}", lambda folder: generators.write(seeded, folder, file_rows=file_rows)
        )

    def tpch(self, scale: float) -> Tables:
        def write(folder: Path) -> None:
            if not (program := tpch_generator()):
                raise InputError("TPC-H needs tpchgen-cli. Install dxjoin's `peers` extra.")
            check_space(str(self.root), int(scale * _TPC_BYTES))
            parts = str(max(1, round(2 * scale)))
            command = [program, "parquet", "-s", str(scale), "--parts", parts, "-o", str(folder)]
            subprocess.run(command, check=True, capture_output=True)

        return self._stored(f"tpch{scale:g}", write)

    def tpcds(self, scale: float) -> Tables:
        def write(folder: Path) -> None:
            if not (program := tpcds_generator()):
                raise InputError("TPC-DS needs tpcgen-cli. Install dxjoin's `peers` extra.")
            check_space(str(self.root), int(scale * _TPC_BYTES))
            command = [program, "tpcds", "parquet", "-s", f"{scale:g}", "-o", str(folder)]
            subprocess.run(command, check=True, capture_output=True)
            for file in list(folder.glob("*.parquet")):
                (folder / file.stem).mkdir()
                file.rename(folder / file.stem / file.name)

        return self._stored(f"tpcds{scale:g}", write)

    def made(
        self,
        make: Callable[..., Frames],
        settings: tuple[int, ...],
        file_rows: int = FILE_ROWS,
        format: str = "parquet",
    ) -> Tables:
        """The frames of `make(generator, *settings)`."""

        def write(folder: Path) -> None:
            for name, frame in make(np.random.default_rng(self.seed), *settings):
                (folder / name).mkdir(parents=True)
                for number, part in enumerate(frame.iter_slices(file_rows)):
                    path = folder / name / f"part-{number:05}.{format}"
                    if format == "csv":
                        part.write_csv(path)
                    else:
                        part.write_parquet(path, compression="snappy", row_group_size=125_000)

        name = "-".join(map(str, [make.__name__, *settings, file_rows, self.seed, format]))
        return self._stored(name, write)

    def rewritten(self, tables: Tables, writer: str) -> Tables:
        found: Tables = {}
        for name, path in tables.items():

            def write(folder: Path, source: Path = Path(path)) -> None:
                WRITERS[writer].copy(source, folder / source.name)

            found |= self._stored(f"{Path(path).parent.name}-{writer}-{name}", write)
        return found

    def _stored(self, name: str, write: Callable[[Path], object]) -> Tables:
        """A folder that exists is complete, because it is written under another name."""
        folder = self.root / name
        if not folder.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".unfinished-", dir=self.root) as unfinished:
                write(Path(unfinished, name))
                Path(unfinished, name).rename(folder)
        return {table.name: str(table) for table in sorted(folder.iterdir()) if table.is_dir()}


def many_to_many(rng: np.random.Generator, tables: int, rows: int, matches: int) -> Frames:
    """A chain whose keys are drawn at random, so that a row has about `matches` partners."""
    for n in range(tables):
        keys = {f"k{k}": rng.integers(max(1, rows // matches), size=rows) for k in (n, n + 1)}
        values = {f"g{n}": rng.integers(100, size=rows), f"v{n}": rng.integers(1000, size=rows)}
        yield f"t{n}", pl.DataFrame(keys | values)


def db_benchmark(rng: np.random.Generator, rows: int) -> Frames:
    """The tables of db-benchmark's join task. Nine tenths of each side's keys are on the other.

    A right table is named for the key that it is joined on, and its other columns start with `y`.
    """
    sizes = {1: max(10, rows // 10**6), 2: max(10, rows // 1000), 3: rows}
    pools = {n: rng.permutation(size + size // 10).astype(np.int32) for n, size in sizes.items()}

    def table(height: int, levels: int, right: bool) -> pl.DataFrame:
        ids = {}
        for n in range(1, levels + 1):
            keys = pools[n][-sizes[n] :] if right else pools[n][: sizes[n]]
            ids[f"id{n}"] = rng.permutation(np.resize(keys, height))
        texts = {f"id{n + 3}": "id" + pl.col(f"id{n}").cast(str) for n in range(1, levels + 1)}
        return pl.DataFrame(ids).with_columns(**texts, v=rng.uniform(0, 100, height).round(6))

    yield "x", table(rows, 3, right=False)
    for level, key in [(1, "id1"), (2, "id2"), (2, "id5"), (3, "id3")]:
        frame = table(sizes[level], level, right=True)
        yield f"by_{key}", frame.rename({c: f"y{c}" for c in frame.columns if c != key})
