"""The seven statistics that the study samples from a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from dxjoin.execution.outline import Outline
from dxjoin.execution.run import running
from dxjoin.execution.stages.scan_stages import selection_of
from dxjoin.expr.tree import Column
from dxjoin.io.source import Source
from dxjoin.options import Options
from dxjoin.plan.logical import Scan


@dataclass(frozen=True)
class TableStatistics:
    name: str
    bytes: int
    blocks: int
    tuples: int
    distinct: dict[str, int]
    sampled_rows: int

    @property
    def bytes_per_block(self) -> float:
        return self.bytes / max(self.blocks, 1)

    @property
    def bytes_per_tuple(self) -> float:
        return self.bytes / max(self.tuples, 1)


def statistics(source: Source, keys: Sequence[str], options: Options) -> TableStatistics:
    columns = {field.name: Column.new(field.name, field.type) for field in source.schema}
    scan = Scan(source, source.name, tuple((column, name) for name, column in columns.items()))

    with running(options, Outline()) as executor:
        profile = executor.measurer([scan], {columns[key] for key in keys}, [])[scan]
        if held := executor.inputs.held(scan):
            size, blocks = held.bytes, len(held.homes)
        else:
            current = executor.inputs.source(scan)
            splits = current.splits(selection_of(scan), max(current.rows(), 1))
            size, blocks = sum(split.bytes for split in splits), current.blocks()
        distinct = {key: round(profile.distinct((columns[key],))) for key in keys}
        sampled = profile.sample.frame.height if profile.sample else 0
        return TableStatistics(source.name, size, blocks, round(profile.rows), distinct, sampled)
