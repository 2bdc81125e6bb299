"""Opens whatever a user gives as a table."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from dxjoin.errors import InputError, OptionError, suggest
from dxjoin.io import lake, schemas
from dxjoin.io.arrow_stream import is_stream, open_stream
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.files import File, Location
from dxjoin.io.frames.dask_source import open_dask
from dxjoin.io.frames.frame_source import open_frame
from dxjoin.io.listing import Info, is_pattern, recalled
from dxjoin.io.parquet.parquet_source import ParquetSource
from dxjoin.io.partitioned import open_partitioned
from dxjoin.io.places import explained, is_bucket, locate, url_of
from dxjoin.io.source import Source, TaskMap
from dxjoin.io.table_formats import table_around

_LAKES = ("delta", "iceberg")
_FORMATS = ("parquet", "csv", "tsv", "jsonl", *_LAKES)
_OTHER_NAMES = {"json": "jsonl", "ndjson": "jsonl"}


def open_source(
    data: Any,
    *,
    run: TaskMap,
    format: str | None = None,
    name: str | None = None,
    types: Mapping[str, Any] | None = None,
    version: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **csv_options: Any,
) -> Source:
    """A path, folder, glob, URL, list of those, or frame as a source. A frame's name is empty."""
    overrides = schemas.parse_overrides(types)
    format = _checked(format)
    if format == "tsv":
        format, csv_options["separator"] = "csv", csv_options.get("separator") or "\t"
    options = CsvOptions.checked(csv_options)
    paths = data if isinstance(data, list | tuple) else [data]
    kind = format if format in _LAKES else lake.kind_of(data)
    location, probed, known = None, False, None
    if not kind and all(isinstance(path, str | os.PathLike) for path in paths):
        places = (locate(x, lake.for_fsspec(os.fspath(x), storage_options)) for x in paths)
        location = Location(tuple(places), format)
        if len(paths) == 1:
            path, seen = location.places[0][1], dict[str, list[Info]]()
            kind, data = _lake_at(location, seen), paths[0]
            probed, known = not is_pattern(path), recalled(path, seen)
    if kind:
        return lake.open_lake(
            kind,
            data,
            run=run,
            name=name,
            version=version,
            overrides=overrides,
            storage_options=storage_options,
        )
    if version is not None:
        raise OptionError("version= applies only to the root of a Delta or Iceberg table.")
    if location:
        name, (format, files) = name or location.name, location.list(probed, known)
        if format == "parquet" and (
            large := open_partitioned(name, location, files, overrides, run)
        ):
            return cast(Source, large)
        return _Opener(location, name, overrides, options, run).open(format, files)
    if hasattr(data, "__dask_graph__") and hasattr(data, "_meta") and hasattr(data, "expr"):
        return cast(Source, open_dask(data, name or "", overrides))
    if is_stream(data):
        return open_stream(data, name or "", overrides)
    return open_frame(data, name or "", overrides)


def _checked(format: Any) -> str | None:
    if format is None:
        return None
    format = str(format).lower()
    if _OTHER_NAMES.get(format, format) not in _FORMATS:
        raise OptionError(f"There is no format {format!r}. {suggest(format, _FORMATS)}")
    return _OTHER_NAMES.get(format, format)


def _lake_at(location: Location, seen: dict[str, list[Info]]) -> str | None:
    """The kind of table whose root this is. A place inside a table is refused."""
    [(fs, path)] = location.places
    with explained(InputError, f"Cannot read {url_of(fs, path)}"):
        table = table_around(fs, [path], seen)
    if table is None:
        return None
    if table.format.lower() in _LAKES and table.is_at(fs, path):
        return table.format.lower()
    raise table.unreadable(url_of(fs, path))


@dataclass(frozen=True)
class _Opener:
    location: Location
    name: str
    overrides: schemas.Overrides
    options: CsvOptions
    run: TaskMap

    def open(self, format: str, files: tuple[File, ...]) -> Source:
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
        (fs, path), *others = self.location.places
        in_folder = is_bucket(fs) and not others and opened[0].path.startswith(f"{path}/")
        known = {"name": path, "type": "directory"} if in_folder else None
        format, files = self.location.list(probed=True, known=known)
        if files == opened:
            return source
        fresh = self.open(format, files)
        now = {field.name: field.type for field in fresh.schema}
        for field in source.schema:
            if now.get(field.name) != field.type:
                raise InputError(
                    f"{files[0].url} has changed since it was scanned: column {field.name!r} is "
                    f"{now.get(field.name, 'gone')}, and was {field.type}. Scan it again."
                )
        return fresh
