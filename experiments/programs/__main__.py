"""Time unchanged Dask DataFrame programs with dx.accelerate() on and off."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from experiments import command
from experiments.design import Case, Experiment, Trial
from experiments.peers import arena
from experiments.peers.engines import Engine
from experiments.peers.engines.with_programs import Program
from experiments.peers.inputs import Store, Tables, tpch_generator
from experiments.peers.process import Outcome
from experiments.peers.queries import Job, Workload
from experiments.programs import tables, tpch, untidy

_SCALE, _LEAST_SCALE = 2, 0.01
_PLACES = ("threads", "workers")
_NAMES = [*tpch.PROGRAMS, *(name for own in untidy.PROGRAMS.values() for name in own)]
_QUICK = ("q5", "q14", "index_join")
_TABLES = "region nation supplier customer part partsupp orders lineitem"


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--programs", nargs="+", choices=_NAMES, metavar="NAME", help="such as q9; default: all")
    add("--on", nargs="+", choices=_PLACES, help="default: both")
    add("--tpch", type=Path, metavar="DIR", help="tables from tpchgen-cli, in place of new ones")
    add("--stock", action="store_true", help="Dask's default shuffle, and TPC-H as generated")
    arena.flags(parser)


class _Arena(arena.Arena):
    """A program runs once, as in a script. Its process has run only a tiny rehearsal."""

    def _warmed(self, name: str, engine: Engine, job: Job, trial: Trial) -> tuple[Job, Outcome]:
        return job, Outcome()

    def _run(self, name: str, engine: Engine, trial: Trial) -> dict[str, Any]:
        record = super()._run(name, engine, trial)
        if name in self._processes and self._processes[name].alive:
            tidy: Any = Program(None)
            self._attempt(name, engine, Job(tidy, {}), trial, self._given.timeout)
        return record


def _workloads(given: Namespace, scale: float) -> dict[str, tuple[str, Workload]]:
    """Each with its family."""

    def workload(name: str, make: Callable[[Store], Tables], names: str) -> Workload:
        program: Any = Program(name, names)
        return Workload(program, make, to_parquet=False)

    found = {}
    if given.tpch or given.data or tpch_generator():
        scale = max(_LEAST_SCALE, _SCALE * scale)
        make = partial(tables.tpch, scale=scale, generated=given.tpch, as_generated=given.stock)
        found = {name: ("tpch", workload(name, make, _TABLES)) for name in tpch.PROGRAMS}
    else:
        print("Skipping TPC-H: tpchgen-cli is not installed.")
    for package, programs in untidy.PROGRAMS.items():
        if not tables.shipped_with(package):
            print(f"Skipping the programs on {package}: it is not installed.")
            continue
        make = partial(tables.shipped, package=package)
        found |= {x: ("untidy", workload(x, make, tables.SHIPPED[package])) for x in programs}
    return found


def cases(given: Namespace) -> list[Case]:
    ring = _Arena(given)
    workloads, found = _workloads(given, ring.scale), []
    for place in given.on or (_PLACES[:1] if given.quick else _PLACES):
        on_workers = place == "workers"
        settings = {"workers": on_workers, "stock": given.stock, "accelerated": False}
        plain = Engine("with_programs", "dask", settings)
        ours = replace(plain, library="dxjoin", settings=plain.settings | {"accelerated": True})
        suffix = "-workers" if on_workers else ""
        engines = {f"dask{suffix}": plain, f"accelerated{suffix}": ours}
        usual = _QUICK if given.quick else _NAMES
        for name, (family, workload) in workloads.items():
            if name in (given.programs or usual):
                found.append(ring.case(f"{family}-{place}", {"program": name}, workload, engines))
    return found


EXPERIMENT = Experiment(
    "programs", __doc__, cases, flags, repeats=1, workers=0, cluster=arena.Arena.running
)

if __name__ == "__main__":
    command.main(EXPERIMENT)
