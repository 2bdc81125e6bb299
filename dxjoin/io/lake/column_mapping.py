"""Finds a table's columns in a file that was written before some were renamed, added or dropped."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from dxjoin.errors import InputError

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Identity:
    """How files know a column, or a field inside one."""

    name: str
    stored_names: tuple[str, ...]
    id: int | None = None
    """Where both it and a file's field have an id, their names do not count."""
    children: tuple["Identity", ...] = ()
    """A struct's fields, a list's element, or a map's key and value."""


@dataclass(frozen=True)
class ColumnMapping:
    columns: tuple[Identity, ...]

    def stored(self, schema: pa.Schema) -> dict[str, tuple[pa.Field, pa.DataType]]:
        """Each column that the file has: its field, and its type with today's names inside."""
        fields = list(schema)
        if not any(map(_id, fields)) and self.columns and not self._has_names():
            raise InputError(
                "A file of the table has no field ids, and the table has no name mapping, "
                "so its columns cannot be told apart."
            )
        return {
            identity.name: (field, _renamed(field.type, identity))
            for field, identity in zip(fields, _matched(fields, self.columns), strict=True)
            if identity
        }

    def _has_names(self) -> bool:
        return any(identity.stored_names for identity in self.columns)


def by_name(field: pa.Field) -> Identity:
    return Identity(field.name, (field.name,), None, tuple(map(by_name, parts_of(field.type))))


def parts_of(type: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(type):
        return [type.key_field, type.item_field]
    return [type.field(i) for i in range(type.num_fields)]


def _id(field: pa.Field) -> bytes | None:
    id = (field.metadata or {}).get(_FIELD_ID)
    return None if id == b"-1" else id


def _matched(fields: Sequence[pa.Field], known: Sequence[Identity]) -> list[Identity | None]:
    by_id = {str(identity.id).encode(): identity for identity in known if identity.id is not None}
    exact = {name: identity for identity in known for name in identity.stored_names}
    spelled = {field.name for field in fields}
    # Spark ignores case, so one column may be spelled in two ways in two files.
    folded = {name.lower(): identity for name, identity in exact.items() if name not in spelled}
    return [
        by_id.get(own)
        if by_id and (own := _id(field))
        else exact.get(field.name) or folded.get(field.name.lower())
        for field in fields
    ]


def _renamed(type: pa.DataType, identity: Identity) -> pa.DataType:
    """The same layout in memory. A dropped field gets a name that the table cannot have."""
    parts = parts_of(type)
    if not parts or not identity.children:
        return type
    if pa.types.is_struct(type):
        return pa.struct(
            part.with_name(own.name).with_type(_renamed(part.type, own))
            if own
            else part.with_name(f"\0{part.name}")
            for part, own in zip(parts, _matched(parts, identity.children), strict=True)
        )
    parts = [
        part.with_type(_renamed(part.type, own))
        for part, own in zip(parts, identity.children, strict=False)
    ]
    if pa.types.is_map(type):
        return pa.map_(*parts)
    if pa.types.is_large_list(type):
        return pa.large_list(*parts)
    return pa.list_(*parts) if pa.types.is_list(type) else type


def bare(type: pa.DataType) -> pa.DataType:
    """The type without a format's notes. Any field may be null, as after an outer join."""
    parts = [(part.name, bare(part.type)) for part in parts_of(type)]
    if pa.types.is_struct(type):
        return pa.struct(parts)
    if pa.types.is_map(type):
        return pa.map_(parts[0][1], parts[1][1])
    if pa.types.is_large_list(type):
        return pa.large_list(parts[0][1])
    return pa.list_(parts[0][1]) if pa.types.is_list(type) else type
