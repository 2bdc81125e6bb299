"""The record of one run, and the files that hold records.

`records.jsonl` has one JSON object on each line, and is only appended to while a sweep runs.
A later release may add fields, each with a default, and must keep opening these files.
"""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from dxjoin.errors import InputError

FORMAT = 1
RECORDS_FILE = "records.jsonl"
CSV_FILE = "results.csv"
REPORT_FILE = "report.html"
INDEX_FILE = "index.html"
DASK_REPORT_FILE = "dask-report.html"
FIGURE_FORMATS = ("png", "svg", "pdf")

OK, TOO_LARGE, WRONG, FAILED, SKIPPED = "ok", "too large", "wrong", "failed", "skipped"
TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Record:
    """docs/experiments.md describes each field. What was not measured is None."""

    experiment: str
    sweep: str
    parameters: dict[str, Any]
    variant: str
    repeat: int = 0
    status: str = OK
    seconds: float | None = None
    planning_seconds: float | None = None
    predicted_seconds: float | None = None
    predicted_bytes_sent: float | None = None
    contended_seconds: float | None = None
    output_rows: int | None = None
    expected_rows: int | None = None
    checksum: str | None = None
    expected_checksum: str | None = None
    input_rows: int | None = None
    input_text_bytes: int | None = None
    input_parquet_bytes: int | None = None
    output_text_bytes: int | None = None
    output_parquet_bytes: int | None = None
    bytes_read: int | None = None
    bytes_sent: int | None = None
    bytes_shuffled: int | None = None
    bytes_spilled: int | None = None
    intermediate_rows: int | None = None
    peak_held_bytes: int | None = None
    peak_memory_bytes: int | None = None
    start_memory_bytes: int | None = None
    tasks: int | None = None
    round: int | None = None
    position: list[int] = field(default_factory=list)
    seed: int = 0
    started: str = ""
    error: str | None = None
    traceback: str | None = None
    phases: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    plan: dict[str, Any] | None = None
    format: int = FORMAT

    @property
    def cell(self) -> str:
        """What the repeats of one measurement have in common."""
        return cell_id(self.sweep, self.parameters, self.variant)

    @property
    def turn(self) -> int:
        """Runs with the same turn were made side by side. The first records had no rounds."""
        return self.repeat if self.round is None else self.round


FIELDS = tuple(each.name for each in fields(Record))


def cell_id(sweep: str, parameters: dict[str, Any], variant: str) -> str:
    return json.dumps([sweep, parameters, variant], sort_keys=True)


def load(folder: Path) -> list[Record]:
    path = folder / RECORDS_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {RECORDS_FILE}. Give a folder that an experiment wrote.")
    lines = path.read_bytes().splitlines(keepends=True)
    records = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            records.append(_parse(json.loads(line), path))
        except (ValueError, TypeError, KeyError):
            if not line.endswith(b"\n"):
                break  # The sweep was killed while it wrote its last line.
            raise InputError(f"Line {number} of {path} is not a record. Remove it.") from None
    return records


def append(folder: Path, record: Record) -> None:
    with open(folder / RECORDS_FILE, "a", encoding="utf-8") as file:
        file.write(_line(record))


def replace(folder: Path, records: Iterable[Record]) -> None:
    draft = folder / f".{RECORDS_FILE}"
    draft.write_text("".join(map(_line, records)), encoding="utf-8")
    draft.replace(folder / RECORDS_FILE)


def write_csv(folder: Path, records: Sequence[Record]) -> None:
    """A flat row for each run: every field but the plan and the traceback."""
    rows = [_flat(record) for record in records]
    leading = ["experiment", "sweep", *(name for each in records for name in each.parameters)]
    columns = dict.fromkeys([*leading, *(name for row in rows for name in row)])
    with open(folder / CSV_FILE, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        writer.writerows(rows)


def written_files(folder: Path, experiment: str) -> list[Path]:
    """The files in a folder that this experiment and its report would write."""
    named = (RECORDS_FILE, CSV_FILE, REPORT_FILE, DASK_REPORT_FILE)
    figures = [path for kind in FIGURE_FORMATS for path in folder.glob(f"{experiment}-*.{kind}")]
    return [folder / name for name in named if (folder / name).exists()] + figures


def _parse(values: dict[str, Any], path: Path) -> Record:
    if values["format"] > FORMAT:
        raise InputError(
            f"{path} has format {values['format']}, and this release reads up to {FORMAT}. "
            "Upgrade dxjoin."
        )
    return Record(**{name: value for name, value in values.items() if name in FIELDS})


def _line(record: Record) -> str:
    return json.dumps(asdict(record), default=_plain) + "\n"


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def _flat(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name in FIELDS:
        value = getattr(record, name)
        if name == "phases":
            row |= {f"phases.{phase}": seconds for phase, seconds in value.items()}
        elif name not in ("plan", "traceback"):
            for key, item in value.items() if isinstance(value, dict) else [(name, value)]:
                row[f"{name}.{key}" if key in row else key] = (
                    " ".join(map(str, item)) if isinstance(item, list) else item
                )
    return row
