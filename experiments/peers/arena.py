"""Turns workloads into the sweep's cases, with each engine warm in a process of its own."""

import importlib.util
import itertools
import math
import re
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

import generators
from dxjoin.errors import OptionError
from experiments.design import Case, Trial, Variant
from experiments.harness import folder
from experiments.peers.answers import Answer
from experiments.peers.engines import Engine
from experiments.peers.inputs import Store, Tables
from experiments.peers.process import EngineProcess, Outcome
from experiments.peers.queries import Job, Joined, Spelled, Step, Workload
from experiments.peers.workloads import natural_join
from generators import checks
from reports.records import FAILED, OK, SKIPPED, TOO_LARGE, WRONG

_QUICK_SCALE = 0.001
_HOPELESS = 2
"""A spelling is given up once it has taken this many times as long as the best so far."""
_HOARDED_BYTES = 300 * 2**20
"""A process that has kept this much from earlier workloads is replaced: it would spoil the peak."""


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--scale", type=float, help=f"of every input; default: 1, or {_QUICK_SCALE} with --quick")
    add("--data", type=Path, metavar="DIR", help="keep the inputs here, and reuse those it has")
    add("--timeout", type=float, default=180, metavar="SECONDS", help="of a run; default: 180")


@dataclass
class _Bout:
    """What the runs of one workload share."""

    workload: Workload
    tables: Tables
    reference: tuple[str, Answer] | None = None
    warm: dict[str, Job] = field(default_factory=dict)
    """Each engine that has warmed up, with the job as it spells it fastest."""


class Arena:
    """An experiment's `cases` makes one, and gives `Arena.running` as its `cluster`."""

    def __init__(self, given: Namespace) -> None:
        if given.cluster or given.workers or "://" in (given.scratch or ""):
            raise OptionError(
                "Each engine starts its own processes on this machine. "
                "Leave out --cluster and --workers, and give a local --scratch."
            )
        self.scale = (_QUICK_SCALE if given.quick else 1) if given.scale is None else given.scale
        for name, value in [("--scale", self.scale), ("--timeout", given.timeout)]:
            checks.require(checks.is_number(value) and value > 0, name, value, "a number above 0")
        self._given, given.arena = given, self
        self._processes: dict[str, EngineProcess] = {}

    @staticmethod
    @contextmanager
    def running(given: Namespace) -> Iterator[None]:
        try:
            yield None
        finally:
            for process in given.arena._processes.values():
                process.close()

    def case(
        self,
        sweep: str,
        parameters: Mapping[str, Any],
        workload: Workload,
        engines: Mapping[str, Engine],
    ) -> Case:
        settings = {"scale": self.scale}
        variants = [
            Variant(name, partial(self._run, name, engine), settings)
            for name, engine in engines.items()
        ]
        return Case(sweep, parameters, None, variants, partial(self._bout, workload, engines))

    @contextmanager
    def _bout(
        self, workload: Workload, engines: Mapping[str, Engine], trial: Trial
    ) -> Iterator[_Bout]:
        for name, process in list(self._processes.items()):
            # A new JVM would start with cold code, so Spark keeps its process and its heap.
            hoards = name != "spark" and process.growth() > _HOARDED_BYTES
            if hoards or (name in engines and process.limit != workload.memory_limit):
                self._processes.pop(name).close()
        root = (self._given.data or Path(trial.output).with_name("inputs")).resolve()
        store, named = Store(root, trial.seed), set(re.findall(r"\w+", workload.query.sql))
        made = workload.tables(store)
        tables = {name: path for name, path in made.items() if name in named}
        if workload.writer:
            tables = store.rewritten(tables, workload.writer)
        if not self._given.data:
            used = {Path(path).parent for path in (*made.values(), *tables.values())}
            for earlier in set(root.iterdir()) - used:
                shutil.rmtree(earlier)
        yield _Bout(workload, tables)

    def _run(self, name: str, engine: Engine, trial: Trial) -> dict[str, Any]:
        bout: _Bout = trial.context
        workload, first = bout.workload, name not in bout.warm
        output = trial.output if workload.to_parquet else None
        outcome = Outcome()
        if first:
            job = Job(workload.query, bout.tables, output, workload.source, workload.options)
            bout.warm[name], outcome = self._warmed(name, engine, job, trial)
        job = replace(bout.warm[name], output=output)
        if outcome.status == OK:
            outcome = self._attempt(name, engine, job, trial, self._given.timeout)
        spelled = {"spelling": job.spelling} if isinstance(job.query, Spelled) else {}
        measured = (
            outcome.details
            | spelled
            | {
                "seconds": outcome.seconds,
                "start_memory_bytes": None,
                "peak_memory_bytes": outcome.peak_memory,
            }
        )
        if outcome.status != OK:
            return measured | {"status": outcome.status, "error": outcome.message}
        return measured | _verdict(name, bout, outcome, trial, thorough=first)

    def _warmed(self, name: str, engine: Engine, job: Job, trial: Trial) -> tuple[Job, Outcome]:
        """Runs each of the engine's spellings once, unrecorded, and gives the fastest."""
        best: tuple[Job, Outcome] | None = None
        for spelling in itertools.count() if isinstance(job.query, Spelled) else [0]:
            least = best and best[1].seconds
            timeout = (
                min(_HOPELESS * least + 1, self._given.timeout) if least else self._given.timeout
            )
            tried = replace(job, spelling=spelling)
            outcome = self._attempt(name, engine, tried, trial, timeout)
            folder.remove(trial.output)
            if best is None or (outcome.seconds or math.inf) < (least or math.inf):
                best = tried, outcome
            if outcome.status == SKIPPED or self._processes[name].started.status != OK:
                break
        assert best is not None
        if isinstance(job.query, Spelled) and best[1].status == OK:
            # A spelling that was stopped took the warm process with it.
            best = best[0], self._attempt(name, engine, best[0], trial, self._given.timeout)
            folder.remove(trial.output)
        return best

    def _attempt(
        self, name: str, engine: Engine, job: Job, trial: Trial, timeout: float
    ) -> Outcome:
        if not importlib.util.find_spec(engine.library):
            return Outcome(SKIPPED, f"{engine.library} is not installed")
        limit = trial.context.workload.memory_limit
        if name not in self._processes or not self._processes[name].alive:
            self._processes[name] = EngineProcess(engine, limit, Path(trial.output).parent)
            _rehearse(self._processes[name], trial)
        process = self._processes[name]
        if process.started.status != OK:
            process.close()
            status = FAILED if engine.library == "dxjoin" else SKIPPED
            return Outcome(status, f"it did not start: {process.started.message}")
        # No engine keeps strictly to its limit, but one that ignores it is not doing the same work.
        most = 2 * limit + 500 * 10**6 if limit else psutil.virtual_memory().total * 3 // 5
        outcome = process.run(job, timeout, most)
        gave_up = limit and outcome.status == FAILED and engine.library != "dxjoin"
        return replace(outcome, status=TOO_LARGE) if gave_up else outcome


def _rehearse(process: EngineProcess, trial: Trial) -> None:
    """Runs tiny queries, so that no recorded run pays for imports or for starting threads."""
    tiny = natural_join(generators.chain(2, keys=100), file_rows=200)
    tables = tiny.tables(Store(Path(trial.output).resolve().with_name("rehearsal"), 0))
    for query in (tiny.query, Joined("t0", (Step("t1", ("k1",)),), group_by="c0", summed="c1")):
        process.prepare(Job(query, tables, trial.output))
        folder.remove(trial.output)


def _verdict(name: str, bout: _Bout, outcome: Outcome, trial: Trial, thorough: bool) -> dict:
    """Compares with the known answer, or else with the first engine's.

    Reading a large result takes longer than making it, so only a `thorough` check reads its values.
    """
    dataset = bout.workload.dataset
    if outcome.table is not None:
        answer = Answer.of_table(outcome.table)
    elif dataset and thorough:
        contents = generators.inspect(trial.output)
        answer = Answer(contents.rows, contents.checksum)
    else:
        answer = Answer.of_folder(trial.output, checksum=thorough)
    if bout.reference is None and dataset:
        known = generators.answer(replace(dataset, seed=trial.seed))
        bout.reference = "the generator", Answer(**asdict(known))
    source, expected = bout.reference = bout.reference or (name, answer)
    verdict: dict[str, Any] = {"status": OK, "output_rows": answer.rows}
    if source != name:
        verdict |= {"checked_against": source, "expected_rows": expected.rows}
        if answer.checksum is not None:
            verdict["checksum"] = f"{answer.checksum:016x}"
            verdict["expected_checksum"] = f"{expected.checksum:016x}"
    if not answer.agrees_with(expected):
        error = f"Its {answer.rows:,} rows differ from the {expected.rows:,} of {source}."
        verdict |= {"status": WRONG, "error": error}
    return verdict
