"""Finds an input's files, on disk or at an fsspec URL, and notices when one changes."""

import os
import posixpath
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from fsspec import AbstractFileSystem

from dxjoin.errors import InputError
from dxjoin.io import listing
from dxjoin.io.places import at_once, explained, is_local, locate, url_of, without_query
from dxjoin.io.table_formats import table_around

__all__ = ["File", "Location", "explained", "locate", "url_of"]

_PACKED = r"\.(gz|zip|bz2|xz|zst)"
COMPRESSED_SUFFIX = re.compile(rf"{_PACKED}$", re.I)
PARQUET_SUFFIX = re.compile(r"\.(parquet|parq|pq|pqt)$", re.I)
CSV_SUFFIX = re.compile(rf"\.(csv|tsv|tab|psv)({_PACKED})?$", re.I)
_JSON_LINES_SUFFIX = re.compile(rf"\.(jsonl|ndjson)({_PACKED})?$", re.I)
_JSON_SUFFIX = re.compile(rf"\.(json|jsonl|ndjson)({_PACKED})?$", re.I)
_SUFFIXES = {"parquet": PARQUET_SUFFIX, "csv": CSV_SUFFIX, "jsonl": _JSON_SUFFIX}
_HIVE_NAME = re.compile(r"/(part-|[0-9])[^./]*$")
_MAYBE_TEXT = re.compile(rf"(?!readme|licen[cs]e)[^.]*(.*\.(txt|dat|tbl|\d+))?({_PACKED})?$", re.I)
_VERSIONS = ("ETag", "etag", "generation", "mtime", "last_modified")
_END_BYTES = 2**13


@dataclass(frozen=True, repr=False)
class File:
    fs: AbstractFileSystem
    path: str
    size: int
    stamp: tuple[Any, ...] | None
    """Its size, and its ETag or time. None for a file that is never rewritten."""
    folders: tuple[str, ...] = ()
    """The folders between the input's root and the file, where Hive keeps partition values."""
    etag: str | None = field(default=None, compare=False, kw_only=True)
    listed: float = field(default_factory=time.time, compare=False, kw_only=True)
    ends: int | None = field(default=None, compare=False, kw_only=True)
    """A checksum of its first and last bytes, once it has been sent to another process."""

    @classmethod
    def of(
        cls, fs: AbstractFileSystem, info: Mapping[str, Any], folders: tuple[str, ...] = ()
    ) -> "File":
        return cls(fs, info["name"], info["size"], _stamp(info), folders, etag=info.get("ETag"))

    def __repr__(self) -> str:
        return f"File({self.url!r})"

    def __getstate__(self) -> dict[str, Any]:
        if self.ends is None and self.stamp is not None and self.local:
            with suppress(OSError):
                object.__setattr__(self, "ends", self._ends())
        return self.__dict__

    @property
    def local(self) -> bool:
        return is_local(self.fs)

    @property
    def url(self) -> str:
        """For messages: it has no password and no signature."""
        return url_of(self.fs, self.path)

    @property
    def plain_path(self) -> str:
        """The path as far as its suffix."""
        return without_query(self.path)

    def open(self) -> IO[bytes]:
        if self.local:
            return open(self.path, "rb")
        return self.fs.open(self.path, "rb", block_size=2**20)

    def check(self) -> None:
        """Raise unless this is still the file that was listed."""
        try:
            same = self.stamp is None or self._is_same()
        except FileNotFoundError:
            same = False
        if not same:
            raise InputError(
                f"{self.url} changed or went missing while the query ran. Run it again; on a "
                "cluster, every worker must see the same file at that path."
            )

    def _is_same(self) -> bool:
        if not self.local:
            downloaded = hasattr(self.fs, "downloaded") and self.fs.downloaded(self.path)
            return _stamp(downloaded or self.fs.info(self.path)) == self.stamp
        found = os.stat(self.path)  # It is asked for each column, and fsspec takes 5 times as long.
        if (found.st_size, found.st_mtime) == self.stamp:
            return True
        # A worker may have its own copy, which was made at another time and not touched since.
        untouched = max(found.st_mtime, found.st_ctime) < self.listed
        return untouched and found.st_size == self.size and self._ends() == self.ends

    def _ends(self) -> int:
        with open(self.path, "rb") as stream:
            head = stream.read(_END_BYTES)
            stream.seek(max(self.size - _END_BYTES, 0))
            return zlib.crc32(head + stream.read(_END_BYTES))

    @contextmanager
    def reading(self, format: str) -> Iterator[None]:
        """Guards a read: what it gave counts only if the file is unchanged afterwards."""
        with explained(InputError, f"Cannot read {self.url} as {format}"):
            try:
                yield
            except Exception:
                self.check()
                raise
            self.check()


@dataclass(frozen=True)
class Location:
    """Where a table is: files, folders and glob patterns."""

    places: tuple[tuple[AbstractFileSystem, str], ...]
    format: str | None

    @property
    def name(self) -> str:
        """The stem of the file or folder."""
        one = len(self.places) == 1
        path = listing.before_pattern(*self.places[0]) if one else self._shared_folder()
        name = COMPRESSED_SUFFIX.sub("", posixpath.basename(without_query(path)))
        return posixpath.splitext(name.rpartition("@")[2] if "://" in path else name)[0]

    def list(
        self, probed: bool = False, known: listing.Info | None = None
    ) -> tuple[str, tuple[File, ...]]:
        """The format and the data files, as they are now.

        Unless they have been `probed`, the folders above are checked for a table's log. What is
        `known` of the only place spares the requests that would find it out.
        """
        if not self.places:
            raise InputError("The list of files is empty. Give at least one.")
        shared = self._shared_folder() if len(self.places) > 1 else None
        matches = [[known]] if known else at_once(self.places[0][0], _matches, self.places)
        if not probed:
            self._refuse_tables(matches)
        files: list[File] = []
        for (fs, path), own in zip(self.places, matches, strict=True):
            with explained(InputError, f"Cannot read {url_of(fs, path)}"):
                files += self._expand(fs, path, own, shared)
        return self.format or _one_format(files), tuple(files)

    def within(self, folder: str) -> Sequence[File]:
        """The Parquet files of one folder under the table's root."""
        [(fs, root)] = self.places
        files = _visible(fs, [{"name": folder, "type": "directory"}], len(_names(root)))
        return data_files(files, "parquet")

    def _shared_folder(self) -> str:
        paths = ("/" + without_query(path).lstrip("/") for _, path in self.places)
        return posixpath.commonpath([posixpath.dirname(path) for path in paths])

    def _refuse_tables(self, matches: Sequence[Sequence[listing.Info]]) -> None:
        folders: dict[AbstractFileSystem, set[str]] = {}
        for (fs, _), own in zip(self.places, matches, strict=True):
            folders.setdefault(fs, set()).update(
                info["name"]
                if is_local(fs) and (info["type"] == "directory" or info.get("islink"))
                else posixpath.dirname(info["name"])
                for info in own
            )
        for fs, own_folders in folders.items():
            with explained(InputError, f"Cannot read {url_of(*self.places[0])}"):
                if table := table_around(fs, own_folders):
                    raise table.unreadable(url_of(*self.places[0]))

    def _expand(
        self, fs: AbstractFileSystem, path: str, matches: Sequence[listing.Info], root: str | None
    ) -> Sequence[File]:
        named = matches[0]["name"] == path
        depth = len(_names(root or (path if named else listing.before_pattern(fs, path))))
        files = _visible(fs, matches, depth)
        if named and matches[0]["type"] != "directory":
            if matches[0]["type"] != "file":
                raise InputError(f"{path} is a pipe or a device. Save its data to a file first.")
            return files
        if data := data_files(files, self.format) or (not named and not self.format and files):
            return data
        wanted = f"{self.format} files" if self.format else "Parquet or CSV files, or JSON lines"
        raise InputError(f"{url_of(fs, path)} holds no {wanted}.")


def _matches(place: tuple[AbstractFileSystem, str]) -> list[listing.Info]:
    fs, path = place
    with explained(InputError, f"Cannot read {url_of(fs, path)}"):
        if info := listing.named(fs, path):
            return [info]
        if listing.is_pattern(path):
            return listing.glob(fs, path)
        raise listing.missing(fs, path)


def _visible(fs: AbstractFileSystem, matches: Sequence[listing.Info], depth: int) -> list[File]:
    """The files, with their folders below this depth."""
    listed = at_once(fs, lambda match: listing.visible(fs, match), matches)
    found = {info["name"]: info for own in listed for info in own}
    return [
        File.of(fs, found[name], tuple(_names(name)[depth:-1]))
        for name in sorted(found, key=natural)
    ]


def _names(path: str) -> list[str]:
    return [name for name in without_query(path).split("/") if name]


def data_files(files: Sequence[File], format: str | None) -> list[File]:
    """Those of a folder's files that hold the table, rather than notes or backups."""
    tables = [_SUFFIXES[format]] if format else [PARQUET_SUFFIX, CSV_SUFFIX]
    if named := _named(files, tables):
        return named
    others = [x for x in files if not any(s.search(x.plain_path) for s in _SUFFIXES.values())]
    parquet = [x for x in others if format in (None, "parquet") and _format(x) == "parquet"]
    if parquet or format == "parquet":
        # A damaged file must fail the read, not be left out.
        found = set(parquet)
        return [file for file in others if file in found or _HIVE_NAME.search(file.path)]
    texts = [file for file in others if _MAYBE_TEXT.match(posixpath.basename(file.plain_path))]
    # A .json file beside other data is more often a note about it than a part of it.
    if not format and (not texts or _named(files, [_JSON_LINES_SUFFIX])):
        return _named(files, [_JSON_LINES_SUFFIX]) or _named(files, [_JSON_SUFFIX])
    return texts


def _named(files: Sequence[File], suffixes: Sequence[re.Pattern[str]]) -> list[File]:
    """The files with these suffixes, if there are any, and those that Hive leaves without one."""
    fits = [any(suffix.search(file.plain_path) for suffix in suffixes) for file in files]
    pairs = zip(files, fits, strict=True) if any(fits) else ()
    return [file for file, fit in pairs if fit or _HIVE_NAME.search(file.plain_path)]


def _format(file: File) -> str | None:
    for format, suffix in _SUFFIXES.items():
        if suffix.search(file.plain_path):
            return format
    with explained(InputError, f"Cannot read {file.url}"):
        return "parquet" if file.size and file.fs.cat_file(file.path, 0, 4) == b"PAR1" else None


def _one_format(files: Sequence[File]) -> str:
    formats = zip(at_once(files[0].fs, _format, files), files, strict=True)
    examples = {format: file for format, file in formats if format}
    if len(examples) > 1:
        spelled = {"parquet": "Parquet", "csv": "CSV", "jsonl": "JSON lines"}
        one, other = [format for format in spelled if format in examples][:2]
        raise InputError(
            f"{examples[one].url} is {spelled[one]} but {examples[other].url} is {spelled[other]}. "
            f"Choose with format={one!r} or format={other!r}, or use a pattern such as *.{one}."
        )
    return next(iter(examples), "csv")


def _stamp(info: Mapping[str, Any]) -> tuple[Any, ...]:
    version = next((info[key] for key in _VERSIONS if info.get(key) is not None), None)
    # A store may quote an ETag in one answer and not in another.
    return info["size"], version.strip('"') if isinstance(version, str) else version


def natural(path: str) -> list[Any]:
    """A sort key that puts part.2 before part.10."""
    return [(int(s), s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", path))]
