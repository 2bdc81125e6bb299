"""The generated tables of a sweep, kept for the later rounds while the disk has room."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import generators
from experiments.design import Case
from experiments.harness import folder
from generators.dataset import Dataset, input_bytes


@dataclass(frozen=True)
class Tables:
    """Each table's folder, and the fields of a record that follow from the tables."""

    directory: str
    paths: dict[str, str]
    known: dict[str, Any]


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


def spare_room(scratch: str, cases: Sequence[Case]) -> float:
    """The bytes that other cases' tables may take while the largest runs."""
    if "://" in scratch:
        return math.inf
    return (shutil.disk_usage(scratch).free - disk_needed(cases)) / 2


class Stock:
    def __init__(self, scratch: str, room: float) -> None:
        self._scratch, self._room, self._numbers = scratch, room, count()
        self._held: list[tuple[Dataset, Tables]] = []

    def tables(self, dataset: Dataset | None) -> Tables:
        if dataset is None:
            return Tables("", {}, {})
        for held, tables in self._held:
            if held == dataset:
                return tables
        while self._held and sum(input_bytes(held) for held, _ in self._held) > self._room:
            folder.remove(self._held.pop()[1].directory)
        directory = f"{self._scratch}/tables-{next(self._numbers)}"
        written, answer = generators.write(dataset, directory), generators.answer(dataset)
        known = {
            "expected_rows": answer.rows,
            "expected_checksum": f"{answer.checksum:016x}",
            "input_rows": written.contents.rows,
            "input_text_bytes": written.contents.text_bytes,
            "input_parquet_bytes": written.contents.parquet_bytes,
        }
        self._held.append((dataset, Tables(directory, written.paths, known)))
        return self._held[-1][1]
