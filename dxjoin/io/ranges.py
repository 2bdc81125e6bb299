"""Reads ranges of bytes of files. From an object store they come merged, and many at once."""

import asyncio
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import Any

import numpy as np
from fsspec.asyn import sync

from dxjoin.errors import InputError
from dxjoin.io.files import explained
from dxjoin.io.held import Held, Range
from dxjoin.io.places import at_once
from dxjoin.io.source import Meter, unmetered
from dxjoin.kernels.memory import buffer

_IN_FLIGHT = 32
_REQUEST_BYTES = 2**23
_WIDEST_GAP = 2**20
_SURPLUS = 0.1
"""The share of unwanted bytes that may be read to save requests."""
_ATTEMPTS = 3


class Fetcher:
    """One task's reads. It looks in `shared` too, and adds to that if it `shares`."""

    def __init__(
        self, meter: Meter = unmetered, shared: Held | None = None, shares: bool = False
    ) -> None:
        self._meter, self._own, self._shared, self._shares = meter, Held(), shared, shares

    def fetch(self, ranges: Iterable[Range]) -> None:
        """Get these together, ahead of their use."""
        missing = merged([range for range in ranges if self._find(range) is None])
        for range, data in zip(missing, read_ranges(missing), strict=True):
            self._meter(range.size)
            self._own.add(range, data)
            if self._shared and self._shares:
                self._shared.add(range, data)

    def read(self, ranges: Sequence[Range]) -> np.ndarray:
        """Their bytes end to end, followed by `memory.SLACK`."""
        if remote := [range for range in ranges if not range.file.local]:
            self.fetch(remote)
        size = sum(range.size for range in ranges)
        out, done, direct = buffer(size), 0, []
        view = out.data
        for range in ranges:
            place = view[done : (done := done + range.size)]
            if remote and (found := self._find(range)) is not None:
                place[:] = found
            else:
                direct.append((range, place))
        if direct:
            _read_local(direct)
            self._meter(sum(range.size for range, _ in direct))
        return out[:size]

    def _find(self, range: Range) -> memoryview | None:
        if not range.size:
            return memoryview(b"")
        return self._own.find(range) or (self._shared.find(range) if self._shared else None)


def merged(ranges: Sequence[Range]) -> list[Range]:
    """Fewer ranges that cover these: the narrowest gaps are closed, while they add little."""
    runs: list[Range] = []
    for range in sorted(ranges, key=lambda range: (id(range.file), range.start)):
        if runs and runs[-1].file is range.file and range.start <= runs[-1].stop:
            range = _spanning(runs.pop(), range)
        runs.append(range)
    gaps = sorted(
        (after.start - before.stop, number)
        for number, (before, after) in enumerate(pairwise(runs), 1)
        if before.file is after.file
    )
    spare, closed = _SURPLUS * sum(run.size for run in runs), set()
    for gap, number in gaps:
        if gap > min(spare, _WIDEST_GAP):
            break
        spare -= gap
        closed.add(number)
    joined: list[Range] = []
    for number, run in enumerate(runs):
        joined.append(_spanning(joined.pop(), run) if number in closed else run)
    return joined


def _spanning(first: Range, second: Range) -> Range:
    return first._replace(size=max(first.stop, second.stop) - first.start)


def read_ranges(ranges: Sequence[Range]) -> list[bytes]:
    """The bytes of each range, of files that are still as they were listed."""
    found: list[Any] = []
    for _, run in groupby(ranges, lambda range: range.file.fs):
        alike = list(run)
        if alike[0].file.local:
            places = [(range, bytearray(range.size)) for range in alike]
            _read_local(places)
            found += [place for _, place in places]
        else:
            cuts = [list(_cut(range)) for range in alike]
            answers = iter(_read_remote([request for cut in cuts for request in cut]))
            found += [b"".join(islice(answers, len(cut))) for cut in cuts]
    return found


def _cut(whole: Range) -> Iterator[Range]:
    """A store serves several requests faster than one long one."""
    for start in range(whole.start, whole.stop, _REQUEST_BYTES):
        yield Range(whole.file, start, min(_REQUEST_BYTES, whole.stop - start))


def _read_local(places: Sequence[tuple[Range, Any]]) -> None:
    for _, run in groupby(places, lambda pair: id(pair[0].file)):
        pairs = list(run)
        file = pairs[0][0].file
        try:
            with io.FileIO(file.path) as stream:
                for range, place in pairs:
                    stream.seek(range.start)
                    view = memoryview(place)
                    while view:  # One call reads 2 GB at most.
                        if not (count := stream.readinto(view)):
                            raise EOFError("it ends too soon")
                        view = view[count:]
            file.check()
        except (OSError, EOFError):
            with file.reading("Parquet"):  # To enter it costs as much as a small read.
                raise


def _read_remote(requests: Sequence[Range]) -> list[bytes]:
    if not requests:
        return []
    fs = requests[0].file.fs
    with explained(InputError, f"Cannot read {requests[0].file.url}"):
        if fs.async_impl:
            answers = sync(fs.loop, _get_all, requests)
        else:
            paths = [request.file.path for request in requests]
            starts, stops = [x.start for x in requests], [x.stop for x in requests]
            answers = [(data, False) for data in fs.cat_ranges(paths, starts, stops)]
    unconfirmed = {}
    for request, (data, confirmed) in zip(requests, answers, strict=True):
        if isinstance(data, Exception) or len(data) != request.size:
            with request.file.reading("Parquet"):
                raise data if isinstance(data, Exception) else EOFError("it ends too soon")
        if not confirmed:
            unconfirmed[id(request.file)] = request.file
    at_once(fs, lambda file: file.check(), list(unconfirmed.values()))
    return [data for data, _ in answers]


async def _get_all(requests: Sequence[Range]) -> list[tuple[Any, bool]]:
    """For each, its bytes or its error, and whether they are known to be the listed file's."""
    slots = asyncio.Semaphore(_IN_FLIGHT)

    async def get(request: Range) -> tuple[Any, bool]:
        file = request.file
        async with slots:
            try:
                if "s3" in file.fs.protocol:
                    return await _get_from_s3(request)
                data = await file.fs._cat_file(file.path, start=request.start, end=request.stop)
                return data, False
            except Exception as error:
                return error, False

    return await asyncio.gather(*map(get, requests))


async def _get_from_s3(request: Range, attempts: int = _ATTEMPTS) -> tuple[bytes, bool]:
    """As `cat_file`, which drops the answer's ETag. That saves asking for it after each read."""
    fs, (bucket, key, version) = request.file.fs, request.file.fs.split_path(request.file.path)
    answer = await fs._call_s3(
        "get_object",
        Bucket=bucket,
        Key=key,
        Range=f"bytes={request.start}-{request.stop - 1}",
        **({"VersionId": version} if version else {}),
        **fs.req_kw,
    )
    try:
        same = request.file.stamp is None or answer.get("ETag", "") == request.file.etag
        return await answer["Body"].read(), same
    except Exception:  # s3fs repeats a request that fails, but not a body that breaks off.
        if attempts == 1:
            raise
    finally:
        answer["Body"].close()
    return await _get_from_s3(request, attempts - 1)
