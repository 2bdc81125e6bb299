"""A dataset is a stage's pieces. These are the small things that stand for it elsewhere."""

import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxjoin.errors import ClusterError
from dxjoin.exchange.piece import Piece
from dxjoin.exchange.task import Tally
from dxjoin.kernels.keys import KeyColumns

Place = str | Piece
"""The address of the worker that has a piece, or away from a cluster, the piece itself."""

_MOST_HEAVY_WORDS = 256


@dataclass(frozen=True)
class Entry:
    key: Any
    place: Place
    rows: int
    digest: int
    """Of its buckets' sizes."""
    note: Any


@dataclass(frozen=True)
class Receipt:
    """All that is known of some pieces, without their rows."""

    dataset: str
    entries: Mapping[int, Entry]
    bucket_rows: np.ndarray
    bytes: int
    heavy: Mapping[int, int]
    tally: Tally
    once: Mapping[str, Tally]
    free_bytes: float
    """The least room that is left on any of their scratch disks."""

    @classmethod
    def of(cls, piece: Piece, number: int, buckets: int, home: str | None) -> "Receipt":
        rows = piece.bucket_rows(buckets)
        entry = Entry(piece.key, home or piece, int(rows.sum()), zlib.crc32(rows.data), piece.note)
        return cls(
            piece.dataset,
            {number: entry},
            rows.astype(np.min_scalar_type(rows.max())),
            piece.bytes,
            dict(piece.heavy.most_common(_MOST_HEAVY_WORDS // 4)),
            piece.tally,
            piece.once,
            _free_bytes(piece.settings.scratch_directory) if home else np.inf,
        )

    @classmethod
    def merged(cls, *receipts: "Receipt") -> "Receipt":
        heavy, tally = Counter[int](), Tally()
        for receipt in receipts:
            heavy.update(receipt.heavy)
            tally.merge(receipt.tally)
        return cls(
            receipts[0].dataset,
            {number: entry for receipt in receipts for number, entry in receipt.entries.items()},
            np.stack([receipt.bucket_rows for receipt in receipts]).astype(np.int64).sum(axis=0),
            sum(receipt.bytes for receipt in receipts),
            dict(heavy.most_common(_MOST_HEAVY_WORDS)),
            tally,
            {work: own for receipt in receipts for work, own in receipt.once.items()},
            min(receipt.free_bytes for receipt in receipts),
        )


@dataclass(frozen=True)
class Layout:
    """What a stage was planned on, which holds even after some pieces have been made again."""

    homes: tuple[str | None, ...]
    """Where each piece was first made. It sets the order of reading, wherever they are now."""
    digests: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The client's handle. Every piece is ordered by the same buckets, and lasts while it does."""

    id: str
    layout: Layout
    piece_rows: np.ndarray
    bucket_rows: np.ndarray
    bytes: int
    keys: KeyColumns | None = None
    """The columns by whose hash it is in buckets."""
    heavy: Mapping[int, float] | None = None
    """Words that fill much of a bucket, with their rows."""
    notes: tuple[Any, ...] = ()

    @classmethod
    def of(cls, receipt: Receipt, keys: KeyColumns | None) -> "Dataset":
        entries = [entry for _, entry in sorted(receipt.entries.items())]
        homes = tuple(entry.place if isinstance(entry.place, str) else None for entry in entries)
        return cls(
            receipt.dataset,
            Layout(homes, tuple(entry.digest for entry in entries)),
            np.array([entry.rows for entry in entries], np.int64),
            receipt.bucket_rows,
            receipt.bytes,
            keys,
            receipt.heavy,
            tuple(entry.note for entry in entries),
        )

    @property
    def homes(self) -> tuple[str | None, ...]:
        return self.layout.homes

    @property
    def rows(self) -> int:
        return int(self.piece_rows.sum())

    @property
    def width(self) -> float:
        return self.bytes / max(self.rows, 1)


@dataclass(frozen=True)
class Directory:
    """Where a stage's readers find a dataset's pieces."""

    homes: tuple[str | None, ...]
    keys: list[Any]
    rows: list[int]
    places: list[Place]

    @classmethod
    def of(cls, layout: Layout, receipts: Sequence[Receipt]) -> "Directory":
        found = {number: entry for part in receipts for number, entry in part.entries.items()}
        entries = [found[number] for number in sorted(found)]
        if tuple(entry.digest for entry in entries) != layout.digests:
            raise ClusterError(
                "Some rows had to be computed again, and their input gave other rows than before. "
                "Run the query again. If a Dask input is random, write it to Parquet first."
            )
        keys, rows = [entry.key for entry in entries], [entry.rows for entry in entries]
        return cls(layout.homes, keys, rows, [entry.place for entry in entries])


def _free_bytes(directory: str | None) -> float:
    try:
        return shutil.disk_usage(directory or tempfile.gettempdir()).free
    except OSError:
        return 0
