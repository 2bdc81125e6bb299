"""Opens an Iceberg table by its path, where no catalog says which metadata file is current."""

import posixpath
import re
from collections import Counter
from typing import Any

from fsspec import AbstractFileSystem
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable, Table

from dxjoin.errors import InputError
from dxjoin.io.files import url_of
from dxjoin.io.lake.snapshot import METADATA_FILE

_NUMBER = re.compile(r"v?([0-9]+)[-.]")


class _OneFileSystem(FsspecFileIO):
    """Has pyiceberg read through the file system that the user's `storage_options` made."""

    def __init__(self, fs: AbstractFileSystem) -> None:
        super().__init__({})
        self._fs = fs

    def get_fs(self, scheme: str, hostname: str | None = None) -> AbstractFileSystem:
        return self._fs


def table_at(fs: AbstractFileSystem, path: str) -> Table:
    """The table of a metadata file, or the latest in a table's folder."""
    io = _OneFileSystem(fs)

    def load(file: str) -> Table:
        url = url_of(fs, file)
        metadata: Any = FromInputFile.table_metadata(io.new_input(url))
        name = posixpath.basename(metadata.location.rstrip("/"))
        return StaticTable((name,), metadata, url, io, NoopCatalog(name))

    if METADATA_FILE.search(path):
        return load(path)
    files = [
        (int(found[1]), file)
        for file in fs.ls(posixpath.join(path, "metadata"), detail=False)
        if METADATA_FILE.search(file) and (found := _NUMBER.match(posixpath.basename(file)))
    ]
    if not files:
        raise ValueError("it has no numbered metadata file")
    highest, newest = max(files)
    table = load(newest)
    # Two files have one number after a commit that lost a race, or if a table was dropped and
    # another made in its place. The first is harmless once a later commit has been made.
    counts = Counter(number for number, _ in files)
    for number, file in files:
        rival = counts[number] > 1 and file != newest
        if rival and (
            number == highest or load(file).metadata.table_uuid != table.metadata.table_uuid
        ):
            raise InputError(
                f"Only its catalog knows which metadata file of {url_of(fs, path)} is current. "
                "Pass catalog.load_table(...), or the path of that file."
            )
    return table
