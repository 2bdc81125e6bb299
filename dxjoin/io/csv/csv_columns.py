"""Chooses each CSV column's type from all of its values, and converts the text to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import schemas
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.csv.csv_values import MISSING, Reading, may_spell, readings

_PROBED_ROWS = 16


@dataclass(frozen=True)
class Evidence:
    """What some of a column's values say about its type."""

    fits: tuple[str, ...] | None = None
    """The readings that fit them, best first. None if every one is missing."""
    example: str | None = None
    """One of them. With no `fits` it is a word such as NA."""


@dataclass(frozen=True)
class Typing:
    """The rules for one table."""

    options: CsvOptions
    separator: str

    @property
    def readings(self) -> dict[str, Reading]:
        # Where commas divide the fields, "1,2" is far more often a list than a number.
        decimal = self.options.decimal or ("." if self.separator == "," else None)
        return readings(decimal, self.options.date_format)

    def weigh(self, text: pl.Series, thorough: bool = False) -> tuple[Evidence, pl.Series | None]:
        """The evidence, and the values by the best reading.

        Unless `thorough`, it lists only the best reading and its rivals under other options.
        """
        candidates = list(self.readings.values())
        for value in self._cleaned(text.head(_PROBED_ROWS)).drop_nulls():
            if not (candidates := [x for x in candidates if may_spell(x, value)]):
                return Evidence((), value), None
        # Whole numbers with no spaces or words among them have no rival, and need no cleaning.
        first, plain = candidates[0], self.options.null_values is None and not thorough
        likely = plain and first.type == pa.int64() and not first.option and len(text) and text[0]
        if likely and (whole := first.read(text)) is not None:
            return Evidence((first.name,), text[0]), whole
        cleaned = self._cleaned(text)
        if cleaned.null_count() == len(text):
            return Evidence(None, next(iter(self._as_text(text).drop_nulls()[:1]), None)), None
        example = cleaned[cleaned.is_not_null().arg_max() or 0]
        fits: dict[str, Reading] = {}
        best = None
        for reading in candidates:
            settled = any(x.option in ("", reading.option) for x in fits.values())
            if (settled and not thorough) or not may_spell(reading, example):
                continue
            if (values := reading.read(cleaned)) is not None:
                fits[reading.name] = reading
                best = values if best is None else best
        if len(fits) > 1 and len(marked := cleaned.filter(cleaned.str.contains("[.,]"))):
            example = marked[0]
        return Evidence(tuple(fits), example), best

    def choose(
        self, evidence: Mapping[str, Evidence], place: Callable[[str], str]
    ) -> dict[str, Reading | None]:
        """Each column's reading. An ambiguous column follows those that are not."""
        rivals = {name: self._rivals(found) for name, found in evidence.items()}
        settled = {_convention(found[0]) for found in rivals.values() if len(found) == 1}
        chosen: dict[str, Reading | None] = {}
        for name, found in rivals.items():
            agreeing = [reading for reading in found if _convention(reading) in settled]
            if len(found) > 1 and len(agreeing) == 1:
                found = agreeing
            # 1.234 is a thousand only in the countries that divide fields with semicolons.
            if len(found) > 1 and (found[0].name != "double." or self.separator == ";"):
                example = evidence[name].example or ""
                raise InputError(
                    f"{place(example)} has {example!r} in column {name!r}, which can be read in "
                    f"two ways. Choose with {found[0].option} or {found[1].option}, or keep the "
                    f"text with types={{{name!r}: 'varchar'}}."
                )
            chosen[name] = found[0] if found else None
        return chosen

    def _rivals(self, evidence: Evidence) -> list[Reading]:
        best: dict[str, Reading] = {}
        for name in evidence.fits or ():
            best.setdefault(self.readings[name].option, self.readings[name])
        return (
            [best[""]] if next(iter(best), None) == "" else [x for x in best.values() if x.option]
        )

    def convert(
        self, text: pl.Series, field: pa.Field, reading: str | None, origin: str
    ) -> pl.Series:
        """The text as values of the field's type, which is the reading's unless the user chose."""
        if types.is_text(field.type):
            return self._as_text(text)
        found = None if reading is None else self.readings[reading]
        if found and found.type == field.type:
            if types.is_number(field.type) and self.options.null_values is None:
                values = found.parse(text)
                if values.null_count() == text.null_count():
                    return values
            return found.parse(self._cleaned(text))
        values = self._cleaned(text)
        if found and not any(map(types.is_decimal, (field.type, found.type))):
            values = found.parse(values)
        elif found and found.option:  # Straight from the digits, so that they are rounded once.
            values = values.str.replace_all(f"[^-+0-9eE{found.option[-2]}]", "").str.replace(
                ",", "."
            )
        return schemas.conform(values.to_arrow(), field, origin)

    def _as_text(self, text: pl.Series) -> pl.Series:
        return _without(text, self.options.null_values) if self.options.null_values else text

    def _cleaned(self, text: pl.Series) -> pl.Series:
        given = self.options.null_values
        return _without(text.str.strip_chars(), list(MISSING) if given is None else ["", *given])


def _without(text: pl.Series, missing: Sequence[str]) -> pl.Series:
    mask = text.is_in(list(missing))
    return text.set(mask.fill_null(False), None) if mask.any() else text


def _convention(reading: Reading) -> str:
    """What a reading takes for granted: the decimal mark, or whether the day comes first."""
    return reading.option[: len("date_format='%d")]


def combine(parts: Sequence[Evidence]) -> Evidence:
    """The evidence of a column from that of its blocks."""
    telling = [part for part in parts if part.fits is not None]
    if not telling:
        return next((part for part in parts if part.example is not None), Evidence())
    distinct = {part.fits or () for part in telling}
    fits = tuple(name for name in telling[0].fits or () if all(name in x for x in distinct))
    return Evidence(fits, telling[0].example)


def disputed(parts: Sequence[Evidence]) -> bool:
    """Whether blocks differ in their best reading, so that lesser ones have to be tried."""
    distinct = {part.fits for part in parts} - {None}
    return len(distinct) > 1 and () not in distinct


def type_of(evidence: Evidence, reading: Reading | None) -> pa.DataType:
    if reading:
        return reading.type
    return pa.null() if evidence.example is None else pa.string()
