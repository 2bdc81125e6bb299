"""Time the work around a join beside DuckDB, and a TPC-H join on Delta beside plain Parquet."""

import gc
import importlib.util
import json
import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dxjoin as dx
from dxjoin import execution
from dxjoin.errors import OptionError
from experiments.harness import environment
from experiments.pipeline_features import FEATURES, Contest, Inputs
from generators import checks
from generators.command import Parser, exit_with, number

_TPCH = "tpch-on-delta"
_TPCH_TABLES = ("customer", "orders", "lineitem")
_LIBRARIES = ("duckdb", "deltalake", "pyiceberg", "sqlalchemy")
_MOST_REPEATS, _PATIENCE_SECONDS = 7, 2.5


def parse(arguments: list[str] | None) -> Namespace:
    parser = Parser(prog="python -m experiments.pipeline", description=__doc__)
    add, names = parser.add_argument, [*FEATURES, _TPCH]
    add("--rows", type=number, nargs="+", default=[1000, 10**7], help="default: 1000 10000000")
    add("--features", nargs="+", choices=names, default=names, help="default: all")
    add("--tpch", type=Path, metavar="DIR", help="TPC-H tables in Parquet; default: make scale 1")
    add("--data", type=Path, metavar="DIR", help="keep the inputs here, and reuse those it has")
    add("--out", type=Path, default=Path("results/pipeline"), help="default: results/pipeline")
    return parser.parse_args(arguments)


def run(arguments: list[str] | None = None) -> int:
    """Prints a row for each contest. Returns 1 if two answers differed, else 0."""
    given = parse(arguments)
    for rows in given.rows:
        checks.whole("--rows", rows, 100)
    if missing := [name for name in _LIBRARIES if not importlib.util.find_spec(name)]:
        raise OptionError(f"This needs {', '.join(missing)}: pip install 'dxjoin[test]'")
    execution.warm_up()
    given.out.mkdir(parents=True, exist_ok=True)
    print("| Feature | Rows | dxjoin | Beside | Its time | dxjoin's speed |\n" + "| --- " * 6 + "|")
    results = []
    with TemporaryDirectory(dir=given.out) as scratch:
        for name, rows, contest in _contests(given, (given.data or Path(scratch)).resolve()):
            results.append(result := {"feature": name, "rows": rows, **_timed(contest)})
            ours, theirs = result["seconds"], result["peer_seconds"]
            speed = f"{theirs / ours:.2f}x" if result["same"] else "the answers differ"
            times = f"{ours * 1000:,.1f} ms | {contest.peer} | {theirs * 1000:,.1f} ms"
            print(f"| {name} | {rows:,} | {times} | {speed} |", flush=True)
    record = {"environment": environment.describe(None), "results": results}
    (given.out / "times.json").write_text(json.dumps(record, indent=1))
    return 0 if all(result["same"] for result in results) else 1


def _contests(given: Namespace, root: Path) -> Iterator[tuple[str, int, Contest]]:
    for rows in given.rows:
        inputs = Inputs(root / f"rows-{rows}", rows)
        for name in filter(given.features.__contains__, FEATURES):
            yield name, rows, FEATURES[name](inputs)
            shutil.rmtree(inputs.outputs, ignore_errors=True)
    if _TPCH in given.features:
        yield _TPCH, *_tpch_on_delta(given.tpch, root / "tpch")


def _timed(contest: Contest) -> dict[str, Any]:
    """Medians of runs that take turns, after one each that warms up and gives the answer."""
    calls: list[Callable[[], Any]] = [contest.ours, contest.theirs]
    ours, theirs = (contest.answer(call()) for call in calls)
    times: list[list[float]] = [[], []]
    while len(times[0]) < _MOST_REPEATS and sum(map(sum, times)) < _PATIENCE_SECONDS:
        for call, own in zip(calls, times, strict=True):
            gc.collect()
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return {
        "seconds": statistics.median(times[0]),
        "peer": contest.peer,
        "peer_seconds": statistics.median(times[1]),
        "repeats": len(times[0]),
        "same": ours == theirs,
    }


def _tpch_on_delta(source: Path | None, root: Path) -> tuple[int, Contest]:
    """Query 3. Both sides read the very same files, and both open their tables in each run."""
    import pyarrow.dataset as ds
    from deltalake import DeltaTable, write_deltalake

    source = source or _generated(root)
    for name in _TPCH_TABLES:
        if not (root / "plain" / name).exists():
            files = next(source.glob(f"{name}*"))
            write_deltalake(root / name, ds.dataset(files).scanner().to_reader(), mode="overwrite")
            (root / "plain" / name).mkdir(parents=True)
            for file in map(Path, DeltaTable(root / name).file_uris()):
                (root / "plain" / name / file.name).hardlink_to(file)
    sql = (Path(__file__).parent / "tpch" / "q03.sql").read_text()

    def answer(folder: Path) -> Any:
        return dx.sql(sql, {name: folder / name for name in _TPCH_TABLES}).to_arrow().to_pylist()

    contest = Contest(partial(answer, root), partial(answer, root / "plain"), peer="plain Parquet")
    return dx.scan(root / "lineitem").count(), contest


def _generated(root: Path) -> Path:
    from experiments.peers.inputs import Store

    return Path(Store(root, 0).tpch(1)["lineitem"]).parent


if __name__ == "__main__":
    exit_with(run)
