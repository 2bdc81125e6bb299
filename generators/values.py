"""Row numbers -> keys, row orders and skewed ranks. Nothing here keeps state between calls."""

import hashlib
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

KEY_TYPES = ("string", "integer")
STRING_KEY_LENGTH = 36

_ODD = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB), np.uint64(0x9E3779B97F4A7C15))
_HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)
_UUID_GROUPS = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))


def salt(*parts: object) -> np.uint64:
    """A word that depends on the parts alone, in every process and release."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def scramble(numbers: np.ndarray, key: np.uint64, bits: int = 64) -> np.ndarray:
    """A one-to-one map of the numbers below 2**bits that looks random."""
    mask, shift = np.uint64(2**bits - 1), np.uint64(max(1, bits // 2))
    words = numbers.astype(np.uint64)
    words += key
    for multiplier in _ODD:
        words *= multiplier
        if bits < 64:
            words &= mask
        words ^= words >> shift
    return words


def shuffled(start: int, stop: int, total: int, key: np.uint64) -> np.ndarray:
    """Positions start..stop of a random order of range(total), without making the rest."""
    bits = max(1, (total - 1).bit_length())

    def mapped(numbers: np.ndarray) -> np.ndarray:
        # After one round, every key's order would be a rotation of the same order.
        return scramble(scramble(numbers, key, bits), key >> np.uint64(32), bits)

    rows = mapped(np.arange(start, stop))
    # Following the map until it lands below `total` keeps it one-to-one.
    outside = np.flatnonzero(rows >= total)
    while outside.size:
        rows[outside] = mapped(rows[outside])
        outside = outside[rows[outside] >= total]
    return rows.astype(np.int64)


def key_column(name: str, ids: np.ndarray, key_type: str, seed: int) -> pl.Series:
    """Keys that are equal exactly where the ids are: 63-bit integers, or text like a UUID."""
    words = scramble(ids, salt(seed, name), 63)
    if key_type == "integer":
        return pl.Series(name, words.view(np.int64))
    pairs = np.column_stack([words, scramble(words, salt(seed))]).astype("<u8", copy=False)
    digits = _HEX[pairs.view(np.uint8)].view(np.uint8)
    text = np.full((len(ids), STRING_KEY_LENGTH), ord("-"), np.uint8)
    for dashes, (start, stop) in enumerate(_UUID_GROUPS):
        text[:, start + dashes : stop + dashes] = digits[:, start:stop]
    offsets = np.arange(len(ids) + 1, dtype=np.int64) * STRING_KEY_LENGTH
    buffers = pa.py_buffer(offsets), pa.py_buffer(text)
    return pl.Series(name, pa.LargeStringArray.from_buffers(len(ids), *buffers))


@dataclass(frozen=True)
class Zipf:
    """Deals out `rows` rows in runs, so that rank r's run is about (r + 1)**-exponent long."""

    rows: int
    ranks: int
    exponent: float

    def first_row(self, ranks: np.ndarray) -> np.ndarray:
        low, high = self._area(np.array([0, self.ranks]))
        rows = np.ceil((self._area(ranks) - low) / (high - low) * self.rows).astype(np.int64)
        return np.where(ranks >= self.ranks, self.rows, np.minimum(rows, self.rows))

    def rank(self, rows: np.ndarray) -> np.ndarray:
        low, high = self._area(np.array([0, self.ranks]))
        area = low + (high - low) * rows / max(1, self.rows)
        power = 1 - self.exponent
        position = np.exp(area if power == 0 else np.log1p(area * power) / power)
        ranks = np.clip(position - 0.5, 0, self.ranks - 1).astype(np.int64)
        # Rounding can put a row on the wrong side of a boundary, and `first_row` is the authority.
        ranks -= rows < self.first_row(ranks)
        ranks += rows >= self.first_row(ranks + 1)
        return ranks

    def _area(self, ranks: np.ndarray) -> np.ndarray:
        """The integral of x**-exponent up to the left edge of each rank."""
        logarithm, power = np.log(ranks + 0.5), 1 - self.exponent
        return logarithm if power == 0 else np.expm1(logarithm * power) / power
