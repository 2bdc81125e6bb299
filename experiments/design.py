"""What an experiment declares. The sweep does the rest."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from generators import Dataset
from reports.cells import Results
from reports.questions import Question, leaders

BUDGET = 240
"""The seconds that an experiment takes unless it is told otherwise."""


@dataclass(frozen=True)
class Trial:
    """What one run gets: each table's folder, and a path that does not exist yet for its result."""

    tables: Mapping[str, str]
    output: str
    seed: int
    context: Any = None


@dataclass(frozen=True)
class Variant:
    """One way to compute a case's result.

    `run` writes Parquet to `trial.output`, and returns what it measured by the names of
    `Record`'s fields. These replace the sweep's own measurements, and other names go to `extra`.
    A run that returns a `checksum` or a `status` need not write anything.
    """

    name: str
    run: Callable[[Trial], Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """One point of a sweep. Its parameters are JSON values, and tell it from the sweep's others.

    Cases with equal datasets share the files. With no dataset, the variants bring
    their own data and check their own answers. `setting` is entered around the case's runs, and
    what it yields is each trial's `context`. `facts` is called once, and every record's `extra`
    gets what it returns. A case that is not `timed` is there for its counts, and is visited once.
    """

    sweep: str
    parameters: Mapping[str, Any]
    dataset: Dataset | None
    variants: Sequence[Variant]
    setting: Callable[[Trial], AbstractContextManager[Any]] = lambda _: nullcontext()
    facts: Callable[[Trial], Mapping[str, Any]] = lambda _: {}
    timed: bool = True


@dataclass(frozen=True)
class Experiment:
    """`cases` turns the command line into cases, and `flags` adds to that command line.

    With a `budget` in seconds, the sweep goes round the whole grid twice, and spends the time that
    is left on the `questions` that are still open. With none it takes the cases one by one, and
    runs a variant `repeats` times, or fewer if that would take over `patience` seconds.

    With `workers` 0, work runs in this process. `cluster` replaces the usual way to get a Client.
    """

    name: str
    description: str
    cases: Callable[[Namespace], Sequence[Case]]
    flags: Callable[[ArgumentParser], None] = lambda _: None
    repeats: int = 5
    patience: float = 10
    workers: int = 2
    cluster: Callable[[Namespace], AbstractContextManager[Any]] | None = None
    budget: float | None = None
    questions: Callable[[Results], Sequence[Question]] = leaders
