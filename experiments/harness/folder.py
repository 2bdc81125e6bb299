"""A sweep's result folder and its scratch space."""

import hashlib
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import fsspec
import locket
from fsspec.implementations.local import LocalFileSystem

from dxjoin.errors import OptionError, OutputError
from reports import records
from reports.records import FAILED, Record


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps a second sweep out of the folder. The lock dies with the process."""
    out.mkdir(parents=True, exist_ok=True)
    lock = locket.lock_file(out / ".lock", timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise OutputError(f"Another sweep is writing to {out}. Choose another --out.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (out / ".lock").unlink()
        lock.release()


def set_aside(out: Path, experiment: str) -> Path | None:
    """Moves an earlier sweep's results into a new subfolder, which is returned."""
    earlier = set(records.written_files(out, experiment))
    if not earlier:
        return None
    folder = next(path for n in count(1) if not (path := out / f"previous-{n}").exists())
    folder.mkdir()
    for path in earlier:
        path.rename(folder / path.name)
    return folder


def finished(out: Path, experiment: str, seed: int) -> list[Record]:
    """The runs that --resume keeps: all but those that failed, which get another try."""
    if not (out / records.RECORDS_FILE).exists():
        return []
    kept = [record for record in records.load(out) if record.status != FAILED]
    for record in kept:
        if (record.experiment, record.seed) != (experiment, seed):
            raise OptionError(
                f"{out} holds {record.experiment} with --seed {record.seed}, which cannot be "
                f"resumed as {experiment} with --seed {seed}. Choose another --out."
            )
    return kept


@contextmanager
def scratch(out: Path, parent: str | None) -> Iterator[str]:
    """A private folder for tables and outputs, which is removed afterwards.

    Its name follows from the result folder, so the next sweep removes what a killed one left.
    """
    owner = hashlib.sha256(f"{socket.gethostname()}:{out.resolve()}".encode()).hexdigest()[:12]
    fs, root = fsspec.url_to_fs(parent or str(out))
    path = f"{root}/scratch-{owner}"
    if not isinstance(fs, LocalFileSystem):
        path = fs.unstrip_protocol(path)
    remove(path)
    if isinstance(fs, LocalFileSystem):
        Path(path).mkdir(0o700, parents=True)
    try:
        yield path
    finally:
        remove(path)


def remove(path: str) -> None:
    fs, root = fsspec.url_to_fs(path)
    fs.invalidate_cache()
    if isinstance(fs, LocalFileSystem) and fs.isdir(root):
        shutil.rmtree(root)  # fsspec would read brackets in a folder's name as a pattern.
    elif fs.exists(root):
        fs.rm(root, recursive=True)
