"""Reading another worker's results, over Dask's own connections.

A worker serves chunks by dataset id, never by path. It keeps a query's results while the
scheduler knows the query's lease, a task that the client holds, so a killed client leaks nothing.
"""

import asyncio
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin.exchange.chunks import Chunk, Portion, slices
from dxjoin.exchange.store import STORE
from dxjoin.exchange.task import ACTIVITY, QUERY, Task
from dxjoin.io.scratch import to_batch

LEASE = "dxjoin_lease-"
"""On a cluster, a query is named by the key of its lease, which starts like this."""

_POLL_SECONDS = 0.25
_lock = threading.Lock()
_lost: set[tuple[str, str]] = set()


class Lost(Exception):
    """A stage's result is gone with the worker that held it."""


def current_worker() -> Any:
    """The `distributed` worker that runs this task, if any."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def serve(worker: Any) -> None:
    with _lock:
        if "dxjoin_fetch" not in worker.handlers:
            worker.handlers["dxjoin_fetch"] = _handle_fetch
            worker.loop.add_callback(_drop_expired, worker)


def fetch(
    home: str, dataset: str, pieces: Sequence[int], names: list[str], portion: Portion, task: Task
) -> Iterator[pl.DataFrame]:
    """The portion of those pieces, a bounded message at a time."""
    if (worker := current_worker()) is None or (home, dataset) in _lost:
        raise Lost(dataset)
    cursor: Sequence[int] | None = (0, 0)
    while cursor is not None:
        request = {
            "dataset": dataset,
            "pieces": list(pieces),
            "names": names,
            "portion": (portion.buckets, portion.share, portion.shares),
            "cursor": cursor,
            "limit": task.budget.batch // 2,
        }
        asking = _ask(worker, home, request)
        reply = asyncio.run_coroutine_threadsafe(asking, worker.loop.asyncio_loop).result()
        if reply is None:
            _lost.add((home, dataset))
            raise Lost(dataset)
        cursor = reply["cursor"]
        if reply["rows"] and not names:
            yield pl.DataFrame(height=reply["rows"])
        elif reply["rows"]:
            data = pa.py_buffer(reply["data"])
            task.tally.add(QUERY, "bytes_sent", data.size)
            yield pl.DataFrame(pa.ipc.open_stream(data).read_all())


async def _ask(worker: Any, home: str, request: dict[str, Any]) -> Any:
    # Dask retries a dead address for half a minute. The scheduler knows sooner.
    call = asyncio.ensure_future(worker.rpc(home).dxjoin_fetch(**request))
    try:
        while not (await asyncio.wait([call], timeout=_POLL_SECONDS))[0]:
            if home not in await worker.scheduler.ncores(workers=[home]):
                return None
        return call.result()
    except (OSError, KeyError):  # A new worker at the old address has no handler yet.
        return None
    finally:
        call.cancel()


async def _handle_fetch(
    dataset: str, pieces: Any, names: Any, portion: Any, cursor: Any, limit: int
) -> Any:
    return await asyncio.to_thread(
        _reply, dataset, pieces, [*names], Portion(*portion), cursor, limit
    )


def _reply(
    dataset: str, pieces: Any, names: list[str], portion: Portion, cursor: Any, limit: int
) -> Any:
    from distributed.protocol import to_serialize

    chosen, size = list[Chunk](), 0.0
    position, skipped = cursor
    while position < len(pieces) and size < limit:
        if (chunks := STORE.piece(dataset, pieces[position])) is None:
            return None
        if skipped == len(chunks):
            position, skipped = position + 1, 0
            continue
        if own := chunks[skipped].size(portion):
            chosen.append(chunks[skipped])
            size += own
        skipped += 1
    parts = list(slices(chosen, names, portion))
    rows = sum(map(len, parts))
    batches = [to_batch(p) if isinstance(p, pl.DataFrame) else p for p in parts if names]
    cursor = (position, skipped) if position < len(pieces) else None
    reply: dict[str, Any] = {"cursor": cursor, "rows": rows}
    if batches:
        buffer = pa.allocate_buffer(_write(pa.MockOutputStream(), batches))
        _write(pa.FixedSizeBufferWriter(buffer), batches)
        reply["data"] = to_serialize(memoryview(buffer).cast("B"))
    return reply


def _write(sink: Any, batches: list[pa.RecordBatch]) -> int:
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.tell()


async def end_query(query: str, failed: bool) -> None:
    """Stop the query's tasks on this worker, and drop its results."""
    if failed:
        ACTIVITY.cancelled.add(query)
        while query in ACTIVITY.running:
            await asyncio.sleep(0.01)
    STORE.drop_query(query)


async def _drop_expired(worker: Any) -> None:
    while not worker.status.name.startswith("clos"):
        await asyncio.sleep(4 * _POLL_SECONDS)
        if queries := [q for q in STORE.queries().union(ACTIVITY.running) if q.startswith(LEASE)]:
            try:
                states = await worker.scheduler.get_task_status(keys=queries)
            except (OSError, RuntimeError):
                continue
            for query in queries:
                if states[query] is None:
                    await end_query(query, failed=query in ACTIVITY.running)
