"""Makes the runs that a schedule asks for: times each one, checks its answer and records it."""

import gc
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

import generators
from dxjoin.errors import DxjoinError, InputError, TooLargeError
from experiments.design import Case, Trial, Variant
from experiments.harness import environment, folder, memory, own_code, stock
from experiments.harness.contention import Contention
from experiments.harness.ledger import Ledger
from experiments.harness.schedule import Schedule, Visit
from reports import records, words
from reports.records import FAILED, FIELDS, OK, TOO_LARGE, WRONG, Record


@dataclass
class Sweep:
    experiment: str
    ledger: Ledger
    out: Path
    scratch: str
    seed: int
    client: Any
    grid: Sequence[Case]
    """Every case, those that an earlier command finished too."""
    _facts: dict[int, dict[str, Any]] = field(default_factory=dict)
    _cores: int | None = None
    """The cores that a run can use. None where others' use of them cannot be told from ours."""

    def run(self, cases: Sequence[Case], schedule: Schedule) -> None:
        facts = environment.describe(self.client)
        template = Record(self.experiment, "", {}, "", seed=self.seed, environment=facts)
        if schedule.revisits and not memory.foreign_workers(self.client):
            self._cores = facts["worker_threads"] + 1 if self.client else facts["cores"]
        room = stock.spare_room(self.scratch, cases) if schedule.revisits else -1
        tables, seen = stock.Stock(self.scratch, room), set[int]()
        with memory.short_collections(self.client), tqdm(unit=" runs", disable=None) as bar:
            for number, visits in groupby(schedule.visits(cases), lambda visit: id(visit.case)):
                case = next(case for case in cases if id(case) == number)
                self._stay(case, visits, tables, template, bar)
                if number not in seen:
                    seen.add(number)
                    bar.write(self._summary(case, len(seen), cases), file=sys.stdout)
                    sys.stdout.flush()

    def _stay(
        self, case: Case, visits: Iterator[Visit], tables: stock.Stock, template: Record, bar: tqdm
    ) -> None:
        """Makes successive visits to one case, inside its setting."""
        bar.set_description("generating")
        held = tables.tables(case.dataset)
        trial = Trial(held.paths, f"{self.scratch}/output", self.seed)
        if id(case) not in self._facts:
            self._facts[id(case)] = dict(case.facts(trial))
        template = replace(
            template,
            sweep=case.sweep,
            parameters=dict(case.parameters),
            extra=self._facts[id(case)],
            **held.known,
        )
        with case.setting(trial) as context:
            for visit in visits:
                for variant in visit.variants:
                    bar.set_description(f"round {visit.round + 1}, {case.sweep}: {variant.name}")
                    record = replace(
                        template,
                        variant=variant.name,
                        settings=dict(variant.settings),
                        repeat=len(self.ledger.runs(case, variant)),
                        round=visit.round,
                        position=[_place(case, self.grid), _place(variant, case.variants)],
                        started=datetime.now(UTC).isoformat(timespec="seconds"),
                    )
                    start = time.perf_counter()
                    record = self._attempt(variant, replace(trial, context=context), record)
                    records.append(self.out, record)
                    self.ledger.add(record, time.perf_counter() - start)
                    bar.update()

    def _attempt(self, variant: Variant, trial: Trial, record: Record) -> Record:
        try:
            return _judged(record, self._measure(variant, trial))
        except TooLargeError as error:
            return replace(record, status=TOO_LARGE, error=str(error))
        except Exception as error:
            ours = isinstance(error, DxjoinError)
            text = str(error) if ours else f"{type(error).__name__}: {error}"
            where = None if ours else own_code.where(error)
            return replace(
                record, status=FAILED, error=text.strip().split("\n")[0], traceback=where
            )
        finally:
            folder.remove(trial.output)

    def _measure(self, variant: Variant, trial: Trial) -> dict[str, Any]:
        gc.collect(1)
        with memory.watch(self.client) as used:
            others = Contention(self._cores) if self._cores else None
            start = time.perf_counter()
            own = variant.run(trial)
            seconds = time.perf_counter() - start
            contended = others.seconds() if others else None
        measured = {"seconds": seconds, "contended_seconds": contended, **used, **own}
        if phases := measured.get("phases"):
            # A query's own clock starts once its tables have been opened.
            opening = max(0, measured["seconds"] - sum(phases.values()))
            measured["phases"] = phases | {"starting": phases.get("starting", 0) + opening}
        if "checksum" not in own and "status" not in own:
            try:
                found = generators.inspect(trial.output)
            except InputError as error:
                return measured | {"status": WRONG, "error": str(error)}
            measured |= {
                "output_rows": found.rows,
                "checksum": f"{found.checksum:016x}",
                "output_text_bytes": found.text_bytes,
                "output_parquet_bytes": found.parquet_bytes,
            }
        return measured

    def _summary(self, case: Case, number: int, cases: Sequence[Case]) -> str:
        outcomes = [
            f"{cell.variant} {words.amount('seconds', cell.median()) or cell.status}"
            for cell in self.ledger.results([case])
        ]
        heading = f"[{number}/{len(cases)}] {case.sweep}: {words.title(case.parameters)}"
        return f"{heading}\n    {'; '.join(outcomes)}"


def _place(item: object, items: Sequence[object]) -> int:
    return next(number for number, each in enumerate(items) if each is item)


def _judged(record: Record, measured: dict[str, Any]) -> Record:
    """The record with these measurements, marked wrong if the answer is not the known one."""
    extra = {name: value for name, value in measured.items() if name not in FIELDS}
    known = {name: value for name, value in measured.items() if name in FIELDS}
    record = replace(record, **{"extra": record.extra | extra, **known})
    found = record.output_rows, record.checksum
    expected = record.expected_rows, record.expected_checksum
    if record.status != OK or None in (found[1], expected[1]) or found == expected:
        return record
    error = "Expected {} rows and checksum {}, and found {} and {}.".format(*expected, *found)
    return replace(record, status=WRONG, error=error)
