"""Snappy's block format. It is most of the cost of a scan, so a whole column takes one call."""

from typing import Any

import numpy as np
from numba import int32, int64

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

    Both buffers need `memory.SLACK`, and the blocks must be in the order of their outputs.
    """
    return bool(_inflate(np.ascontiguousarray(blocks).ravel()))


@kernel(reads(int64))
def _inflate(blocks: Any) -> bool:
    for block in range(0, len(blocks), 4):
        size, at = varint(blocks[block])
        end, start = blocks[block] + blocks[block + 1], blocks[block + 2]
        to, full = start, start + blocks[block + 3]
        if size != blocks[block + 3]:
            return False
        while at < end:
            tag = load8(at)
            if tag & 3 == 0:
                length = (tag >> 2) + 1
                at += 1
                if length <= 16 and to <= full:
                    move(to, at, 16)
                else:
                    if length > 60:
                        extra = length - 60
                        length = (load32(at) & ((1 << 8 * extra) - 1)) + 1
                        at += extra
                    if length > end - at or length > full - to:
                        return False
                    move(to, at, length)
                at += length
                to += length
                if at >= end:
                    break
                tag = load8(at)
                if tag & 3 == 0:
                    continue
            kind, word = tag & 3, load32(at + 1)
            short = kind == 1
            length = ((tag >> 2) & 7) + 4 if short else (tag >> 2) + 1
            offset = (tag >> 5 << 8) | (word & 255) if short else word & 65535
            at += kind + 1
            if kind == 3:
                offset = word
                at += 1
            if np.uint64(offset - 1) >= np.uint64(to - start) or length > full - to:
                return False
            if offset >= 8:
                store64(to, load64(to - offset))
                done = 8
                while done < length:
                    store64(to + done, load64(to + done - offset))
                    done += 8
            else:
                for done in range(length):
                    store8(to + done, load8(to + done - offset))
            to += length
        if at != end or to != full:
            return False
    return True


def deflate(data: np.ndarray) -> np.ndarray:
    out = buffer(len(data) + len(data) // 6 + 32)
    table = np.empty(2**_TABLE_BITS, np.int32)
    return out[: _deflate(data.ctypes.data, len(data), out.ctypes.data, table)]


@inlined
def put_varint(to: Any, number: Any) -> Any:
    while number > 127:
        store8(to, number | 128)
        to, number = to + 1, number >> 7
    store8(to, number)
    return to + 1


@kernel(int64, int64, int64, writes(int32))
def _deflate(start: int, size: int, out: int, table: Any) -> int:
    """Greedy matching of four bytes, which looks less often the longer it finds nothing."""
    to = put_varint(out, size)
    for slot in range(len(table)):
        table[slot] = 0
    end, last = start + size, start + size - 16
    literal, at, misses = start, start + 1, 32
    while literal < end:
        source = 0
        while at < last:
            word = load32(at)
            slot = (word * 0x1E35A7BD >> 32 - _TABLE_BITS) & (2**_TABLE_BITS - 1)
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
