"""The same tables, in files as other programs write them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Writer:
    group_rows: int
    settings: dict[str, Any] = field(default_factory=dict)
    file_for_each_group: bool = False

    def copy(self, source: Path, folder: Path) -> None:
        folder.mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda file: self._copy(file, folder), source.glob("*.parquet")))

    def _copy(self, file: Path, folder: Path) -> None:
        writer = None
        for number, group in enumerate(self._groups(file)):
            if writer is None or self.file_for_each_group:
                if writer:
                    writer.close()
                path = folder / f"{file.stem}-{number:05}.parquet"
                writer = pq.ParquetWriter(path, group.schema, **self.settings)
            writer.write_table(group, self.group_rows)
        if writer:
            writer.close()

    def _groups(self, file: Path) -> Iterator[pa.Table]:
        """Neither Spark nor pandas declares that a column has no nulls."""
        reader = pq.ParquetFile(file)
        schema = pa.schema((x.name, without_views(x.type)) for x in reader.schema_arrow)
        for batch in reader.iter_batches(self.group_rows, use_threads=False):
            yield pa.table(batch).cast(schema)


def without_views(type: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_string_view(type) else type


WRITERS = {
    "zstd": Writer(2**17, {"compression": "zstd", "store_decimal_as_integer": True}),
    "spark": Writer(
        250_000,
        {
            "data_page_size": 2**16,
            "store_decimal_as_integer": True,
            "store_schema": False,
            "write_page_index": True,
            "write_page_checksum": True,
        },
        file_for_each_group=True,
    ),
    "pandas": Writer(2**20),
}
