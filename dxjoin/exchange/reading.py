"""Reading a portion of a dataset, from this process and from other workers."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence

import polars as pl

from dxjoin.exchange.chunks import Cut, Portion, cuts_of, framed
from dxjoin.exchange.dataset import Directory
from dxjoin.exchange.piece import Piece
from dxjoin.exchange.task import Task
from dxjoin.exchange.transport import Fetch
from dxjoin.kernels.stopwatch import phase

_FETCHES_AT_ONCE = 4


def read(
    directory: Directory, pieces: Sequence[int], names: list[str], portion: Portion, task: Task
) -> Iterator[pl.DataFrame]:
    """The frames are the same each time, wherever the pieces have got to."""
    pieces = [piece for piece in pieces if directory.rows[piece]]
    if portion.buckets and not portion.in_order:
        pieces = _by_home(directory, pieces, portion.buckets[0] + portion.share)
    frames = framed(_cuts(directory, pieces, names, portion, task), names, task.budget.batch / 2)
    while True:
        with phase("exchanging"):
            frame = next(frames, None)
        if frame is None:
            return
        yield frame


def _by_home(directory: Directory, pieces: list[int], turn: int) -> list[int]:
    """A bucket's rows have no order, so ask each worker once, and not all the same one first."""
    homes = sorted({home or "" for home in directory.homes})
    first = hash((turn, len(homes)))
    rank = {home: (number - first) % len(homes) for number, home in enumerate(homes)}
    return sorted(pieces, key=lambda piece: rank[directory.homes[piece] or ""])


def _cuts(
    directory: Directory, pieces: list[int], names: list[str], portion: Portion, task: Task
) -> Iterator[Cut]:
    limit = task.budget.batch // 2 // _FETCHES_AT_ONCE

    def begun(place: str | None, run: Iterator[int]) -> Iterator[Cut]:
        if place is None:
            held = [own for piece in run if isinstance(own := directory.places[piece], Piece)]
            return (cut for piece in held for cut in cuts_of(piece.chunks, portion))
        keys = [directory.keys[piece] for piece in run]
        return Fetch(place, keys, names, portion, limit, task).cuts()

    def address(piece: int) -> str | None:
        return place if isinstance(place := directory.places[piece], str) else None

    waiting = itertools.starmap(begun, itertools.groupby(pieces, address))
    ahead = deque(itertools.islice(waiting, _FETCHES_AT_ONCE))
    while ahead:
        yield from ahead.popleft()
        ahead.extend(itertools.islice(waiting, 1))
