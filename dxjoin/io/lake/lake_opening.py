"""Opens a lake table. Its library is imported only then."""

import os
import sys
from datetime import UTC, datetime
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from dxjoin.errors import InputError, OptionError
from dxjoin.io import schemas
from dxjoin.io.lake import storage
from dxjoin.io.lake.snapshot import METADATA_FILE, Snapshot, Version
from dxjoin.io.source import Source, TaskMap

_LIBRARIES = {"delta": "deltalake", "iceberg": "pyiceberg"}
_CLASSES = {
    "delta": ("deltalake", "DeltaTable"),
    "iceberg": ("pyiceberg.table", "Table"),
    "dataset": ("pyarrow.dataset", "Dataset"),
}


def kind_of(data: Any) -> str | None:
    """Says delta, iceberg or dataset for a library's object, or an Iceberg metadata file."""
    if isinstance(data, str | os.PathLike):
        return "iceberg" if METADATA_FILE.search(os.fspath(data)) else None
    # An object of a library that is not imported cannot exist, so none is imported to ask.
    for kind, (module, name) in _CLASSES.items():
        if isinstance(data, getattr(sys.modules.get(module), name, ())):
            return kind
    return None


def open_lake(
    kind: str,
    data: Any,
    *,
    run: TaskMap,
    name: str | None,
    version: Any,
    overrides: schemas.Overrides,
    storage_options: storage.Options,
) -> Source:
    """The table as it is now, or at `version`. `data` is its root, or what `kind_of` knows."""
    from dxjoin.io.lake.lake_source import LakeSource

    if kind == "dataset":
        from dxjoin.io.lake.dataset import open_dataset

        if version is not None:
            raise OptionError("version applies to a Delta or Iceberg table, not to a Dataset.")
        return open_dataset(data, name or "", overrides, run)
    snapshot = _snapshot(kind, data, _checked(version), storage_options)
    return LakeSource(name or snapshot.name, snapshot, overrides, run)


def _snapshot(kind: str, data: Any, version: Version, options: storage.Options) -> Snapshot:
    if find_spec(_LIBRARIES[kind]) is None:
        raise InputError(
            f"Reading {kind.title()} tables needs {_LIBRARIES[kind]}. "
            f"Install it with: pip install 'dxjoin[{kind}]'"
        )
    if kind == "delta":
        from dxjoin.io.lake.delta import delta_snapshot

        return delta_snapshot(data, version, options)
    from dxjoin.io.lake.iceberg import iceberg_snapshot

    return iceberg_snapshot(data, version, options)


def _checked(version: Any) -> Version:
    if isinstance(version, datetime):
        return version if version.tzinfo else version.replace(tzinfo=UTC)
    if isinstance(version, Integral) and not isinstance(version, bool) and int(version) >= 0:
        return int(version)
    if version is None or isinstance(version, str):
        return version
    raise OptionError(
        f"version={version!r} is not valid: give a Delta version, an Iceberg snapshot id, "
        "branch or tag, or a datetime."
    )
