"""Lets one writer at a time publish an output, on any file system that lists what was just written.

A writer puts down a claim, and goes ahead if it then sees no other. Of two that do so at once, at
least one sees the other, and steps back. A claim that is not renewed lapses.
"""

import random
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fsspec import AbstractFileSystem

from dxjoin.errors import OutputError
from dxjoin.io.listing import Info
from dxjoin.io.output import owners
from dxjoin.io.places import is_local

_RENEW_SECONDS = 5.0
_LAPSE_SECONDS = 60.0
_MOST_WAIT_SECONDS = 3600


@contextmanager
def locked(fs: AbstractFileSystem, folder: str, name: str, url: str) -> Iterator[None]:
    """Holds the lock of this name among those in the folder."""
    suffix = f".{zlib.crc32(name.casefold().encode()):08x}.lock"
    own = owners.new_name() + suffix
    path, done = f"{folder}/{own}", threading.Event()
    renewer = threading.Thread(target=_renew, args=(fs, path, done), daemon=True)
    try:
        deadline, pause = time.monotonic() + _MOST_WAIT_SECONDS, 0.01
        while not _claim(fs, folder, own, suffix):
            if time.monotonic() > deadline:
                raise OutputError(f"Cannot write {url}: another writer has held it for an hour.")
            release(fs, path)
            time.sleep(random.SystemRandom().uniform(0, pause := min(2 * pause, 2)))
        renewer.start()
        yield
    finally:
        done.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(OSError):
            release(fs, path)


def release(fs: AbstractFileSystem, path: str) -> None:
    """Removes a record. A role that may not delete empties it, which means the same."""
    try:
        fs.rm_file(path)
    except FileNotFoundError:
        pass
    except PermissionError:
        fs.pipe_file(path, b"")


def _claim(fs: AbstractFileSystem, folder: str, own: str, suffix: str) -> bool:
    fs.pipe_file(f"{folder}/{own}", b"held")
    claims = {name: x for name, x in owners.hidden(fs, folder).items() if name.endswith(suffix)}
    # Both times are by the file system's clock, which need not be this host's.
    now = _time(claims.pop(own))
    return not any(
        info["size"] and not owners.is_orphan(name) and now - _time(info) < _LAPSE_SECONDS
        for name, info in claims.items()
    )


def _renew(fs: AbstractFileSystem, path: str, done: threading.Event) -> None:
    while not done.wait(_RENEW_SECONDS):
        with suppress(OSError):
            if is_local(fs):
                fs.touch(path, truncate=False)  # Writing it again would empty it for a moment.
            else:
                fs.pipe_file(path, b"held")


def _time(info: Info) -> float:
    keys = ("mtime", "LastModified", "last_modified", "created")
    found = next((info[key] for key in keys if info.get(key) is not None), 0)
    return found.timestamp() if hasattr(found, "timestamp") else float(found)
