"""The hidden folder that tasks write to. Its files have no extension, so no reader takes them."""

import os
import posixpath
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from fsspec import AbstractFileSystem

from dxjoin.errors import OutputError
from dxjoin.io.output import owners
from dxjoin.io.places import at_once, explained, is_bucket, is_local
from dxjoin.io.source import Written


@dataclass(frozen=True)
class Staging:
    fs: AbstractFileSystem
    path: str
    output: str

    def begin(self) -> None:
        if not is_bucket(self.fs):
            self.fs.makedirs(self.path, exist_ok=True)

    @contextmanager
    def create(self) -> Iterator[tuple[str, IO[bytes]]]:
        """A new file's name and stream. Errors of the code inside are left as they are."""
        name = uuid.uuid4().hex
        with self.writing():
            try:
                stream = self.open(name, "wb")
            except FileNotFoundError:
                raise self.unshared() from None
        try:
            yield name, stream
        except BaseException:
            with suppress(Exception):
                stream.close()
            raise
        with self.writing():
            stream.close()

    def open(self, name: str, mode: str = "rb") -> IO[bytes]:
        path = f"{self.path}/{name}"
        return open(path, mode) if is_local(self.fs) else self.fs.open(path, mode)

    def drain(self, names: Iterable[str]) -> Iterator[IO[bytes]]:
        """Opens each file in turn. On a disk it is then removed, to make room."""
        for name in names:
            with self.open(name) as stream:
                yield stream
            if is_local(self.fs):
                os.remove(f"{self.path}/{name}")

    def move(self, name: str, target: str) -> None:
        if not is_bucket(self.fs):
            self.fs.makedirs(posixpath.dirname(target), exist_ok=True)
        (os.replace if is_local(self.fs) else self.fs.cp_file)(f"{self.path}/{name}", target)

    def swap(self, name: str, target: str) -> None:
        """Puts a folder or file in the place of another, on a disk.

        If this stops half-way, `clear` puts the old one back, in this run or the next.
        """
        if os.path.lexists(target):
            os.mkdir(f"{self.path}/old")
            os.rename(target, f"{self.path}/old/{posixpath.basename(target)}")
        os.rename(f"{self.path}/{name}", target)

    def ignores_case(self) -> bool:
        folder, name = posixpath.split(self.path)
        return is_local(self.fs) and os.path.exists(f"{folder}/{name.upper()}")

    def clear(self) -> None:
        if is_local(self.fs):
            if os.path.isdir(f"{self.path}/old"):
                for name in os.listdir(f"{self.path}/old"):
                    if not os.path.lexists(place := f"{posixpath.dirname(self.path)}/{name}"):
                        os.rename(f"{self.path}/old/{name}", place)
            shutil.rmtree(self.path, ignore_errors=True)
        elif is_bucket(self.fs):
            folder, name = posixpath.split(self.path)
            remove(self.fs, self.fs.find(folder, prefix=f"{name}/"))
        else:
            self.fs.rm(self.path, recursive=True)

    def sweep(self) -> None:
        """Clears what dead processes of this host and user have left beside it."""
        folder = posixpath.dirname(self.path)
        with suppress(OSError):
            for name, info in owners.hidden(self.fs, folder).items():
                if owners.is_orphan(name) and not info.get("islink"):
                    if name.endswith(".lock"):
                        remove(self.fs, [f"{folder}/{name}"])
                    else:
                        Staging(self.fs, f"{folder}/{name}", self.output).clear()

    def writing(self) -> AbstractContextManager[None]:
        return explained(OutputError, f"Cannot write {self.output}")

    def unshared(self) -> OutputError:
        return OutputError(
            f"Cannot write {self.output}: the client and the workers do not all see its folder. "
            "Write to a shared disk or to a URL such as s3://."
        )


def staged_files(written: Sequence[Written]) -> list[tuple[str, str]]:
    """Each file's subfolder in the output, and its name in the stage."""
    return [posixpath.split(file) for part in written for file in part.files]


def remove(fs: AbstractFileSystem, paths: Iterable[str]) -> None:
    def remove_one(path: str) -> None:
        with suppress(FileNotFoundError):
            fs.rm_file(path)

    at_once(fs, remove_one, paths)
