"""The report of `dxjoin stats`."""

from collections.abc import Sequence

from dask.utils import format_bytes

from dxjoin import execution, types
from dxjoin.cli.output import format_table
from dxjoin.plan.logical import Scan
from dxjoin.plan.traverse import walk
from dxjoin.query import Query


def describe(table: Query, keys: Sequence[str] | None) -> str:
    """The sizes of a scanned table, and the distinct values of its keys or of every column."""
    schema = (table.select(*keys) if keys else table).schema
    source = next(node.source for node in walk(table.node) if isinstance(node, Scan))
    countable = [field.name for field in schema if not types.is_nested(field.type)]
    found = execution.statistics(source, countable, table.settings)
    sizes = [
        ("bytes", f"{found.bytes:,} ({format_bytes(found.bytes)})"),
        ("blocks", f"{found.blocks:,}"),
        ("tuples", f"{found.tuples:,}"),
        ("bytes per block", f"{found.bytes_per_block:,.0f}"),
        ("bytes per tuple", f"{found.bytes_per_tuple:,.1f}"),
        ("sampled tuples", f"{found.sampled_rows:,}"),
    ]
    distinct = {name: f"{count:,.0f}" for name, count in found.distinct.items()}
    columns = [(f.name, types.describe(f.type), distinct.get(f.name, "")) for f in schema]
    return "\n\n".join(
        (
            format_table(("table", table.name), sizes, (False, False)),
            format_table(("column", "type", "distinct"), columns, (False, False, True)),
        )
    )
