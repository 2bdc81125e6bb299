"""Parses Thrift's compact protocol into rows of numbers, by a grammar. It trusts no byte.

pyarrow's accessors cost microseconds for each number, and abort the process on some files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint8

from dxjoin import thresholds
from dxjoin.kernels.compiled import inlined, kernel, reads, writes

BOOL, _FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)
_SKIP, KEEP, UNSIGNED, MASK, SPAN, EACH = range(6)
"""What becomes of a value. KEEP: a number as it is, a struct as 1, and bytes as `kept` takes them.
UNSIGNED: its low 32 bits. MASK: a bit for each of a list's numbers. SPAN: where a list starts, and
in the next slot where it ends. EACH: a row for each of a list's values, with the slot as its tag.
"""
ABSENT = -1
DAMAGED, _FULL = -1, -2
STACK = 7 * 24
_FIELDS, _RULE = 32, 5
_WIRE, _ELEMENT, _ACTION, _SLOT, _CHILD = range(_RULE)
_UNKNOWN = _RULE
"""The rule of a field that the grammar does not have."""
_LONGEST_KEPT = 256


class Damaged(Exception):
    """The bytes are not what the format says. The message completes "Cannot read x: ..."."""


class ThriftField(NamedTuple):
    type: "int | Struct | list[Any]"
    """A wire type, a struct, or a list of one of those."""
    required: bool = False
    slot: int | None = None
    action: int = KEEP


@dataclass(frozen=True)
class Struct:
    fields: Mapping[int, ThriftField] = field(default_factory=dict)
    tag: int = 0
    """If it has one, the struct gets a row of its own. Otherwise it fills its parent's."""


class Grammar:
    """Each row has `width` numbers, of which the first is a tag. The first row is the root's."""

    def __init__(self, root: Struct, width: int) -> None:
        self.width, self.listed = width, [0] * (_FIELDS * _RULE)
        self._add(root)
        self.rules = np.array(self.listed, np.int64)

    def _add(self, struct: Struct) -> int:
        start = len(self.listed)
        self.listed += [0] * (_FIELDS * _RULE)
        required = sum(1 << number for number, own in struct.fields.items() if own.required)
        self.listed[start : start + 2] = required, struct.tag
        for number, (type, _, slot, action) in struct.fields.items():
            inner = type[0] if isinstance(type, list) else type
            wire, child = (STRUCT, self._add(inner)) if isinstance(inner, Struct) else (inner, 0)
            wires = (LIST, wire) if isinstance(type, list) else (wire, 0)
            rule = *wires, _SKIP if slot is None else action, slot or 0, child
            self.listed[start + number * _RULE : start + (number + 1) * _RULE] = rule
        return start


class Parsed(NamedTuple):
    rows: np.ndarray
    text: bytes
    end: int

    def tagged(self, tag: int) -> np.ndarray:
        return self.rows[self.rows[:, 0] == tag]


def kept(text: bytes, places: Sequence[int]) -> list[bytes | None]:
    """The bytes that these numbers of a row stand for."""
    return [None if x < 0 else text[x >> 16 : (x >> 16) + (x & 65535)] for x in places]


_interpreted = 0


def parse(grammar: Grammar, data: bytes, what: str) -> Parsed:
    """The struct at the start of the bytes. A small query does not wait for the kernel to load."""
    global _interpreted
    width, room = grammar.width, 8 + len(data) // 48
    while True:
        out, text = np.full(room * width, ABSENT, np.int64), bytearray(len(data))
        if _interpreted + len(data) < thresholds.INTERPRETED_THRIFT_BYTES:
            end, used, size = walk.py_func(
                data, 0, len(data), grammar.listed, width, [0] * STACK, out, text
            )
            _interpreted += end if end > 0 else len(data)
        else:
            arrays = np.frombuffer(data, np.uint8), np.frombuffer(text, np.uint8)
            end, used, size = _walk_all(*arrays, grammar.rules, width, out)
        if end == DAMAGED:
            raise Damaged(f"{what} is damaged")
        if end != _FULL:
            return Parsed(out[:used].reshape(-1, width), bytes(text[:size]), end)
        room *= 4


@kernel(reads(uint8), writes(uint8), reads(int64), int64, writes(int64))
def _walk_all(data: Any, text: Any, rules: Any, width: int, out: Any) -> Any:
    return walk(data, 0, len(data), rules, width, np.empty(STACK, np.int64), out, text)


@inlined
def walk(
    data: Any, at: Any, end: Any, rules: Any, width: Any, stack: Any, out: Any, text: Any
) -> Any:
    """It gives the position after the struct, or else why not, and how much of `out` and `text` it
    used. It calls nothing, so that it also runs as plain Python.

    In numba, `& 255` gives a byte the sign that the other numbers have.
    """
    struct, number, seen, row, rule = _FIELDS * _RULE, 0, 0, 0, _UNKNOWN
    left, wire = -1, 0  # The values that remain of a list, if the walk is in one.
    depth, used, size = 0, width, 0
    while at < end:
        value, count, element, listed = 0, 0, 0, left > 0
        if listed:
            left -= 1
        else:
            if left == 0 and rules[rule + _ACTION] == SPAN:
                out[row + rules[rule + _SLOT] + 1] = at
            byte, at, left = data[at] & 255, at + 1, -1
            if byte == 0:
                if seen & rules[struct] != rules[struct]:
                    break
                if depth == 0:
                    return at, used, size
                depth -= 7
                struct, number, seen = stack[depth], stack[depth + 1], stack[depth + 2]
                row, rule = stack[depth + 3], stack[depth + 4]
                left, wire = stack[depth + 5], stack[depth + 6]
                continue
            wire, number = byte & 15, number + (byte >> 4)
            if byte < 16:  # The field's number follows. Any that needs two bytes is unknown.
                number = (data[at] & 255) >> 1 if at < end and data[at] & 1 == 0 else _FIELDS
                while at < end and data[at] > 127:
                    at += 1
                at += 1
            if wire in (BOOL, _FALSE):
                value, wire = 1 if wire == BOOL else 0, BOOL
            rule = struct + number * _RULE
            if not 0 < number < _FIELDS or rules[rule + _WIRE] != wire:
                rule = _UNKNOWN
            else:
                seen |= 1 << number
        action, slot = rules[rule + _ACTION], row + rules[rule + _SLOT]
        if wire in (LIST, _SET):
            if listed or at >= end:
                break
            if action == SPAN:
                out[slot] = at
            count, element, at = (data[at] & 255) >> 4, data[at] & 15, at + 1
        if I16 <= wire <= I64 or wire == BINARY or count == 15:
            shift, byte = 0, 128
            while byte > 127 and at < end and shift < 70:
                byte, at = data[at] & 255, at + 1
                value = value | (byte & 127) << shift if shift < 63 else 2**62 + 1
                shift += 7
            if byte > 127:
                break
        if wire in (LIST, _SET):
            left, wire = value if count == 15 else count, BOOL if element == _FALSE else element
            wanted = rules[rule + _ELEMENT]
            if left > end - at or wire > STRUCT or (left > 0 and wanted != 0 and wanted != wire):
                break
            if action == MASK:
                out[slot] = 0
            continue
        if wire == STRUCT:
            if depth == STACK:
                break
            if action == KEEP:
                out[slot] = 1
            stack[depth], stack[depth + 1], stack[depth + 2] = struct, number, seen
            stack[depth + 3], stack[depth + 4] = row, rule
            stack[depth + 5], stack[depth + 6] = left, wire
            depth, struct, number, seen, left = depth + 7, rules[rule + _CHILD], 0, 0, -1
            if rules[struct + 1]:
                if used == len(out):
                    return _FULL, 0, 0
                row, used = used, used + width
                out[row] = rules[struct + 1]
            continue
        if wire == BINARY:
            if value > end - at:
                break
            length, value, at = value, ABSENT, at + value
            if action != _SKIP and length <= _LONGEST_KEPT:
                for i in range(length):
                    text[size + i] = data[at - length + i]
                value, size = size << 16 | length, size + length
        elif I16 <= wire <= I64:
            value = value >> 1 ^ -(value & 1)
        elif wire == BYTE or (wire == BOOL and listed):
            if at >= end:
                break
            value, at = 1 if data[at] == 1 else 0, at + 1
        elif wire == DOUBLE:
            at += 8
        elif wire != BOOL:
            break
        if action == KEEP:
            out[slot] = value
        elif action == UNSIGNED:
            out[slot] = value & 0xFFFFFFFF
        elif action == MASK:
            out[slot] |= 1 << (value if 0 <= value < 32 else 32)
        elif action == EACH:
            if used == len(out):
                return _FULL, 0, 0
            out[used], out[used + 1] = slot - row, value
            used += width
    return DAMAGED, 0, 0
