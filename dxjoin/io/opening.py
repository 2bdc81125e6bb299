"""Opens whatever a user gives as a table."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from dxjoin.errors import InputError, OptionError, suggest
from dxjoin.io import schemas
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.files import File, Location, locate
from dxjoin.io.frames.dask_source import open_dask
from dxjoin.io.frames.frame_source import open_frame
from dxjoin.io.parquet.parquet_source import ParquetSource
from dxjoin.io.source import Source, TaskMap

_FORMATS = ("parquet", "csv", "tsv")


def open_source(
    data: Any,
    *,
    run: TaskMap,
    format: str | None = None,
    name: str | None = None,
    types: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    version: Any = None,
    **csv_options: Any,
) -> Source:
    """A path, folder, glob, URL, list of those, or frame as a source. A frame's name is empty."""
    overrides = schemas.parse_overrides(types)
    given = {x: value for x, value in csv_options.items() if value is not None or x == "quote"}
    if format is not None and (format := str(format).lower()) not in _FORMATS:
        raise OptionError(f"There is no format {format!r}. {suggest(format, _FORMATS)}")
    if format == "tsv":
        format, given = "csv", {"separator": "\t"} | given
    options = CsvOptions.checked(given)
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths:
        raise InputError("The list of files is empty. Give at least one.")
    if all(isinstance(path, str | os.PathLike) for path in paths):
        location = Location(tuple(locate(path, storage_options) for path in paths), format)
        return _Opener(location, name or location.name, overrides, options, run).open()
    if hasattr(data, "__dask_graph__") and hasattr(data, "_meta") and hasattr(data, "expr"):
        return cast(Source, open_dask(data, name or "", overrides))
    return open_frame(data, name or "", overrides)


@dataclass(frozen=True)
class _Opener:
    location: Location
    name: str
    overrides: schemas.Overrides
    options: CsvOptions
    run: TaskMap

    def open(self) -> Source:
        return self._open(*self.location.list())

    def _open(self, format: str, files: tuple[File, ...]) -> Source:
        refresh = partial(self._refresh, files)
        if format == "csv":
            from dxjoin.io.csv.csv_source import open_csv

            return open_csv(self.name, files, self.overrides, self.options, self.run, refresh)
        if format == "jsonl":
            from dxjoin.io.json.json_source import open_json

            encoding = self.options.encoding
            return open_json(self.name, files, self.overrides, encoding, self.run, refresh)
        return ParquetSource(self.name, files, self.overrides, self.run, refresh)

    def _refresh(self, opened: tuple[File, ...], source: Source) -> Source:
        """The source again if its files have changed. A query built on it needs the same types."""
        format, files = self.location.list(probed=True)
        if files == opened:
            return source
        fresh = self._open(format, files)
        now = {field.name: field.type for field in fresh.schema}
        for field in source.schema:
            if now.get(field.name) != field.type:
                raise InputError(
                    f"{files[0].url} has changed since it was scanned: column {field.name!r} is "
                    f"{now.get(field.name, 'gone')}, and was {field.type}. Scan it again."
                )
        return fresh
