"""Makes an output appear whole or not at all: it is written beside its place, then moved in."""

import os
import posixpath
import re
import shutil
import socket
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dxjoin.errors import OutputError
from dxjoin.io.files import CSV_SUFFIX, PARQUET_SUFFIX, explained, locate, url_of
from dxjoin.io.source import Written

_STAGE_NAME = re.compile(r"\.dxjoin-([0-9a-f]{8})-([0-9]+)-[0-9a-f]{8}")
_COMPANION = re.compile(
    r"_(SUCCESS|metadata|common_metadata|started_.*|committed_.*)|\..*\.crc|\.DS_Store"
)


@dataclass(frozen=True)
class Staging:
    """A hidden folder that tasks write to. Its files have no extension, so no reader takes them."""

    fs: AbstractFileSystem
    path: str
    output: str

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
        return (
            open(path, mode) if isinstance(self.fs, LocalFileSystem) else self.fs.open(path, mode)
        )

    def drain(self, names: Iterable[str]) -> Iterator[IO[bytes]]:
        """Opens each file in turn, and then removes it to make room."""
        for name in names:
            with self.open(name) as stream:
                yield stream
            self.fs.rm_file(f"{self.path}/{name}")

    def writing(self) -> AbstractContextManager[None]:
        return explained(OutputError, f"Cannot write {self.output}")

    def unshared(self) -> OutputError:
        return OutputError(
            f"Cannot write {self.output}: the client and the workers do not all see its folder. "
            "Write to a shared disk or to a URL such as s3://."
        )


class Destination:
    """The place of an output: one file, or a folder of them."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Iterable[str],
        overwrite: bool,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        self.fs, self.path = locate(path, storage_options)
        self.local = isinstance(self.fs, LocalFileSystem)
        self.url = url_of(self.fs, self.path)
        self.overwrite = overwrite
        self._refuse_inputs(inputs)
        if self.local:
            self.path = os.path.realpath(self.path)
        self._token = uuid.uuid4().hex[:8]
        name = f".dxjoin-{_host()}-{os.getpid()}-{self._token}"
        self.stage = Staging(self.fs, posixpath.join(posixpath.dirname(self.path), name), self.url)

    def begin(self) -> Staging:
        parent = posixpath.dirname(self.path)
        if not parent:
            raise OutputError(f"Cannot write {self.url}: give a path inside the bucket.")
        with self.stage.writing():
            self._sweep(parent)
            self._refuse_existing()
            if self.local:
                os.makedirs(self.stage.path)
            elif self.fs.exists(parent.lstrip("/").split("/")[0]) or "s3" not in self.fs.protocol:
                self.fs.makedirs(self.stage.path, exist_ok=True)
            else:
                raise OutputError(f"Cannot write {self.url}: the bucket does not exist.")
        return self.stage

    def publish_file(self, name: str) -> None:
        self._refuse_existing()
        if not self.local:
            old = self.fs.find(self.path) if self.fs.isdir(self.path) else []
            self.fs.cp_file(f"{self.stage.path}/{name}", self.path)
            self._remove_files(old)
        elif os.path.isdir(self.path):
            self._swap(f"{self.stage.path}/{name}")
        else:
            os.replace(f"{self.stage.path}/{name}", self.path)

    def publish_folder(self, files: Sequence[tuple[str, str]], suffix: str) -> None:
        """Publishes staged files, each given with its subfolder, under names that sort in order."""
        self._refuse_existing()
        digits = max(len(str(len(files))), 5)
        # In an object store the new files arrive beside the old ones, so they need other names.
        tag = "" if self.local else f"-{self._token}"
        moves = [
            (
                f"{self.stage.path}/{name}",
                posixpath.join(folder, f"part-{i:0{digits}}{tag}{suffix}"),
            )
            for i, (folder, name) in enumerate(files)
        ]
        if not self.local:
            self._copy_in(moves)
            return
        new = f"{self.stage.path}/new"
        for staged, relative in moves:
            os.makedirs(os.path.dirname(f"{new}/{relative}"), exist_ok=True)
            os.rename(staged, f"{new}/{relative}")
        self._swap(new)

    @contextmanager
    def committing(self) -> Iterator[None]:
        try:
            with self.stage.writing():
                try:
                    yield
                except FileNotFoundError:
                    raise self.stage.unshared() from None
        finally:
            self.abort()

    def abort(self) -> None:
        with suppress(OSError):
            self._clear(self.stage.path)

    def _swap(self, new: str) -> None:
        """If this stops half-way, `_clear` puts the old output back, in this run or the next."""
        if os.path.lexists(self.path):
            os.mkdir(f"{self.stage.path}/old")
            os.rename(self.path, f"{self.stage.path}/old/{os.path.basename(self.path)}")
        os.rename(new, self.path)

    def _copy_in(self, moves: Sequence[tuple[str, str]]) -> None:
        old = self.fs.find(self.path)
        copied = []
        try:
            for staged, relative in moves:
                copied.append(f"{self.path}/{relative}")
                self.fs.makedirs(posixpath.dirname(copied[-1]), exist_ok=True)
                self.fs.cp_file(staged, copied[-1])
        except BaseException:
            self._remove_files(copied)
            raise
        self._remove_files(old)

    def _remove_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.fs.rm_file(path)

    def _clear(self, stage: str) -> None:
        if not self.local:
            self._remove_files(self.fs.find(stage))
            return
        if os.path.isdir(f"{stage}/old"):
            for name in os.listdir(f"{stage}/old"):
                if not os.path.lexists(place := f"{os.path.dirname(stage)}/{name}"):
                    os.rename(f"{stage}/old/{name}", place)
        shutil.rmtree(stage, ignore_errors=True)

    def _sweep(self, parent: str) -> None:
        """Clears what dead processes of this host and user have staged in the folder."""
        with suppress(OSError):
            for entry in os.listdir(parent) if self.local else self.fs.ls(parent, detail=False):
                name = posixpath.basename(entry.rstrip("/"))
                if (match := _STAGE_NAME.fullmatch(name)) and match[1] == _host():
                    import psutil

                    stage = posixpath.join(parent, name)
                    if not psutil.pid_exists(int(match[2])) and not os.path.islink(stage):
                        self._clear(stage)

    def _refuse_inputs(self, inputs: Iterable[str]) -> None:
        if self.local and not os.path.lexists(self.path):
            return
        mine = _aliases(self.url)
        for path in inputs:
            if any(f"{x}/".startswith(f"{y.rstrip('/')}/") for x in _aliases(path) for y in mine):
                raise OutputError(
                    f"Writing {self.url} would replace the input {path}. Choose another path."
                )

    def _refuse_existing(self) -> None:
        if not self.fs.exists(self.path):
            return
        kind = self.fs.info(self.path)["type"]
        if kind not in ("file", "directory"):
            raise OutputError(f"{self.url} is a pipe or a device. Give a file or a folder.")
        held = self.fs.find(self.path) if kind == "directory" else [self.path]
        if held and not self.overwrite:
            raise OutputError(f"{self.url} exists. Replace it with overwrite=True (--overwrite).")
        for path in held if kind == "directory" else ():
            name = posixpath.basename(path)
            data = PARQUET_SUFFIX.search(name) or CSV_SUFFIX.search(name)
            inside = posixpath.relpath(path, self.path).split("/")[:-1]
            if name and not (
                (data or _COMPANION.fullmatch(name)) and all("=" in x for x in inside)
            ):
                raise OutputError(
                    f"{self.url} is not replaced, because {url_of(self.fs, path)} is not part of "
                    "a table. Choose another path, or remove the folder yourself."
                )


def staged_files(written: Sequence[Written]) -> list[tuple[str, str]]:
    """Each file's subfolder in the output, and its name in the stage."""
    return [posixpath.split(file) for part in written for file in part.files]


def _aliases(path: str) -> set[str]:
    """The places that a path goes through: each of its links, and what those lead to."""
    if "://" in path:
        return {path.partition("://")[2]}
    path = os.path.abspath(path)
    folder, name = os.path.split(path)
    return {path, os.path.join(os.path.realpath(folder), name), os.path.realpath(path)}


def _host() -> str:
    return f"{zlib.crc32((socket.gethostname() + os.path.expanduser('~')).encode()):08x}"
