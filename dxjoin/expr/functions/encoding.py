"""Text as bytes and numbers: digests, hexadecimal, Base64 and code points."""

import hashlib

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.expr.functions.base import (
    BIGINT,
    TEXT,
    BadValueError,
    Function,
    a_text,
    always,
    an_integer,
    on_values,
    parameter,
    simple,
    takes,
)
from dxjoin.expr.tree import Call

BLOB = pa.binary()
some_bytes = parameter(
    lambda type: types.is_text(type) or types.is_binary(type), BLOB, convert=True
)
a_blob = parameter(types.is_binary, BLOB)


def _digest(call: Call, values: pl.Series) -> pl.Series:
    make = getattr(hashlib, call.function)
    digests = [
        None if value is None else make(value, usedforsecurity=False).digest()
        for value in values.to_list()
    ]
    return pl.Series(digests, dtype=pl.Binary).bin.encode("hex")


def _first_code(call: Call, text: pl.Series) -> pl.Series:
    first = text.str.head(1)
    empty = 0 if call.function == "ascii" else -1
    codes = {letter: ord(letter) if letter else empty for letter in first.drop_nulls().unique()}
    return first.replace_strict(codes, default=None, return_dtype=pl.Int32)


def _character(call: Call, codes: pl.Series) -> pl.Series:
    distinct = codes.drop_nulls().unique().to_list()
    if wrong := [code for code in distinct if not 0 <= code < 0x110000 or code >> 11 == 27]:
        raise BadValueError(f"{min(wrong)} is no character's code")
    return codes.replace_strict({c: chr(c) for c in distinct}, default=None, return_dtype=pl.String)


def _hex_of_number(call: Call, numbers: pl.Series) -> pl.Series:
    texts = [None if number is None else f"{number % 2**64:X}" for number in numbers.to_list()]
    return pl.Series(texts, dtype=pl.String)


def _decoder(encoding: str) -> Function:
    return Function(takes(a_text, gives=BLOB), lambda _, text: text.str.decode(encoding), always)


FUNCTIONS = {
    **dict.fromkeys(("md5", "sha1", "sha256"), on_values(takes(some_bytes, gives=TEXT), _digest)),
    **dict.fromkeys(("ascii", "unicode"), on_values(takes(a_text, gives=pa.int32()), _first_code)),
    "chr": on_values(takes(an_integer, gives=TEXT), _character, fails=True),
    "hex": simple(takes(some_bytes, gives=TEXT), lambda x: x.bin.encode("hex").str.to_uppercase()),
    "hex_of_number": on_values(takes(an_integer, gives=TEXT), _hex_of_number),
    "unhex": _decoder("hex"),
    "to_base64": simple(takes(a_blob, gives=TEXT), lambda x: x.bin.encode("base64")),
    "from_base64": _decoder("base64"),
    "octet_length": simple(takes(some_bytes, gives=BIGINT), lambda x: x.bin.size()),
}
