"""Measure dxjoin beyond memory, at scale, under skew, on a changing cluster, and on S3."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from experiments import command
from experiments.design import Case, Experiment, Variant
from experiments.peers import arena
from experiments.peers.engines import ENGINES, WORKERS
from experiments.peers.queries import Workload
from experiments.peers.workloads import INTEGERS, MEMORY_LIMIT, five_gigabytes, natural_join, scaled
from experiments.scaling import kills, object_store, recovery, traffic
from generators import chain
from reports import words

ITEMS = ("memory", "workers", "rows", "partitions", "skew", "kills", "recovery", "traffic", "s3")
_WORKER_BYTES = 800 * 10**6


def flags(parser: ArgumentParser) -> None:
    parser.add_argument("--items", nargs="+", choices=ITEMS, default=ITEMS, help="default: all")
    arena.flags(parser)


def cases(given: Namespace) -> list[Case]:
    ring = arena.Arena(given)
    found = [
        ring.case(item, parameters, workload, {name: ENGINES[name] for name in engines.split()})
        for item, parameters, workload, engines in _workloads(ring.scale, given.quick)
    ]
    count = 2 if given.quick else 20
    dataset = chain(3, keys=scaled(ring.scale, 250_000), seed=given.seed)
    killing = Variant("dxjoin-workers", partial(kills.survive, dataset, count))
    found.append(Case("kills", {"kills": count}, dataset, [killing]))
    found += _cluster_cases(ring.scale, given)
    if "s3" in given.items:
        stores = object_store.cases(ring.scale, given.quick)
        found += [replace(case, sweep="s3") for case in stores]
    return [case for case in found if case.sweep in given.items]


def _cluster_cases(scale: float, given: Namespace) -> Iterator[Case]:
    def case(item: str, parameters: dict[str, Any], dataset: Any, run: Any, *rest: Any) -> Case:
        variant = Variant("dxjoin-workers", partial(run, dataset, *rest))
        return Case(item, parameters, dataset, [variant], timed=False)

    shape = {"duplicate": 1, "seed": given.seed}
    nine = chain(10, keys=scaled(scale, 1_000_000), coincide=100, **shape)
    yield case("recovery", {"trial": "nine shuffles"}, nine, recovery.lose_workers)
    pair = chain(2, keys=scaled(scale, 200_000), coincide=50, **shape)
    yield case("recovery", {"trial": "adaptive"}, pair, recovery.adapt, 1 if given.quick else 10)
    for workers in (3,) if given.quick else (4, 16, 32):
        yield case("traffic", {"workers": workers}, pair, traffic.measure, workers)


def _workloads(scale: float, quick: bool) -> Iterator[tuple[str, dict[str, Any], Workload, str]]:
    n = partial(scaled, scale)
    large = five_gigabytes(scale)
    for item, limit, engines in [
        ("memory", MEMORY_LIMIT, "duckdb dxjoin"),
        ("workers", WORKERS * _WORKER_BYTES, "dxjoin-workers"),
    ]:
        parameters = {"limit": f"under {words.size(limit)}", "rows": large.table_rows["t0"]}
        yield item, parameters, natural_join(large, memory_limit=limit), engines
    for keys in (n(50_000), n(500_000), n(5_000_000)):
        pair = chain(2, keys=keys, **INTEGERS)
        yield "rows", {"rows": pair.table_rows["t0"]}, natural_join(pair), "dxjoin"
    for partitions in (5, 20) if quick else (200, 2000):
        rows = 4 * n(500)
        pair = chain(2, keys=partitions * rows // 4, **INTEGERS)
        options = {"method": "shuffle", "partition_rows": rows}
        workload = natural_join(pair, file_rows=rows, options=options)
        yield "partitions", {"partitions": partitions}, workload, "dxjoin dxjoin-workers"
    for label, hot in [("uniform keys", 0), ("one hot key", 0.5)]:
        pair = chain(2, keys=n(5_000_000), duplicate=[2, 1], coincide=100, hot=hot, **INTEGERS)
        for method in ("auto", "shuffle"):
            workload = natural_join(pair, options={"method": method})
            yield "skew", {"method": method, "keys": label}, workload, "dxjoin dxjoin-workers"


EXPERIMENT = Experiment(
    "scaling", __doc__, cases, flags, repeats=3, patience=6, workers=0, cluster=arena.Arena.running
)

if __name__ == "__main__":
    command.main(EXPERIMENT)
