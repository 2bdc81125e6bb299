"""Makes an output appear whole or not at all, and replace only what it may."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from dxjoin.errors import OptionError, OutputError
from dxjoin.io import listing
from dxjoin.io.files import CSV_SUFFIX, PARQUET_SUFFIX, File
from dxjoin.io.output import owners
from dxjoin.io.output.folder import Folder, kept_apart, numbered
from dxjoin.io.output.lock import locked
from dxjoin.io.output.staging import Staging, remove
from dxjoin.io.places import is_bucket, is_local, is_web, locate, slashed, url_of
from dxjoin.io.table_formats import table_among, table_around

Mode = Literal["create", "overwrite", "append", "partitions"]

_COMPANION = re.compile(
    r"_(SUCCESS|metadata|common_metadata|started_.*|committed_.*)|\..*\.crc|\.DS_Store|.*\$folder\$"
)
_SUMMARIES = ("_metadata",)
"""Dask and Spark would read only the files that this lists."""


def mode_of(overwrite: Any, append: Any) -> Mode:
    if overwrite not in (True, False, None, "partitions"):
        raise OptionError(f"overwrite={overwrite!r} is not valid: give True or 'partitions'.")
    if append not in (True, False, None):
        raise OptionError(f"append={append!r} is not valid: give True or False.")
    if append and overwrite:
        raise OptionError("Give append or overwrite, not both.")
    if overwrite:
        return "partitions" if overwrite == "partitions" else "overwrite"
    return "append" if append else "create"


class Destination:
    """The place of an output: one file, or a folder of them."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Iterable[str],
        mode: Mode,
        one_file: bool,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        self.fs, self.path = locate(path, storage_options)
        self.url, self.mode, self.one_file = url_of(self.fs, self.path), mode, one_file
        self._given, self._inputs = self.path, list(inputs)
        if is_web(self.path):
            raise OutputError(f"Cannot write {self.url}: web addresses can only be read.")
        if mode in ("create", "overwrite"):
            self._refuse_inputs([self.url])
        if is_local(self.fs):
            self.path = slashed(os.path.realpath(self.path))
        # A folder that cannot be renamed is staged within, where a limited role may write too.
        inside = not one_file and (is_bucket(self.fs) or (is_local(self.fs) and _fixed(self.path)))
        self._home = self.path if inside else posixpath.dirname(self.path)
        self.stage = Staging(self.fs, posixpath.join(self._home, owners.new_name()), self.url)
        self._folder = Folder(self.stage, self.path)
        self._held: dict[str, listing.Info] = {}
        self._is_file = False

    @property
    def adds(self) -> bool:
        """Whether rows that are there already may stay."""
        return self.mode in ("append", "partitions")

    def begin(self) -> Staging:
        if not posixpath.dirname(self.path):
            raise OutputError(f"Cannot write {self.url}: give a path inside the bucket.")
        with self.stage.writing():
            if table := table_around(self.fs, [self._given]):
                raise table.unwritable(self.url)
            if is_bucket(self.fs):
                self._refuse_missing_bucket()
            self.stage.sweep()
            if not self.adds:  # A sink that adds looks at the folder `alone`, before any task runs.
                self._inspect()
            if self.mode == "overwrite" and not is_local(self.fs):
                self._folder.refuse_undeletable(self._held)
            self.stage.begin()
        return self.stage

    def existing(self) -> dict[str, File]:
        """The data files that were there when it was last looked at, by their paths within it."""
        if self._is_file:
            return {"": File.of(self.fs, self.fs.info(self.path))}
        return {
            name: File.of(self.fs, info, tuple(name.split("/")[:-1]))
            for name, info in self._held.items()
            if not any(map(listing.is_marker, name.split("/")))
        }

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Puts staged files together, and publishes them. The stage is gone afterwards."""
        try:
            with self.stage.writing():
                try:
                    yield
                except FileNotFoundError:
                    raise self.stage.unshared() from None
        finally:
            self.abort()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps other writers out, and looks again at what is there. Publish only within it."""
        name = posixpath.basename(self.path)
        with locked(self.fs, self._home, name, self.url):
            self.stage.sweep()
            self._folder.recover()
            self._inspect()
            yield

    def publish_file(self, name: str) -> None:
        if is_local(self.fs) and os.path.isdir(self.path):
            self.stage.swap(name, self.path)
        else:
            self.stage.move(name, self.path)
            remove(self.fs, (info["name"] for info in self._held.values()))

    def publish_folder(
        self, files: Sequence[tuple[str, str]], suffix: str, replaced: Collection[str] = ()
    ) -> None:
        """Publishes staged files, each given with its subfolder, under names that sort in order.

        `replaced` are the existing files that go, if the others stay.
        """
        kept = self._held if self.adds else {}
        if self.stage.ignores_case():
            spelled = kept_apart((x for x, _ in files), map(posixpath.dirname, kept))
            files = [(spelled[folder], name) for folder, name in files]
        renamed = is_local(self.fs) and self._home != self.path
        if renamed and not (self.adds and os.path.isdir(self.path)):
            for path, name in numbered(files, (), suffix).items():
                self.stage.move(name, f"{self.stage.path}/new/{path}")
            self.stage.swap("new", self.path)
            return
        self._refuse_inputs([url_of(self.fs, f"{self.path}/{name}") for name in replaced])
        removed = [*replaced, *(x for x in _SUMMARIES if x in kept)] if self.adds else [*self._held]
        # The new files arrive beside the old ones, and a name is never used for two contents.
        self._folder.change(numbered(files, kept, f"-{self.stage.path[-8:]}{suffix}"), removed)
        if self._is_file:
            remove(self.fs, [self.path])

    def abort(self) -> None:
        with suppress(Exception):  # Whatever stopped the write matters more.
            self.stage.clear()

    def _refuse_missing_bucket(self) -> None:
        try:
            owners.hidden(self.fs, self._home)
        except FileNotFoundError:
            raise OutputError(f"Cannot write {self.url}: the bucket does not exist.") from None

    def _refuse_inputs(self, replaced: Iterable[str]) -> None:
        places = {
            alias.rstrip("/")
            for url in replaced
            if not is_local(self.fs) or os.path.lexists(url)
            for alias in _aliases(url)
        }
        for path in self._inputs if places else ():
            for alias in _aliases(path):
                if any(alias.rsplit("/", up)[0] in places for up in range(alias.count("/") + 1)):
                    raise OutputError(
                        f"Writing {self.url} would replace the input {path}. Choose another path."
                    )

    def _inspect(self) -> None:
        """Notes what is there, and refuses to touch it unless the mode allows."""
        self._is_file = self._is_a_file()
        self._held = {} if self._is_file and not is_bucket(self.fs) else self._folder.files()
        if table := table_among(self.fs, (info["name"] for info in self._held.values())):
            raise table.unwritable(self.url)
        if self.mode == "create" and (self._is_file or self._held):
            raise self._exists()
        if self.adds and (self._held if self.one_file else self._is_file):
            found = "a folder" if self.one_file else "one file"
            raise OutputError(f"Cannot add to {self.url}, which is {found}. Choose another path.")
        for path, info in self._held.items() if self.mode == "overwrite" else ():
            *folders, name = path.split("/")
            data = PARQUET_SUFFIX.search(name) or CSV_SUFFIX.search(name)
            marker = "=" in name and not info["size"]
            if not (data or marker or _COMPANION.fullmatch(name)) or not all(
                "=" in folder for folder in folders
            ):
                raise OutputError(
                    f"{self.url} is not replaced, because {url_of(self.fs, info['name'])} is not "
                    "part of a table. Choose another path, or remove the folder yourself."
                )

    def _is_a_file(self) -> bool:
        try:
            info = self.fs.info(self.path)
        except FileNotFoundError:
            return False
        except PermissionError:
            # S3 hides whether a key exists from a role that may list only some prefixes.
            if not is_bucket(self.fs):
                raise
            folder, name = posixpath.split(self.path)
            return self.one_file and self.path in self.fs.find(folder, prefix=name)
        if info["type"] not in ("file", "directory"):
            raise OutputError(f"{self.url} is a pipe or a device. Give a file or a folder.")
        marks_folder = is_bucket(self.fs) and not self.one_file and not info["size"]
        return info["type"] == "file" and not marks_folder

    def _exists(self) -> OutputError:
        if self._is_file:
            return OutputError(f"{self.url} exists. Replace it with overwrite=True (--overwrite).")
        partitions = ""
        if any("=" in posixpath.dirname(name) for name in self._held):
            partitions = (
                "overwrite='partitions' (--overwrite-partitions) replaces only the partitions "
                "that the result has. "
            )
        return OutputError(
            f"{self.url} exists. append=True (--append) adds to it. {partitions}"
            "overwrite=True (--overwrite) deletes everything that it holds now."
        )


def _fixed(path: str) -> bool:
    unwritable = not os.access(posixpath.dirname(path), os.W_OK)
    return os.path.isdir(path) and (unwritable or os.path.ismount(path))


def _aliases(path: str) -> set[str]:
    """The places that a path goes through: each of its links, and what those lead to."""
    if "://" in path:
        return {path.partition("://")[2]}
    path = os.path.abspath(path)
    folder, name = os.path.split(path)
    places = path, os.path.join(os.path.realpath(folder), name), os.path.realpath(path)
    return {slashed(os.path.normcase(place)) for place in places}
