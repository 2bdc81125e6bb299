"""Dealing buckets to tasks once their real sizes are known: small ones together, hot ones apart."""

import math
from dataclasses import replace

import numpy as np

from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.stage import Stored
from dxjoin.kernels.partition import hash_buckets
from dxjoin.operators.hash_join import JoinBuckets, Joining

Ranges = tuple[tuple[int, int], ...]

ROW_BYTES = 16
"""What handling a row costs beyond its own bytes, so that narrow rows count too."""


def bucket_bytes(dataset: Dataset) -> np.ndarray:
    return dataset.bucket_rows * (dataset.width + ROW_BYTES)


def ranges_of(sizes: np.ndarray, target: float) -> Ranges:
    """Consecutive buckets that add up to about the target. One that exceeds it stands alone."""
    ranges, start, total = [], 0, 0.0
    for bucket, size in enumerate(sizes.tolist()):
        if bucket > start and (total + size / 2 > target or size > target):
            ranges.append((start, bucket))
            start, total = bucket, 0.0
        total += size
    return (*ranges, (start, len(sizes)))


def join_work(left: Dataset, right: Dataset, pairs: bool) -> np.ndarray:
    """Bytes that each bucket's join handles, counting what keys that are hot multiply to."""
    work = bucket_bytes(left) + bucket_bytes(right)
    mine, theirs = left.heavy or {}, right.heavy or {}
    if pairs and (words := [*{*mine, *theirs}]):
        rows = np.array([mine.get(word, 1) * theirs.get(word, 1) for word in words], np.float64)
        buckets = hash_buckets(np.array(words, np.int64), len(work))
        work += np.bincount(buckets, rows, len(work)) * (left.width + right.width + ROW_BYTES)
    return work


def join_parts(
    joining: Joining,
    build: Dataset,
    probe: Dataset,
    buckets: tuple[int, int],
    shares: int,
    by_position: bool,
    analyze: bool,
) -> list[JoinBuckets]:
    """The tasks that join one range of buckets, which is worth `shares` tasks.

    The smaller side is indexed, and the larger is divided. No share then sees all of an indexed
    row's partners, so a further task, which makes no pairs, finds those that have none.
    """
    window = slice(*buckets)
    larger = bucket_bytes(build)[window].sum() > bucket_bytes(probe)[window].sum()
    if larger and not joining.spec.nearest:
        joining, build, probe = joining.swapped(), probe, build
    spec = joining.spec
    indexed, whole = joining.indexed(build.id, buckets), Stored(probe.id, None, Portion(buckets))
    shares = min(shares, int(probe.bucket_rows[window].sum()))
    if shares < 2 or not (spec.pairs or spec.probe.alone):
        return [JoinBuckets(joining, indexed, whole)]
    if by_position:
        divided = [replace(whole, portion=Portion(buckets, n, shares)) for n in range(shares)]
    else:
        pieces = range(len(probe.homes))
        size = math.ceil(len(pieces) / shares)
        divided = [replace(whole, pieces=pieces[n : n + size]) for n in pieces[::size]]
    paired = replace(joining, spec=replace(spec, build=replace(spec.build, alone=None)))
    parts = [JoinBuckets(paired, indexed, share, (False, True)) for share in divided]
    if spec.build.alone or analyze:
        marking = replace(spec, probe=replace(spec.probe, alone=None), pairs=False)
        parts.append(JoinBuckets(replace(joining, spec=marking), indexed, whole, (True, False)))
    return parts
