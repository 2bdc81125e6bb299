"""Fetching rows of another worker's pieces, over Dask's own connections.

A worker serves pieces by their Dask keys, never by path.
"""

import asyncio
import itertools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import dask.config
import polars as pl
import pyarrow as pa
from dask.utils import parse_timedelta

from dxjoin.errors import ClusterError
from dxjoin.exchange import dask_internals
from dxjoin.exchange.chunks import Cut, Portion, cuts_of, slices
from dxjoin.exchange.task import QUERY, Task
from dxjoin.io.scratch import to_batch

_OPERATION = "dxjoin_fetch"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_FIRST_CONNECT_SECONDS = 1.0
"""Dask would try a dead address for half a minute. The scheduler knows sooner."""


class Lost(Exception):
    """A piece is gone with its worker. Dask is making it again."""


def serve() -> None:
    dask_internals.add_handler(_OPERATION, _handle)


class Fetch:
    """A portion of some pieces, a bounded message at a time. The first is asked for at once."""

    def __init__(
        self,
        address: str,
        keys: Sequence[Any],
        names: list[str],
        portion: Portion,
        limit: int,
        task: Task,
    ) -> None:
        assert task.seat
        self._address, self._keys, self._skipped = address, keys, 0
        self._names, self._portion, self._limit = names, portion, limit
        self._task, self._seat = task, task.seat
        self._failures, self._deadline = 0, 0.0
        self._asked = self._ask()

    def cuts(self) -> Iterator[Cut]:
        while self._keys:
            try:
                cuts, (done, skipped) = self._received(self._asked)
            except OSError as error:
                self._look_again(error)
                cuts = []
            else:
                if cuts or done:
                    self._keys, self._skipped, self._failures = self._keys[done:], skipped, 0
                else:
                    self._look_again("it does not have the rows")
            self._asked = self._ask() if self._keys else None
            yield from cuts

    def _ask(self) -> Future[Any] | None:
        if self._address == self._seat.address:
            return None
        portion = self._portion
        return self._seat.ask(
            self._address,
            _FIRST_CONNECT_SECONDS * 2 ** min(self._failures, 5),
            op=_OPERATION,
            keys=list(self._keys),
            skipped=self._skipped,
            names=self._names,
            portion=(portion.buckets, portion.share, portion.shares),
            limit=self._limit,
        )

    def _received(self, asked: Future[Any] | None) -> tuple[list[Cut], tuple[int, int]]:
        if asked is None:
            data = self._seat.worker.data
            return _chosen(data, self._keys, self._skipped, self._portion, float("inf"))
        reply = asked.result()
        rows = reply["rows"]
        frame = pl.DataFrame(height=sum(rows))
        if "data" in reply:
            data = pa.py_buffer(reply["data"])
            self._task.tally.add(QUERY, "bytes_sent", data.size)
            self._task.tally.add(QUERY, f"sent by {self._address}", data.size)
            self._task.tally.add(QUERY, f"received by {self._seat.address}", data.size)
            frame = pl.DataFrame(pa.ipc.open_stream(data).read_all())
        starts = itertools.accumulate(rows, initial=0)
        cuts = [
            Cut(frame, *cut, fetched=True)
            for cut in zip(starts, rows, reply["sizes"], strict=False)
        ]
        return cuts, reply["cursor"]

    def _look_again(self, reason: object) -> None:
        """The piece has moved or is lost, or the network has failed for a moment."""
        self._task.check()
        if not (holders := self._seat.who_has(self._keys[0])):
            raise Lost(self._keys[0])
        if not self._failures:
            # By then the scheduler has given up on a host that fell silent.
            timeouts = dask.config.get("distributed.comm.timeouts")
            patience = parse_timedelta(timeouts["connect"]) + parse_timedelta(timeouts["tcp"])
            self._deadline = time.monotonic() + patience
        elif time.monotonic() > self._deadline:
            raise ClusterError(
                f"Worker {self._seat.address} cannot fetch rows from worker {self._address}: "
                f"{reason}. Workers must be able to reach each other."
            )
        if self._address in holders:
            time.sleep(min(_FIRST_PAUSE * 2**self._failures, _LONGEST_PAUSE))
        self._failures += 1
        self._address = holders[self._failures % len(holders)]


async def _handle(
    worker: Any, keys: Any, skipped: int, names: Any, portion: Any, limit: int
) -> Any:
    return await asyncio.to_thread(
        _reply, worker.data, keys, skipped, [*names], Portion(*portion), limit
    )


def _chosen(
    data: Any, keys: Sequence[Any], skipped: int, portion: Portion, limit: float
) -> tuple[list[Cut], tuple[int, int]]:
    """Cuts, up to the limit or a piece that is not here; and the pieces and cuts then done."""
    chosen, size = list[Cut](), 0.0
    for done, key in enumerate(keys):
        if (piece := data.get(key)) is None:
            return chosen, (done, skipped)
        for cut in cuts_of(piece.chunks, portion)[skipped:]:
            if size >= limit:
                return chosen, (done, skipped)
            chosen.append(cut)
            size, skipped = size + cut.size, skipped + 1
        skipped = 0
    return chosen, (len(keys), 0)


def _reply(
    data: Any, keys: Any, skipped: int, names: list[str], portion: Portion, limit: int
) -> dict[str, Any]:
    from distributed.protocol import to_serialize

    cuts, cursor = _chosen(data, keys, skipped, portion, limit)
    reply = {"cursor": cursor, "rows": [c.rows for c in cuts], "sizes": [c.size for c in cuts]}
    if not (cuts and names):
        return reply
    batches = [to_batch(p) if isinstance(p, pl.DataFrame) else p for p in slices(cuts, names)]
    buffer = pa.allocate_buffer(_write(pa.MockOutputStream(), batches))
    _write(pa.FixedSizeBufferWriter(buffer), batches)
    return reply | {"data": to_serialize(memoryview(buffer).cast("B"))}


def _write(sink: Any, batches: list[pa.RecordBatch]) -> int:
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.tell()
