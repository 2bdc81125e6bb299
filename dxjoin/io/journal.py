"""A change to a folder that takes several steps. Its record is there until the last is done."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass

from fsspec import AbstractFileSystem

NAME = ".dxjoin-journal"


@dataclass(frozen=True)
class Journal:
    """Paths within the folder. No file is removed until every new one is there."""

    added: Collection[str] = ()
    removed: Collection[str] = ()

    @classmethod
    def read(cls, fs: AbstractFileSystem, folder: str) -> "Journal":
        try:
            return cls(**json.loads(fs.cat_file(f"{folder}/{NAME}") or b"{}"))
        except FileNotFoundError:
            return cls()

    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def stale(self, present: Collection[str]) -> set[str]:
        """Those of the folder's files that are no part of its table."""
        whole = set(self.added) <= set(present)
        return set(self.removed if whole else self.added).intersection(present)
