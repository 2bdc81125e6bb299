"""What an engine is asked to do, in a form that each can translate for itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from experiments.peers.inputs import Store, Tables
from generators import Joins


@dataclass(frozen=True)
class Step:
    table: str
    on: tuple[str, ...]
    how: str = "inner"


@dataclass(frozen=True)
class Joined:
    """Joins in written order, then perhaps a sort, or `total`: the sum of a column by `group_by`.

    Only the keys have the same name in two tables.
    """

    first: str
    steps: tuple[Step, ...]
    group_by: str | None = None
    summed: str | None = None
    sort_by: str | None = None

    @property
    def sql(self) -> str:
        joins = (f"{s.how} join {s.table} using ({', '.join(s.on)})" for s in self.steps)
        tables = " ".join([self.first, *joins])
        if self.group_by:
            outputs = f"{self.group_by}, sum({self.summed}) as total"
            return f"select {outputs} from {tables} group by {self.group_by}"
        return f"select * from {tables}" + (f" order by {self.sort_by}" if self.sort_by else "")


@dataclass(frozen=True)
class Tpch:
    number: int

    @property
    def sql(self) -> str:
        return (files("experiments") / "tpch" / f"q{self.number:02}.sql").read_text()


@dataclass(frozen=True)
class Tpcds:
    """Its text is read from the user's copy of the benchmark's queries."""

    sql: str


@dataclass(frozen=True)
class Spelled:
    """A query that engines may spell in several ways. dxjoin is given only the plain `sql`."""

    name: str
    sql: str
    for_duckdb: tuple[str, ...] = ()


Query = Joined | Tpch | Tpcds | Spelled


@dataclass(frozen=True)
class Job:
    """One run. With no `output` folder the result comes back in memory.

    `source` is parquet, csv, or frame: Parquet that is loaded into pandas before the clock starts.
    """

    query: Query
    tables: Tables
    output: str | None = None
    source: str = "parquet"
    options: dict[str, Any] = field(default_factory=dict)
    spelling: int = 0
    """Which of the engine's ways to write a `Spelled` query."""


@dataclass(frozen=True)
class Workload:
    """`tables` makes the inputs. With a `dataset`, the answer is known without running anything."""

    query: Query
    tables: Callable[[Store], Tables]
    to_parquet: bool = True
    dataset: Joins | None = None
    memory_limit: int | None = None
    writer: str | None = None
    """One of `WRITERS`, which the inputs are first written again by."""
    source: str = "parquet"
    options: dict[str, Any] = field(default_factory=dict)
