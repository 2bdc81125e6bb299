"""Thrift's compact protocol, as far as Parquet's footer and page headers need it.

A struct is a dict of field number -> [wire type, value], and a list is (wire type, values).
"""

from typing import Any

Struct = dict[int, list[Any]]
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


def decode(data: bytes) -> Struct:
    return _Decoder(data).value(_STRUCT)


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _put(out, _STRUCT, struct)
    return bytes(out)


def ints(values: dict[int, int]) -> Struct:
    return {number: [_I32, value] for number, value in values.items()}


def longs(values: dict[int, int]) -> Struct:
    return {number: [_I64, value] for number, value in values.items()}


def binaries(values: dict[int, bytes]) -> Struct:
    return {number: [_BINARY, value] for number, value in values.items()}


def struct(value: Struct) -> list[Any]:
    return [_STRUCT, value]


def structs(values: list[Struct]) -> list[Any]:
    return [_LIST, (_STRUCT, values)]


def int_list(values: list[int]) -> list[Any]:
    return [_LIST, (_I32, values)]


def bytes_list(values: list[bytes]) -> list[Any]:
    return [_LIST, (_BINARY, values)]


def varint(number: int) -> bytes:
    out = bytearray()
    _put_varint(out, number)
    return bytes(out)


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        return self.data[self.position - size : self.position]

    def varint(self) -> int:
        number = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def value(self, type: int) -> Any:
        if type in (_I16, _I32, _I64):
            zigzag = self.varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if type == _STRUCT:
            struct, number = {}, 0
            while header := self.take(1)[0]:
                number = number + (header >> 4) if header >> 4 else self.value(_I16)
                kind = header & 0xF
                struct[number] = [kind, None if kind in (_TRUE, _FALSE) else self.value(kind)]
            return struct
        if type in (_LIST, _SET):
            size, kind = divmod(self.take(1)[0], 16)
            return kind, [self.value(kind) for _ in range(self.varint() if size == 15 else size)]
        return self.take(self.varint() if type == _BINARY else 8 if type == _DOUBLE else 1)


def _put(out: bytearray, type: int, value: Any) -> None:
    if type in (_I16, _I32, _I64):
        _put_varint(out, (value << 1) ^ (value >> 63))
    elif type == _STRUCT:
        previous = 0
        for number, (kind, field) in value.items():
            if 0 < number - previous < 16:
                out.append((number - previous) << 4 | kind)
            else:
                out.append(kind)
                _put(out, _I16, number)
            if field is not None:
                _put(out, kind, field)
            previous = number
        out.append(0)
    elif type in (_LIST, _SET):
        kind, items = value
        out.append(min(len(items), 15) << 4 | kind)
        if len(items) >= 15:
            _put_varint(out, len(items))
        for item in items:
            _put(out, kind, item)
    else:
        if type == _BINARY:
            _put_varint(out, len(value))
        out += value


def _put_varint(out: bytearray, number: int) -> None:
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
