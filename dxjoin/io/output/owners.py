"""Names hidden files after the process that made them, so that a later one can clear them."""

import os
import re
import socket
import uuid
import zlib
from contextlib import suppress
from functools import cache

from fsspec import AbstractFileSystem

from dxjoin.io.listing import Info
from dxjoin.io.places import is_bucket, is_local

PREFIX = ".dxjoin-"
_NAME = re.compile(r"\.dxjoin-([0-9a-f]{8})-([0-9]+)-[0-9a-f]{8}(\..*)?")


def new_name() -> str:
    return f"{PREFIX}{_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_orphan(name: str) -> bool:
    """Whether a process of this host and user made it, and has ended."""
    if not (match := _NAME.fullmatch(name)) or match[1] != _host():
        return False
    import psutil

    try:
        return psutil.Process(int(match[2])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def hidden(fs: AbstractFileSystem, folder: str) -> dict[str, Info]:
    """What writers have put in the folder, by name. The folder may be very large."""
    if is_bucket(fs):
        found = fs.find(folder, prefix=PREFIX, detail=True)
        return {path[len(folder) + 1 :].split("/")[0]: info for path, info in found.items()}
    entries = {}
    for path in os.listdir(folder) if is_local(fs) else fs.ls(folder, detail=False):
        if (name := path.rstrip("/").rpartition("/")[2]).startswith(PREFIX):
            with suppress(FileNotFoundError):
                entries[name] = fs.info(f"{folder}/{name}")
    return entries


@cache
def _host() -> str:
    # Containers may share a host name, and yet not see each other's processes.
    processes = ""
    with suppress(OSError):
        processes = os.readlink("/proc/self/ns/pid")
    return (
        f"{zlib.crc32((socket.gethostname() + os.path.expanduser('~') + processes).encode()):08x}"
    )
