"""Adds files to a folder and removes others, so that the change is made whole or not at all."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dxjoin.errors import OutputError
from dxjoin.io import hive, journal, listing
from dxjoin.io.journal import Journal
from dxjoin.io.output import owners
from dxjoin.io.output.lock import release
from dxjoin.io.output.staging import Staging, remove
from dxjoin.io.places import at_once, is_bucket, is_local

_PART = re.compile(r"part-([0-9]{5,18})\b")


@dataclass(frozen=True)
class Folder:
    """Paths are within the folder. Only the holder of its lock may change it."""

    stage: Staging
    path: str

    def files(self) -> dict[str, listing.Info]:
        """All but the writers' own, and the stale ones of a change that is under way."""
        found = listing.files_under(self.stage.fs, self.path)
        if journal.NAME in found:
            for name in Journal.read(self.stage.fs, self.path).stale(found):
                del found[name]
        return {name: info for name, info in found.items() if not name.startswith(owners.PREFIX)}

    def recover(self) -> None:
        """Finishes the change of a writer that stopped if all its files are in, or undoes it."""
        with suppress(NotADirectoryError):
            if self._has_journal():
                present = listing.files_under(self.stage.fs, self.path)
                self._finish(Journal.read(self.stage.fs, self.path).stale(present))

    def change(self, added: Mapping[str, str], removed: Collection[str]) -> None:
        """`added` gives each new file's name in the stage."""
        self.refuse_undeletable(removed)
        with self.stage.create() as (record, stream):
            stream.write(Journal(list(added), list(removed)).encoded())
        try:
            self.stage.move(record, self._at(journal.NAME))
            at_once(self.stage.fs, lambda x: self.stage.move(added[x], self._at(x)), added)
            self._finish(removed)
        except BaseException:
            with suppress(OSError):
                self.recover()
            raise

    def refuse_undeletable(self, names: Iterable[str]) -> None:
        """Old files that cannot go would stay among the new ones."""
        fs = self.stage.fs
        folders = {posixpath.dirname(self._at(name)) for name in names}
        try:
            if is_bucket(fs):  # Deleting a key that is not there needs the same permission.
                remove(fs, (f"{folder}/{owners.new_name()}" for folder in folders))
            elif is_local(fs) and not all(os.access(folder, os.W_OK) for folder in folders):
                raise PermissionError
        except PermissionError:
            raise OutputError(
                f"Cannot replace {self.stage.output}: deleting its files is not permitted. "
                "Nothing was changed."
            ) from None

    def _has_journal(self) -> bool:
        if is_bucket(self.stage.fs):
            return journal.NAME in owners.hidden(self.stage.fs, self.path)
        return self.stage.fs.exists(self._at(journal.NAME))

    def _finish(self, stale: Collection[str]) -> None:
        remove(self.stage.fs, map(self._at, stale))
        release(self.stage.fs, self._at(journal.NAME))
        for folder in {*map(posixpath.dirname, stale)} if is_local(self.stage.fs) else ():
            with suppress(OSError):  # It ends at the first folder that is not empty.
                while folder:
                    os.rmdir(self._at(folder))
                    folder = posixpath.dirname(folder)

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}"


def numbered(
    files: Sequence[tuple[str, str]], existing: Iterable[str], suffix: str
) -> dict[str, str]:
    """Each staged file by a path that sorts in order, and after those that exist."""
    numbers = (_PART.match(posixpath.basename(name)) for name in existing)
    first = max((int(match[1]) for match in numbers if match), default=-1) + 1
    digits = max(len(str(first + len(files))), 5)
    return {
        posixpath.join(folder, f"part-{number:0{digits}}{suffix}"): name
        for number, (folder, name) in enumerate(files, first)
    }


def kept_apart(folders: Iterable[str], existing: Iterable[str]) -> dict[str, str]:
    """Spells Hive folders so that a disk that ignores case, and last dots, tells them apart."""
    taken = {
        path.lower(): path
        for folder in existing
        for path in (folder.rsplit("/", up)[0] for up in range(folder.count("/") + 1))
    }
    spelled = {}
    for folder in dict.fromkeys(folders):
        path = ""
        for name in folder.split("/"):
            key, equals, value = re.sub(r"[. ]$", hive.escaped, name).partition("=")
            plain = posixpath.join(path, key + equals + value)
            if taken.setdefault(plain.lower(), plain) != plain:
                value = re.sub(r"(?<!%)(?<!%.)[A-Za-z]", hive.escaped, value)
            path = posixpath.join(path, key + equals + value)
        spelled[folder] = path
    return spelled
