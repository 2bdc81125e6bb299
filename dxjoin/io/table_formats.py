"""Recognises the tables that keep a log of their live files, and so must not be taken as files."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem

from dxjoin.errors import InputError, OutputError
from dxjoin.io.places import at_once, is_bucket, is_local, is_web, short_listing, slashed, url_of

_LOGS = {
    "_delta_log": "Delta",
    "metadata": "Iceberg",
    ".hoodie": "Hudi",
    "_spark_metadata": "Spark streaming",
}
_ICEBERG_METADATA = re.compile(r"(v?\d+|\d+-.*|[0-9a-f-]{32,})(\.gz)?\.metadata\.json(\.gz)?")
_MOST_PROBED_PARTITIONS = 8


@dataclass(frozen=True)
class LoggedTable:
    format: str
    url: str

    def unreadable(self, url: str) -> InputError:
        if self.format in ("Delta", "Iceberg"):
            fix = f"Scan {self.url} on its own, and filter it."
        else:
            fix = "Read it with its own library, and pass the frame."
        return InputError(
            f"Cannot read {url} as plain files: {self._named}, so they may include rows that "
            f"are deleted or not committed. {fix}"
        )

    def unwritable(self, url: str) -> OutputError:
        return OutputError(
            f"Cannot write {url}: {self._named}, which only its own library may change. "
            "Choose another path."
        )

    def is_at(self, fs: AbstractFileSystem, path: str) -> bool:
        if is_local(fs):
            return os.path.realpath(path) == os.path.realpath(self.url)
        return url_of(fs, path) == self.url

    @property
    def _named(self) -> str:
        return f"{self.url} is {'an' if self.format == 'Iceberg' else 'a'} {self.format} table"


def table_among(fs: AbstractFileSystem, paths: Iterable[str]) -> LoggedTable | None:
    """A table whose log is one of these listed paths, or holds one."""
    for path in paths:
        if "_delta_log" in path or "metadata" in path or ".hoodie" in path:
            names = path.split("/")
            for depth, name in enumerate(names):
                inside = "/".join(names[depth + 1 :])
                if name in _LOGS and (name != "metadata" or _ICEBERG_METADATA.fullmatch(inside)):
                    return LoggedTable(_LOGS[name], url_of(fs, "/".join(names[:depth])))
    return None


def table_around(
    fs: AbstractFileSystem, folders: Iterable[str], seen: dict[str, list[Any]] | None = None
) -> LoggedTable | None:
    """The nearest table whose root is one of these folders or above one, also through links.

    Whatever folders it lists whole on the way are put in `seen`.
    """
    starts = {folder for folder in folders if not is_web(folder)}
    if is_local(fs):
        starts |= {slashed(os.path.realpath(folder)) for folder in starts}
    roots: set[str] = set()
    for folder in starts:
        while folder and folder not in roots:
            roots.add(folder)
            folder = posixpath.dirname(folder)
    # Each probe of a server is a request, and Hive partitions are hardly ever roots.
    partitions = sorted(root for root in roots if "=" in posixpath.basename(root))
    if not is_local(fs):
        roots -= {*partitions[_MOST_PROBED_PARTITIONS:]}
    ordered = sorted(roots, reverse=True)
    pages = dict(zip(ordered, at_once(fs, partial(short_listing, fs), ordered), strict=True))
    listed = {root: page for root, page in pages.items() if page is not None}
    if seen is not None:
        seen.update(listed)
    names = {info["name"] for page in listed.values() for info in page}
    places = [
        (root, x) for root in ordered for x in _LOGS if root not in listed or f"{root}/{x}" in names
    ]
    logs = at_once(fs, lambda place: _log(fs, *place, posixpath.join(*place) in names), places)
    return table_among(fs, (path for log in logs for path in log))


def _log(fs: AbstractFileSystem, root: str, name: str, exists: bool) -> list[str]:
    """The log's folder and files, if there is one. What may not be listed is none."""
    folder = posixpath.join(root, name)
    if exists and name != "metadata":
        return [folder]
    with suppress(OSError):
        if is_bucket(fs):
            return fs.find(root, prefix=f"{name}/")
        if os.path.isdir(folder) if is_local(fs) else fs.isdir(folder):
            return fs.ls(folder, detail=False) if name == "metadata" else [folder]
    return []
