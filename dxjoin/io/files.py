"""Finds an input's files, on disk or at an fsspec URL, and notices when one changes."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import has_magic
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dxjoin.errors import DxjoinError, InputError, OptionError, suggest

PARQUET_SUFFIX = re.compile(r"\.(parquet|parq|pq|pqt)$", re.I)
CSV_SUFFIX = re.compile(r"\.(csv|tsv|tab|psv)(\.(gz|zip|bz2|xz))?$", re.I)
COMPRESSED_SUFFIX = re.compile(r"\.(gz|zip|bz2|xz)$", re.I)
_SUFFIXES = {"parquet": PARQUET_SUFFIX, "csv": CSV_SUFFIX}
_HIVE_NAME = re.compile(r"/(part-|[0-9])[^./]*$")
_MAYBE_TEXT = re.compile(r"(?!readme|licen[cs]e)[^.]*(.*\.(txt|dat|tbl|\d+))?(\.(gz|zip))?$", re.I)
_STAMPS = ("size", "mtime", "ino", "ETag", "etag", "generation", "last_modified")


@dataclass(frozen=True)
class File:
    fs: AbstractFileSystem
    path: str
    size: int
    stamp: tuple[Any, ...]
    folders: tuple[str, ...] = ()
    """The folders between the input's root and the file, where Hive keeps partition values."""

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def url(self) -> str:
        return url_of(self.fs, self.path)

    def open(self) -> IO[bytes]:
        return open(self.path, "rb") if self.local else self.fs.open(self.path, "rb")

    def check(self) -> None:
        """Raise unless this is still the file that was listed."""
        try:
            same = _stamp(self._info()) == self.stamp
        except FileNotFoundError:
            same = False
        if not same:
            raise InputError(
                f"{self.url} changed or went missing while the query ran. Run it again; on a "
                "cluster, every worker must see the same file at that path."
            )

    def _info(self) -> Mapping[str, Any]:
        if not self.local:
            return self.fs.info(self.path)
        found = os.stat(self.path)  # It is asked for each column, and fsspec takes 5 times as long.
        return {"size": found.st_size, "mtime": found.st_mtime, "ino": found.st_ino}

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


@contextmanager
def explained(error_type: type[DxjoinError], doing: str) -> Iterator[None]:
    """Turns the many errors of file systems and decoders into one line."""
    try:
        yield
    except (DxjoinError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise error_type(f"{doing}: {cause.splitlines()[0].rstrip('.')}.") from error


def locate(
    path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None
) -> tuple[AbstractFileSystem, str]:
    """The file system of a path or URL, and the absolute path within it."""
    text = os.fspath(path)
    if not text:
        raise OptionError("The path is empty. Give a file, a folder or a URL.")
    if "://" not in text:
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(text))
    with explained(OptionError, f"Cannot use {text.partition('://')[0]}:// URLs"):
        # A cached listing would hide a file that changed.
        fs, inner = url_to_fs(text, **{"use_listings_cache": False, **(storage_options or {})})
    return fs, inner.rstrip("/")


def url_of(fs: AbstractFileSystem, path: str) -> str:
    return path if isinstance(fs, LocalFileSystem) else fs.unstrip_protocol(path)


def is_marker(name: str) -> bool:
    """Whether writers use this name for something other than data, as in _SUCCESS and .p0.crc."""
    return (
        name.startswith(".") or name.endswith("$folder$") or (name[:1] == "_" and "=" not in name)
    )


@dataclass(frozen=True)
class Location:
    """Where a table is: files, folders and glob patterns."""

    places: tuple[tuple[AbstractFileSystem, str], ...]
    format: str | None

    @property
    def name(self) -> str:
        """The stem of the file or folder."""
        path = _before_pattern(*self.places[0]) if len(self.places) == 1 else self._shared_folder()
        name = COMPRESSED_SUFFIX.sub("", posixpath.basename(path))
        return posixpath.splitext(name)[0]

    def list(self) -> tuple[str, tuple[File, ...]]:
        """The format and the data files, as they are now."""
        files: list[File] = []
        shared = self._shared_folder() if len(self.places) > 1 else None
        for fs, path in self.places:
            with explained(InputError, f"Cannot read {url_of(fs, path)}"):
                files += self._expand(fs, path, shared)
        return self.format or _one_format(files), tuple(files)

    def _shared_folder(self) -> str:
        return posixpath.commonpath(
            [posixpath.dirname("/" + p.lstrip("/")) for _, p in self.places]
        )

    def _expand(self, fs: AbstractFileSystem, path: str, root: str | None) -> Sequence[File]:
        try:
            matches, named = [fs.info(path) | {"name": path}], True
        except FileNotFoundError:
            matches, named = _glob(fs, path), False
        depth = len((root or _before_pattern(fs, path, named)).rstrip("/").lstrip("/").split("/"))
        depth -= root == "/"
        found = {info["name"]: info for match in matches for info in _walk(fs, match)}
        files = [
            File(fs, name, info["size"], _stamp(info), tuple(name.lstrip("/").split("/")[depth:-1]))
            for name, info in sorted(found.items(), key=lambda item: _natural(item[0]))
        ]
        if named and matches[0]["type"] != "directory":
            if matches[0]["type"] != "file":
                raise InputError(f"{path} is a pipe or a device. Save its data to a file first.")
            return files
        if data := _data_files(files, self.format) or (not named and not self.format and files):
            return data
        raise InputError(f"{url_of(fs, path)} holds no {self.format or 'Parquet or CSV'} files.")


def _before_pattern(fs: AbstractFileSystem, path: str, named: bool = False) -> str:
    while not named and has_magic(path) and not fs.exists(path):
        path = posixpath.dirname(path)
    return path


def _glob(fs: AbstractFileSystem, pattern: str) -> list[dict[str, Any]]:
    if not has_magic(pattern):
        folder, name = posixpath.split(pattern)
        beside = fs.ls(folder, detail=False) if folder and fs.isdir(folder) else []
        names = [posixpath.basename(path) for path in beside]
        hint = suggest(name, [name for name in names if not is_marker(name)])
        hint = hint if hint.endswith("?") else "Check the path."
        raise InputError(f"{url_of(fs, pattern)} does not exist. {hint}")
    root = _before_pattern(fs, pattern)
    escaped = re.sub(r"[*?[]", r"[\g<0>]", root) + pattern[len(root) :]
    matches = [
        info
        for name, info in fs.glob(escaped, detail=True).items()
        if not any(map(is_marker, name[len(root) :].split("/")))
    ]
    if not matches:
        raise InputError(f"No files match {url_of(fs, pattern)}. Check the pattern.")
    return matches


def _walk(fs: AbstractFileSystem, info: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if info.get("islink"):
        info = fs.info(info["name"])
    if info["type"] != "directory":
        yield info
        return
    folder = info["name"].rstrip("/")
    for entry in fs.ls(folder, detail=True):
        name = posixpath.basename(entry["name"].rstrip("/"))
        if name in ("_delta_log", ".hoodie"):
            raise InputError(
                f"{url_of(fs, folder)} is a Delta or Hudi table, so its files include deleted "
                "rows. Read it with that format's library, and pass the frame."
            )
        if not is_marker(name) and entry["name"].rstrip("/") != folder:
            yield from _walk(fs, entry)


def _data_files(files: Sequence[File], format: str | None) -> list[File]:
    """Those of a folder's files that hold the table, rather than notes or backups."""
    named = {kind: suffix for kind, suffix in _SUFFIXES.items() if format in (None, kind)}

    def is_named(file: File) -> bool:
        return any(suffix.search(file.path) for suffix in named.values())

    if any(map(is_named, files)):
        return [file for file in files if is_named(file) or _HIVE_NAME.search(file.path)]
    others = [file for file in files if not any(x.search(file.path) for x in _SUFFIXES.values())]
    parquet = [] if format == "csv" else [file for file in others if _format(file) == "parquet"]
    if parquet or format == "parquet":
        # A damaged file must fail the read, not be left out.
        found = set(parquet)
        return [file for file in others if file in found or _HIVE_NAME.search(file.path)]
    return [file for file in others if _MAYBE_TEXT.match(posixpath.basename(file.path))]


def _format(file: File) -> str | None:
    for format, suffix in _SUFFIXES.items():
        if suffix.search(file.path):
            return format
    with explained(InputError, f"Cannot read {file.url}"):
        return "parquet" if file.size and file.fs.cat_file(file.path, 0, 4) == b"PAR1" else None


def _one_format(files: Sequence[File]) -> str:
    examples = {_format(file): file for file in files}
    if "parquet" in examples and "csv" in examples:
        raise InputError(
            f"{examples['parquet'].url} is Parquet but {examples['csv'].url} is CSV. "
            "Choose with format='parquet' or format='csv', or use a pattern such as *.parquet."
        )
    return "parquet" if "parquet" in examples else "csv"


def _stamp(info: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(info.get(key) for key in _STAMPS)


def _natural(path: str) -> list[Any]:
    """A sort key that puts part.2 before part.10."""
    return [(int(s), s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", path))]
