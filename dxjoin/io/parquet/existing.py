"""The Parquet folder that a result is added to: whether the result fits, and what it replaces."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError, OutputError
from dxjoin.io import hive, schemas
from dxjoin.io.files import File, data_files, natural
from dxjoin.io.parquet.parquet_source import ParquetSource
from dxjoin.io.places import at_once
from dxjoin.io.source import Writer, Written
from dxjoin.kernels.rows import Rows

_WRITE_TAG = re.compile(r"(?:^|/)part-[0-9]{5,}-([0-9a-f]{8})\.parquet$")


@dataclass(frozen=True)
class Existing:
    url: str
    files: Mapping[str, File]
    """By their paths within the folder."""
    schema: pa.Schema | None
    """None if there are no files."""
    has_rows: bool

    @classmethod
    def read(cls, url: str, held: Mapping[str, File]) -> "Existing":
        data = set(data_files(list(held.values()), "parquet"))
        if held and not data:
            other = next(iter(held.values())).url
            raise OutputError(f"Cannot add to {url}: it has no Parquet files, but has {other}.")
        files = {name: held[name] for name in sorted(held, key=natural) if held[name] in data}
        if not files:
            return cls(url, {}, None, False)
        writes: dict[str, File] = {}  # The files of one write are alike, so the first will do.
        for name, file in files.items():
            writes.setdefault(tag[1] if (tag := _WRITE_TAG.search(name)) else name, file)
        listed = list(writes.values())
        try:
            source = ParquetSource(
                url,
                listed,
                {},
                lambda _, function, items: at_once(listed[0].fs, function, items),
                lambda source: source,
            )
        except InputError as error:
            raise OutputError(f"Cannot add to {url}. {error}") from None
        return cls(url, files, source.schema, source.rows() > 0)

    @property
    def placeholders(self) -> list[str]:
        """An empty result leaves a file outside the Hive folders, just to hold its schema."""
        return [] if self.has_rows else [name for name in self.files if "/" not in name]

    def fitted(self, schema: pa.Schema, keys: Sequence[str]) -> list[tuple[int, pa.Field]]:
        """For each column that is there, its position in the result and how to write it."""
        if self.schema is None:
            return list(enumerate(schema))
        self._check_layout(keys)
        spelling = {name.lower(): name for name in self.schema.names}
        spelling |= {name: name for name in self.schema.names}
        given = {
            spelling.get(name, spelling.get(name.lower(), name)): position
            for position, name in enumerate(schema.names)
        }
        if len(given) < len(schema):
            raise self._misfit("two of the result's columns differ only in case. Rename one")
        if extra := [name for name in given if name not in self.schema.names]:
            raise self._misfit(f"it has no column {extra[0]!r}. Drop that from the result")
        fields = []
        for field in self.schema:
            described = types.describe(field.type)
            if field.name not in given:
                raise self._misfit(
                    f"the result lacks its column {field.name!r}. Add that, as in "
                    f"with_columns({field.name}='NULL')"
                )
            own = schema.field(given[field.name]).type
            if not (types.is_null(field.type) or holds(field.type, own)):
                raise self._misfit(
                    f"its column {field.name!r} is {described}, and the result's is "
                    f"{types.describe(own)}. Cast that to {described}"
                )
            stored = pa.field(field.name, own if types.is_null(field.type) else field.type)
            fields.append((given[field.name], stored))
        return fields

    def partitions(self, keys: Sequence[pa.Field]) -> dict[str, list[str]]:
        """The files of each partition, by its folders as dxjoin spells them."""
        names = [name for name in self.files if "/" in name and keys]
        found: dict[str, list[str]] = {}
        if names:
            spelled = hive.respelled([self.files[name] for name in names], keys)
            for name, folder in zip(names, spelled, strict=True):
                found.setdefault(folder, []).append(name)
        return found

    def _check_layout(self, keys: Sequence[str]) -> None:
        wanted, placeholders = [key.lower() for key in keys], set(self.placeholders)
        for name, file in self.files.items():
            own = hive.keys(file)
            if name not in placeholders and [key.lower() for key in own] != wanted:
                fix = f"Give partition_by={own}" if own else "Leave partition_by out"
                place = posixpath.dirname(name) or "no partition"
                raise self._misfit(f"it has files in {place}. {fix}")

    def _misfit(self, reason: str) -> OutputError:
        return OutputError(f"The result does not fit {self.url}: {reason}. Nothing was written.")


def write_fitted(
    writer: Writer,
    given: pa.Schema,
    columns: Sequence[tuple[int, pa.Field]],
    rows: Iterator[Rows],
    names: Sequence[str],
) -> Written:
    """Writes the result's rows as `Existing.fitted` said."""
    widened = {
        names[position]: (given.field(position).type, field)
        for position, field in columns
        if types.storage(field.type) != types.storage(given.field(position).type)
    }

    def widen(part: Rows) -> Rows:
        frame = part.frame(names)
        return Rows.of(
            frame.with_columns(
                schemas.conform(types.from_series(frame[id], own), field, "the result").alias(id)
                for id, (own, field) in widened.items()
            )
        )

    ordered = [names[position] for position, _ in columns]
    return writer(map(widen, rows) if widened else rows, ordered)


def holds(stored: pa.DataType, given: pa.DataType) -> bool:
    """Whether every value of the given type is one of the stored type."""
    union = types.union_type(stored, given)
    return union is not None and types.plain(union) == types.plain(stored)
