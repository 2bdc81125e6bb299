"""The network: at which coincide and bandwidth does the semi join beat the shuffle?

Without --cluster it builds a cluster of network namespaces and shapes its links, where it has the
rights. At each bandwidth it calibrates the cost model, and then sees whether auto picks the winner.
"""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import generators
from dxjoin.errors import ClusterError, OptionError
from dxjoin.options import Options
from experiments import command, namespaces
from experiments.design import BUDGET, Case, Experiment, Trial, Variant
from experiments.harness import cluster, grid, variants
from generators import checks
from generators.command import number

USUAL = ("shuffle", "bloom", "auto")
MBIT = (100, 1000, 10_000)
_LIMIT, _QUICK_LIMIT = "8MB", "50kB"
"""Each is too small to broadcast a table of its grid."""
_PROBE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Link:
    """What was learnt about the network at one bandwidth."""

    measured_mbit: float
    calibration_file: str


@dataclass
class Network:
    """The sweep's cluster, and its calibration at each bandwidth."""

    client: Any = None
    shaped: namespaces.ShapedCluster | None = None
    folder: str = ""
    calibrated: bool = True
    links: dict[float | None, Link] = field(default_factory=dict)

    @contextmanager
    def connect(self, given: Namespace) -> Iterator[Any]:
        self.links, self.shaped, self.calibrated = {}, None, not given.quick
        with TemporaryDirectory(prefix="dxjoin-calibration-") as self.folder:
            if given.mbit == [None]:
                with cluster.connect(given) as self.client:
                    if len(self.client.nthreads()) < 2:
                        raise ClusterError("Nothing crosses the network without two workers.")
                    yield self.client
            else:
                with namespaces.shaped_cluster(given.workers) as self.shaped:
                    print(f"To reach the dashboard, use `ip netns exec {self.shaped.hub} ...`.")
                    self.client = self.shaped.client
                    yield self.client

    @contextmanager
    def at(self, mbit: float | None, _: Trial) -> Iterator[Link]:
        from dxjoin import execution

        if self.shaped and mbit:
            self.shaped.shape(mbit)
        if mbit not in self.links:
            # The constants go to a file of the sweep's own, and never replace the user's.
            file = str(Path(self.folder, f"{len(self.links)}.json"))
            if self.calibrated:
                execution.calibrate(Options.resolve(calibration_file=file))
            self.links[mbit] = Link(measure_bandwidth(self.client), file)
        yield self.links[mbit]


_NETWORK = Network()


def flags(parser: ArgumentParser) -> None:
    grid.add_tables(parser, "core_kb", "rows", "coincide", "duplicate")
    grid.add_choices(parser, "--methods", USUAL, "broadcast, or ")
    grid.add_broadcast_limit(parser, _LIMIT)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--mbit", type=number, nargs="+", metavar="N", help="bandwidths; default: 100 1000 10000")
    add("--no-shaping", action="store_true", help="use worker processes on loopback")


def cases(given: Namespace) -> list[Case]:
    if given.rows and given.core_kb:
        raise OptionError("--rows and --core-kb both set the tables' size. Give one of them.")
    checks.require(given.cluster or given.workers > 1, "--workers", given.workers, "2 or more")
    given.mbit = _bandwidths(given)
    if given.quick and not (given.rows or given.core_kb) and given.broadcast_limit == _LIMIT:
        given.broadcast_limit = _QUICK_LIMIT
    size = {"core_kb": []} if given.core_kb else {"rows": [8000 if given.quick else 1_500_000]}
    coincides = [5, 100] if given.quick else [10, 30, 60, 100]
    defaults: dict[str, Any] = {"coincide": coincides, "duplicate": [1], "key_type": ["integer"]}
    methods = [_variant(name, given) for name in grid.names(given.methods, USUAL)]
    return [
        Case(
            "network",
            {"mbit": mbit} | tables,
            generators.chain(2, seed=given.seed, **tables),
            methods,
            partial(_NETWORK.at, mbit),
        )
        for tables in grid.combinations(given, size | defaults)
        for mbit in given.mbit
    ]


def measure_bandwidth(client: Any) -> float:
    """Mbit/s from one worker to another, as Dask sees it."""
    sender, *_, receiver = sorted(client.nthreads())
    data = client.submit(np.random.bytes, _PROBE_BYTES, workers=sender, pure=False)
    client.submit(len, data, workers=sender, pure=False).result()
    start = time.perf_counter()
    client.submit(len, data, workers=receiver, pure=False).result()
    return _PROBE_BYTES * 8 / 1e6 / (time.perf_counter() - start)


def _bandwidths(given: Namespace) -> list[Any]:
    """The bandwidths to shape the links to, or [None] to take the network as it is."""
    for mbit in given.mbit or ():
        checks.require(checks.is_number(mbit) and 1 <= mbit <= 10**6, "--mbit", mbit, "1 to 1e6")
    if given.cluster and given.mbit:
        raise OptionError("The links of a --cluster cannot be shaped from here. Leave out --mbit.")
    if given.cluster or given.no_shaping:
        return [None]
    if obstacle := namespaces.obstacle():
        if given.mbit:
            raise ClusterError(f"Cannot shape a network: {obstacle}. Give --cluster, not --mbit.")
        print(f"Cannot shape a network: {obstacle}. Measuring loopback instead.")
        return [None]
    return given.mbit or ([100] if given.quick else list(MBIT))


def _variant(name: str, given: Namespace) -> Variant:
    """Auto has the limit too: the question is what to do when neither table can be broadcast.

    Reduce is off, since it would filter the tables whichever method auto then names.
    """
    options: dict[str, Any] = {
        "method": name,
        "reduce": False,
        "broadcast_limit": grid.broadcast_limit(given),
    }
    variants.engine(name, **options)  # Refuses a bad name before anything starts.

    def run(trial: Trial) -> dict[str, Any]:
        link: Link = trial.context
        calibrated = variants.engine(name, calibration_file=link.calibration_file, **options)
        return {**calibrated.run(trial), "measured_mbit": link.measured_mbit}

    return Variant(name, run, options | ({"calibrated": False} if given.quick else {}))


EXPERIMENT = Experiment("network", __doc__, cases, flags, budget=BUDGET, cluster=_NETWORK.connect)

if __name__ == "__main__":
    command.main(EXPERIMENT)
