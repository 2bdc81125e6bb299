"""Snappy's block format. It is most of the cost of a scan, so a whole column takes one call."""

from typing import Any

import numpy as np
from numba import int32, int64

from dxjoin.io.parquet import thrift
from dxjoin.kernels.compiled import inlined, kernel, reads, writes
from dxjoin.kernels.memory import (
    buffer,
    load8,
    load32,
    load64,
    move,
    store8,
    store32,
    store64,
    trailing_zeros,
)

_TABLE_BITS = 13
_SCATTER = np.uint64(0x1E35A7BD9E3779B1)


@inlined
def varint(at: Any) -> Any:
    """The number at this address, and the address after it."""
    number = 0
    for shift in range(0, 63, 7):
        byte = load8(at)
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number, at


def inflate(blocks: np.ndarray) -> bool:
    """Decode rows of (address, size, address to fill, size to fill), or say that one is damaged.

    The input needs `memory.SLACK`.
    """
    return bool(_inflate(np.ascontiguousarray(blocks).ravel(), _COPIES.ctypes.data))


def _copy(tag: int) -> tuple[int, int, int, int]:
    """A tag's length, the mask of its offset's bytes, and its own part of the offset."""
    if tag & 3 == 1:
        return (tag >> 2 & 7) + 4, 255, tag >> 5 << 8, 0
    return ((tag >> 2) + 1, 65535, 0, 0) if tag & 3 == 2 else (1, 0, 0, 0)


_COPIES = np.array([_copy(tag) for tag in range(256)], np.uint32)


@inlined
def _common(at: Any, to: Any, start: Any, copies: Any) -> Any:
    """Decode a short literal, if there is one, and a copy of earlier bytes, or say that it cannot.

    It reads under 32 bytes and writes under 128.
    """
    tag, literal, after = load8(at), 0, at
    if tag & 0xC3 == 0:
        literal = (tag >> 2) + 1
        after += literal + 1
    tag = load8(after)
    entry = copies + 16 * tag
    length = load32(entry)
    source = to + literal - (load32(after + 1) & load32(entry + 4)) - load32(entry + 8)
    if (source + length > to) | (source < start):
        return at, to, False
    # Loaded before the literal is stored, since a load that spans two recent stores must wait.
    low, high = load64(source), load64(source + 8)
    move(to, at + 1, 16)
    to += literal
    store64(to, low)
    store64(to + 8, high)
    if length > 16:
        move(to + 16, source + 16, 48)
    return after + (tag & 3) + 1, to + length, True


@inlined
def _any(at: Any, to: Any, start: Any, end: Any, full: Any, copies: Any) -> Any:
    """Decode one element of any kind. After a damaged one, the address is past the end."""
    tag, word = load8(at), load32(at + 1)
    kind, length = tag & 3, (tag >> 2) + 1
    if kind == 0:
        extra = max(length - 60, 0)
        length = (word & (1 << 8 * extra) - 1) + 1 if extra else length
        at += 1 + extra
        if length > end - at or length > full - to:
            return end + 1, to
        move(to, at, length)
        return at + length, to + length
    entry, offset = copies + 16 * tag, word
    if kind < 3:
        length, offset = load32(entry), (word & load32(entry + 4)) + load32(entry + 8)
    if np.uint64(offset - 1) >= np.uint64(to - start) or length > full - to:
        return end + 1, to
    stride, done = 8 if offset >= 8 and length + 8 <= full - to else 1, 0
    while done < length:
        if stride == 8:
            store64(to + done, load64(to + done - offset))
        else:
            store8(to + done, load8(to + done - offset))
        done += stride
    return at + (kind + 1 if kind < 3 else 5), to + length


@kernel(reads(int64), int64)
def _inflate(blocks: Any, copies: int) -> bool:
    """Each element waits for the one before it, so two blocks are decoded side by side."""
    at: Any = 0
    at2: Any = 0
    to = start = end = full = to2 = start2 = end2 = full2 = block = 0
    while True:
        if at2 >= end2:
            at, to, start, end, full, at2, to2, start2, end2, full2 = (
                at2, to2, start2, end2, full2, at, to, start, end, full
            )  # fmt: skip
        if at >= end:
            if at != end or to != full:
                return False
            if block < len(blocks):
                size, at = varint(blocks[block])
                end, start = blocks[block] + blocks[block + 1], blocks[block + 2]
                to, full, block = start, start + size, block + 4
                if size != blocks[block - 1]:
                    return False
            elif at2 >= end2:
                return at2 == end2 and to2 == full2
            else:  # The last block keeps step with itself.
                at, to, start, end, full = at2, to2, start2, end2, full2
            if at2 >= end2 and block < len(blocks):
                continue
        room, room2 = min(end - at >> 5, full - to >> 7), min(end2 - at2 >> 5, full2 - to2 >> 7)
        common, common2 = room > 0, room2 > 0
        for _ in range(min(room, room2)):
            at, to, common = _common(at, to, start, copies)
            at2, to2, common2 = _common(at2, to2, start2, copies)
            if not (common and common2):
                break
        if not common and at < end:
            at, to = _any(at, to, start, end, full, copies)
        if not common2 and at2 < end2:
            at2, to2 = _any(at2, to2, start2, end2, full2, copies)


def deflate(*parts: np.ndarray) -> np.ndarray:
    """One block of all these bytes."""
    size = sum(map(len, parts))
    out, table = buffer(size + size // 6 + 32 * len(parts)), np.empty(2**_TABLE_BITS, np.int32)
    filled = len(header := thrift.varint(size))
    out[:filled] = list(header)
    for part in parts:
        filled += _deflate(part.ctypes.data, len(part), out.ctypes.data + filled, table)
    return out[:filled]


@kernel(int64, int64, int64, writes(int32))
def _deflate(start: int, size: int, out: int, table: Any) -> int:
    """Greedy matching, which looks less often the longer it finds nothing.

    It tries the last distance first, and hashes six bytes: shorter matches save next to nothing.
    """
    to, offset = out, 1
    for entry in range(len(table)):
        table[entry] = 0
    end, last = start + size, start + size - 16
    literal, at, misses = start, start + 1, 32
    while literal < end:
        source = 0
        while at < last:
            word = load32(at)
            if load32(at - offset) == word:
                source = at - offset
                break
            slot = np.uint64(load64(at) << 16) * _SCATTER >> np.uint64(64 - _TABLE_BITS)
            earlier = start + table[slot]
            table[slot] = at - start
            if load32(earlier) == word and at - earlier < 65536:
                source = earlier
                break
            at += misses >> 5
            misses += misses >> 5
        at = at if source else end
        length = at - literal
        if length > 0:
            if length <= 16 and source:
                store8(to, length - 1 << 2)
                move(to + 1, literal, 16)
                to += 1 + length
            else:
                extra = 0 if length <= 60 else 2 if length <= 65536 else 4
                store8(to, (59 + extra if extra else length - 1) << 2)
                store32(to + 1, length - 1)
                move(to + 1 + extra, literal, length)
                to += 1 + extra + length
        if source:
            length, offset = 4, at - source
            while at + length < last and length < 60:
                differing = load64(at + length) ^ load64(source + length)
                if differing:
                    length += trailing_zeros(differing) >> 3
                    break
                length += 8
            short = length < 12 and offset < 2048
            near = 1 | (length - 4) << 2 | (offset >> 8) << 5 | (offset & 255) << 8
            store32(to, near if short else 2 | (length - 1) << 2 | offset << 8)
            to += 3 - short
            at += length
        literal, misses = at, 32
    return to - out
