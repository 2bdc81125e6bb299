"""Runs cases: writes each one's tables, lets its variants take turns, and checks every answer."""

import gc
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

import generators
from dxjoin.errors import DxjoinError, OptionError, TooLargeError
from experiments.design import Case, Trial, Variant
from experiments.harness import environment, folder, memory
from generators.dataset import input_bytes
from reports import records, words
from reports.cells import Cell
from reports.records import FAILED, FIELDS, OK, TOO_LARGE, WRONG, Record


@dataclass
class Ledger:
    """The runs made so far, and from them the runs still due."""

    repeats: int
    patience: float
    cells: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))

    def add(self, record: Record) -> None:
        self.cells[record.cell].append(record)

    def runs(self, case: Case, variant: Variant) -> list[Record]:
        return self.cells[records.cell_id(case.sweep, dict(case.parameters), variant.name)]

    def due(self, case: Case, variant: Variant) -> int:
        runs = self.runs(case, variant)
        if any(run.status != OK for run in runs):
            return 0
        wanted = self.repeats
        fastest = min((run.seconds or 0 for run in runs), default=0)
        if fastest * wanted > self.patience:
            # Two runs give an interval too wide to be of use, so it is one, or three or more.
            affordable = int(self.patience / fastest)
            wanted = min(wanted, max(3, affordable)) if affordable > 1 else 1
        return max(0, wanted - len(runs))

    def remaining(self, cases: Sequence[Case]) -> int:
        return sum(self.due(case, variant) for case in cases for variant in case.variants)

    def check_settings(self, cases: Sequence[Case]) -> None:
        """Repeats under other settings would be averaged with the earlier ones."""
        for case in cases:
            for variant in case.variants:
                if any(run.settings != variant.settings for run in self.runs(case, variant)):
                    raise OptionError(
                        f"The recorded runs of {variant.name} had other settings. "
                        "Resume with the same flags, or choose another --out."
                    )


def disk_needed(cases: Sequence[Case]) -> int:
    """The most that one case takes: its tables, their spilled copies, and its result.

    The result is counted uncompressed, which leaves room for the last join's inputs.
    """
    sizes = [
        2 * input_bytes(case.dataset) + case.dataset.result_rows * case.dataset.row_bytes()
        for case in cases
        if case.dataset
    ]
    return max(sizes, default=0)


@dataclass
class Sweep:
    experiment: str
    ledger: Ledger
    out: Path
    scratch: str
    seed: int
    client: Any

    def run(self, cases: Sequence[Case]) -> None:
        facts = environment.describe(self.client)
        template = Record(self.experiment, "", {}, "", seed=self.seed, environment=facts)
        with tqdm(total=self.ledger.remaining(cases), unit="run", disable=None) as bar:
            for dataset, sharing in groupby(cases, lambda case: case.dataset):
                with self._tables(dataset, bar) as (paths, known):
                    trial = Trial(paths, f"{self.scratch}/output", self.seed)
                    for case in sharing:
                        for record in self._turns(case, trial, replace(template, **known), bar):
                            records.append(self.out, record)
                            self.ledger.add(record)
                            bar.total = bar.n + 1 + self.ledger.remaining(cases)
                            bar.update()
                        bar.write(self._summary(case, cases), file=sys.stdout)
                        sys.stdout.flush()

    @contextmanager
    def _tables(
        self, dataset: generators.Dataset | None, bar: tqdm
    ) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
        """The tables' folders, and the fields of a record that follow from them."""
        if dataset is None:
            yield {}, {}
            return
        bar.set_description("generating")
        directory = f"{self.scratch}/tables"
        written, answer = generators.write(dataset, directory), generators.answer(dataset)
        yield (
            written.paths,
            {
                "expected_rows": answer.rows,
                "expected_checksum": f"{answer.checksum:016x}",
                "input_rows": written.contents.rows,
                "input_text_bytes": written.contents.text_bytes,
                "input_parquet_bytes": written.contents.parquet_bytes,
            },
        )
        folder.remove(directory)

    def _turns(self, case: Case, trial: Trial, template: Record, bar: tqdm) -> Iterator[Record]:
        """One run of each variant in each round, so that a slow spell is shared among them."""
        template = replace(template, sweep=case.sweep, parameters=dict(case.parameters))
        with case.setting(trial) as context:
            for turn in range(self.ledger.repeats):
                # Whoever follows the largest variant inherits its garbage, so the order rotates.
                first = turn % len(case.variants)
                for variant in [*case.variants[first:], *case.variants[:first]]:
                    if self.ledger.due(case, variant):
                        bar.set_description(f"{case.sweep}: {variant.name}")
                        record = replace(
                            template,
                            variant=variant.name,
                            settings=dict(variant.settings),
                            repeat=len(self.ledger.runs(case, variant)),
                            started=datetime.now(UTC).isoformat(timespec="seconds"),
                        )
                        yield self._attempt(variant, replace(trial, context=context), record)

    def _attempt(self, variant: Variant, trial: Trial, record: Record) -> Record:
        try:
            return _judged(record, self._measure(variant, trial))
        except TooLargeError as error:
            return replace(record, status=TOO_LARGE, error=str(error))
        except Exception as error:
            kind = "" if isinstance(error, DxjoinError) else f"{type(error).__name__}: "
            return replace(record, status=FAILED, error=f"{kind}{error}".strip().split("\n")[0])
        finally:
            folder.remove(trial.output)

    def _measure(self, variant: Variant, trial: Trial) -> dict[str, Any]:
        gc.collect(1)
        with memory.watch(self.client) as used:
            start = time.perf_counter()
            own = variant.run(trial)
            seconds = time.perf_counter() - start
        measured = {"seconds": seconds, **used, **own}
        if "checksum" not in own and "status" not in own:
            found = generators.inspect(trial.output)
            measured |= {
                "output_rows": found.rows,
                "checksum": f"{found.checksum:016x}",
                "output_text_bytes": found.text_bytes,
                "output_parquet_bytes": found.parquet_bytes,
            }
        return measured

    def _summary(self, case: Case, cases: Sequence[Case]) -> str:
        outcomes = []
        for variant in case.variants:
            cell = Cell(tuple(self.ledger.runs(case, variant)))
            outcomes.append(f"{variant.name} {words.amount('seconds', cell.mean()) or cell.status}")
        number = next(n for n, each in enumerate(cases, 1) if each is case)
        heading = f"[{number}/{len(cases)}] {case.sweep}: {words.case(case.parameters)}"
        return f"{heading}\n    {'; '.join(outcomes)}"


def _judged(record: Record, measured: dict[str, Any]) -> Record:
    """The record with these measurements, marked wrong if the answer is not the known one."""
    extra = {name: value for name, value in measured.items() if name not in FIELDS}
    known = {name: value for name, value in measured.items() if name in FIELDS}
    record = replace(record, **{"extra": extra, **known})
    found = record.output_rows, record.checksum
    expected = record.expected_rows, record.expected_checksum
    if record.status != OK or None in (found[1], expected[1]) or found == expected:
        return record
    error = "Expected {} rows and checksum {}, and found {} and {}.".format(*expected, *found)
    return replace(record, status=WRONG, error=error)
