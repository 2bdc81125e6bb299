"""Lists folders and patterns, as fsspec's `info` records."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import has_magic
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from dxjoin.errors import InputError, suggest
from dxjoin.io import journal
from dxjoin.io.places import at_once, is_bucket, is_local, is_web, url_of, without_query
from dxjoin.io.table_formats import table_among, table_around

Info = dict[str, Any]

_MOST_LISTINGS = 20


def is_marker(name: str) -> bool:
    """Whether writers use this name for something other than data, as in _SUCCESS and .p0.crc."""
    return (
        name.startswith(".") or name.endswith("$folder$") or (name[:1] == "_" and "=" not in name)
    )


def is_pattern(path: str) -> bool:
    return has_magic(without_query(path))


def before_pattern(fs: AbstractFileSystem, path: str) -> str:
    while is_pattern(path) and not _exists(fs, path):
        path = posixpath.dirname(path)
    return path


def _exists(fs: AbstractFileSystem, path: str) -> bool:
    try:
        return named(fs, path) is not None
    except PermissionError:
        return False


def recalled(path: str, seen: Mapping[str, list[Info]]) -> Info | None:
    """What `named` would ask a bucket for, from folders that have been listed."""
    beside = (x for x in seen.get(posixpath.dirname(path), ()) if x["name"] == path and x["size"])
    if (file := next(beside, None)) or not seen.get(path):
        return file
    return {"name": path, "type": "directory", "entries": seen[path]}


def named(fs: AbstractFileSystem, path: str) -> Info | None:
    """The file or folder of exactly this name."""
    folder = {"name": path, "type": "directory"}
    try:
        info = fs.info(path) | {"name": path}
    except FileNotFoundError:
        return None
    except PermissionError:
        # S3 hides missing keys, and so folders, from a role that may list only some prefixes.
        if is_bucket(fs) and files_under(fs, path):
            return folder
        if is_bucket(fs) and is_pattern(path):
            return None
        raise
    marks_folder = is_bucket(fs) and info["type"] == "file" and not info["size"]
    return folder if marks_folder and files_under(fs, path) else info


def files_under(fs: AbstractFileSystem, folder: str) -> dict[str, Info]:
    """Every file, hidden ones too, by its path within the folder."""
    try:
        found = fs.find(folder, detail=True)
    except PermissionError:
        # Having found nothing below it, s3fs asks for the key itself. This raises if it is more.
        if not is_bucket(fs) or fs.find(folder, prefix="."):
            raise
        return {}
    prefix = folder.rstrip("/") + "/"
    files = {
        name[len(prefix) :]: info
        for name, info in found.items()
        if name.startswith(prefix) and not name.endswith("/") and info["type"] != "directory"
    }
    # Some tools mark a folder in a bucket with an empty object of its name.
    folders = {name.rsplit("/", up)[0] for name in files for up in range(1, name.count("/") + 1)}
    return {name: info for name, info in files.items() if info["size"] or name not in folders}


def glob(fs: AbstractFileSystem, pattern: str) -> list[Info]:
    root = before_pattern(fs, pattern)
    if matches := _matches(fs, root, pattern[len(root) :].strip("/")):
        return matches
    raise InputError(f"No files match {url_of(fs, pattern)}. Check the pattern.")


def _matches(fs: AbstractFileSystem, root: str, pattern: str) -> list[Info]:
    if is_bucket(fs):
        found = _in_bucket(fs, root, pattern)
    else:
        escaped = re.sub(r"[*?[]", r"[\g<0>]", root)
        paths = fs.glob(posixpath.join(escaped, pattern), detail=True)
        found = [fs.info(name) if is_web(name) else info for name, info in paths.items()]
    return [x for x in found if not any(map(is_marker, x["name"][len(root) :].split("/")))]


def _in_bucket(fs: AbstractFileSystem, root: str, pattern: str) -> list[Info]:
    """A level at a time, so that a folder that does not match is not listed."""
    first, _, rest = pattern.partition("/")
    if "**" in first:
        fits = re.compile(f"(?:{glob_translate(pattern)})|(?:{glob_translate(pattern + '/**')})")
        return [info for name, info in files_under(fs, root).items() if fits.match(name)]
    try:
        entries = fs.ls(root, detail=True)
    except FileNotFoundError:
        return []
    entries = [x for x in entries if x["size"] or x["type"] == "directory"]  # Not folder markers.
    names = {x["name"][len(root) + 1 :].rstrip("/"): x for x in entries}
    found = [x for name, x in names.items() if name and fnmatchcase(name, first)]
    if not rest:
        return found
    folders = [x["name"].rstrip("/") for x in found if x["type"] == "directory"]
    return [x for own in at_once(fs, lambda x: _in_bucket(fs, x, rest), folders) for x in own]


def missing(fs: AbstractFileSystem, path: str) -> InputError:
    folder, name = posixpath.split(path)
    beside: list[str] = []
    with suppress(OSError):
        beside = fs.ls(folder, detail=False) if folder and not is_web(path) else []
    hint = suggest(name, [x for x in map(posixpath.basename, beside) if not is_marker(x)])
    hint = hint if hint.endswith("?") else "Check the path."
    return InputError(f"{url_of(fs, path)} does not exist. {hint}")


def visible(fs: AbstractFileSystem, match: Info) -> list[Info]:
    """The file, or the folder's files without markers and without half of a change."""
    if match.get("islink"):
        match = fs.info(match["name"])
    if match["type"] != "directory":
        return [match]
    folder = match["name"].rstrip("/")
    files, stale = _settled(fs, folder, match.get("entries"))
    links = (name for name, info in files.items() if info.get("linked"))
    if table := table_among(fs, files) or table_around(fs, links):
        raise table.unreadable(url_of(fs, folder))
    return [
        info
        for name, info in files.items()
        if info["type"] != "directory"
        and name not in stale
        and not any(map(is_marker, name[len(folder) :].split("/")))
    ]


def _settled(
    fs: AbstractFileSystem, folder: str, entries: list[Info] | None
) -> tuple[dict[str, Info], set[str]]:
    """What the folder holds, and which files are stale. A listing that met a change is redone."""

    def changed() -> int:
        """A journal comes or goes with each change."""
        return os.stat(folder).st_mtime_ns if is_local(fs) else 0

    if entries and all(x["type"] == "file" and journal.NAME not in x["name"] for x in entries):
        return {info["name"]: info for info in entries}, set()
    earlier = None
    for _ in range(_MOST_LISTINGS):
        before, stale = changed(), set()
        found = files_under(fs, folder).values() if is_bucket(fs) else _walk(fs, folder)
        files = {info["name"]: info for info in found}
        homes = [posixpath.dirname(path) for path in files if path.endswith(f"/{journal.NAME}")]
        for home in homes:
            present = [name[len(home) + 1 :] for name in files if name.startswith(f"{home}/")]
            stale |= {f"{home}/{name}" for name in journal.Journal.read(fs, home).stale(present)}
        if (not homes and changed() == before) or (files.keys(), stale) == earlier:
            break
        earlier = files.keys(), stale
    return files, stale


def _walk(fs: AbstractFileSystem, folder: str) -> Iterator[Info]:
    """Files and folders, but not what hidden folders hold."""
    try:
        entries = fs.ls(folder, detail=True)
    except FileNotFoundError:  # A writer has removed it since.
        return
    for entry in entries:
        name = entry["name"].rstrip("/")
        hidden = is_marker(posixpath.basename(name))
        if entry.get("islink") and not hidden:
            entry = fs.info(name) | {"linked": True}
        if name != folder:
            yield entry | {"name": name}
            if entry["type"] == "directory" and not hidden:
                yield from _walk(fs, name)
