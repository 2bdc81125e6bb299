"""A table in delimited text files. Opening it reads them through, to find each column's type."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import thresholds, types
from dxjoin.errors import InputError
from dxjoin.io import hive, partition, schemas, spans
from dxjoin.io.csv import csv_text
from dxjoin.io.csv.csv_columns import Evidence, Typing, combine, disputed, type_of
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.csv.csv_parsed import ParsedBlocks
from dxjoin.io.csv.csv_parts import CsvParsing, CsvPart
from dxjoin.io.csv.csv_text import TextFile
from dxjoin.io.csv.csv_values import AS_WRITTEN
from dxjoin.io.files import File
from dxjoin.io.frames.frame_source import FrameSource
from dxjoin.io.scratch import to_batch
from dxjoin.io.source import Source, TaskMap
from dxjoin.io.text import GUESSED
from dxjoin.io.text.block_source import BlockSource, survey
from dxjoin.io.text.streams import Block
from dxjoin.options import Options

_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.I)


def open_csv(
    name: str,
    files: Sequence[File],
    overrides: schemas.Overrides,
    options: CsvOptions,
    run: TaskMap,
    refresh: Callable[[Source], Source],
) -> Source:
    parts = _parts(files, options, run)
    paths = [file.url for file in files]
    names = list(dict.fromkeys(name for part in parts for name in part.columns))
    folders = hive.columns([part.file for part in parts], names, overrides)
    folders = {key: values for key, values in folders.items() if key not in names}
    overrides = schemas.resolve(overrides, [*names, *folders])
    typing = Typing(options, parts[0].text.dialect.separator)
    inferred = [x for x in names if not types.is_text(overrides.get(x, pa.null()))]

    held = sum(block.size for part in parts for block in part.blocks) <= thresholds.HELD_CSV_BYTES
    if held:
        seen = _hold(parts, names, inferred, typing)
    else:
        kept = ParsedBlocks(Options.resolve().scratch_directory)
        seen = _survey(parts, partial(_weigh, typing, names, kept), inferred, run)
        for part in parts[-1:] if parts[-1].seekable else ():
            for last in part.read(part.blocks[-1:], names[:1]):
                _warn_of_totals(part, last.to_series())
    chosen = typing.choose(seen.evidence, partial(_place, parts))
    found = {x: type_of(seen.evidence[x], chosen[x]) for x in inferred}
    found |= {key: values.type for key, values in folders.items()} | dict(overrides)
    # A separator at the end of every line makes a column with no name and no values.
    named = {
        part.text.names[i] for part in parts for i, x in enumerate(part.text.dialect.names) if x
    }
    while len(names) > 1 and named and names[-1] not in named and found[names[-1]] == pa.null():
        names.pop()
    readings = {name: reading.name for name, reading in chosen.items() if reading}
    codes = {x for x, reading in readings.items() if reading in AS_WRITTEN}
    codes |= {key for key, values in folders.items() if values.type == pa.int64()}
    schema = pa.schema(
        pa.field(x, found[x], metadata=GUESSED if x in codes and x not in overrides else None)
        for x in [*names, *folders]
    )
    parts = [
        replace(part, implied={key: values.take([i]) for key, values in folders.items()})
        for i, part in enumerate(parts)
    ]
    if seen.text is None:
        parsing = CsvParsing(typing, readings, kept)
        return BlockSource(name, schema, paths, parts, seen.rows, seen.widths, parsing, refresh)

    columns = {}
    for field in schema:
        if field.name in folders:
            pairs = zip(parts, map(sum, seen.rows), strict=True)
            pieces = [hive.repeated(part.implied[field.name], field, rows) for part, rows in pairs]
            columns[field.name] = pl.concat(pieces, rechunk=True)
        elif (
            parsed := (field.name, readings.get(field.name))
        ) in seen.values and field.name not in overrides:
            columns[field.name] = seen.values[parsed]
        else:
            text = seen.text[field.name]
            columns[field.name] = typing.convert(text, field, readings.get(field.name), paths[0])
    return FrameSource(name, schema, columns, seen.text.height, paths, refresh)


def _parts(files: Sequence[File], options: CsvOptions, run: TaskMap) -> list[CsvPart]:
    """The files that have rows. The first of them decides whether they all have a header."""
    texts = (csv_text.inspect(file, options, options.header) for file in files)
    if (first := next(filter(None, texts), None)) is None:
        raise InputError(f"{files[0].url} is empty: it has no header and no rows.")
    cut = partial(_cut, first, options)
    if sum(file.size for file in files) <= thresholds.HELD_CSV_BYTES and (
        files[0].local or len(files) == 1
    ):
        found = cut(files)
    else:
        groups = spans.chunks(files, -(-len(files) // 64))
        found = [item for group in run("find_rows", cut, groups) for item in group]
    spelling = schemas.spellings([text.names for text, _ in found])
    return [
        CsvPart(text.file, text.seekable, blocks, {}, text, {spelling[x]: x for x in text.names})
        for text, blocks in found
    ]


def _cut(
    first: TextFile, options: CsvOptions, files: Sequence[File]
) -> list[tuple[TextFile, list[Block]]]:
    found = []
    for file in files:
        text = (
            first
            if file == first.file
            else csv_text.inspect(file, options, first.dialect.has_header)
        )
        if text is None:
            continue
        if not {*map(str.lower, text.names)} & {*map(str.lower, first.names)}:
            raise InputError(
                f"{file.url} starts with {', '.join(text.names)[:60]!r}, which has no column of "
                f"{first.file.url}. Give every file a header, or none and pass header=False."
            )
        found.append((text, text.cut()))
    return found


@dataclass(frozen=True)
class _Survey:
    evidence: Mapping[str, Evidence]
    rows: Sequence[Sequence[int]]
    """For each file, the rows of each block."""
    widths: Mapping[str, float]
    text: pl.DataFrame | None
    """All the rows, if they are held."""
    values: Mapping[tuple[str, str | None], pl.Series]
    """Held columns that are converted already, by their name and that of the reading."""


def _hold(
    parts: Sequence[CsvPart], names: Sequence[str], inferred: Sequence[str], typing: Typing
) -> _Survey:
    frames = [list(part.read(part.blocks, names)) for part in parts]
    empty = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    text = pl.concat([empty, *(frame for own in frames for frame in own)], rechunk=True)
    for part, own in zip(parts, frames, strict=True):
        _warn_of_totals(part, own[-1].to_series() if own else pl.Series())
    weighed = {name: typing.weigh(text.get_column(name)) for name in inferred}
    return _Survey(
        {name: evidence for name, (evidence, _) in weighed.items()},
        [[frame.height for frame in own] for own in frames],
        {},
        text,
        {
            (name, found.fits[0]): values
            for name, (found, values) in weighed.items()
            if found.fits and values is not None
        },
    )


def _survey(
    parts: Sequence[CsvPart], weigh_part: Callable[..., Any], inferred: Sequence[str], run: TaskMap
) -> _Survey:
    results = survey(parts, partial(weigh_part, inferred, False), run)
    blocks = [block for result in results for block in result]
    evidence = {name: [found[name] for _, found, _ in blocks] for name in inferred}
    if again := [name for name in inferred if disputed(evidence[name])]:
        thorough = survey(parts, partial(weigh_part, again, True), run)
        retried = [found for result in thorough for _, found, _ in result]
        evidence |= {name: [found[name] for found in retried] for name in again}
    rows = [[height for height, _, _ in result] for result in results]
    sizes: dict[str, int] = defaultdict(int)
    for _, _, own in blocks:
        for name, size in own.items():
            sizes[name] += size
    total = max(sum(map(sum, rows)), 1)
    widths = {name: partition.text_width(size / total) for name, size in sizes.items()}
    return _Survey(
        {name: combine(found) for name, found in evidence.items()}, rows, widths, None, {}
    )


def _weigh(
    typing: Typing,
    columns: Sequence[str],
    kept: ParsedBlocks,
    names: Sequence[str],
    thorough: bool,
    part: CsvPart,
) -> list[tuple[int, dict[str, Evidence], dict[str, int]]]:
    """For each block: its rows, and each column's evidence and bytes."""
    found = []
    frames = part.read(part.blocks, names if thorough else columns)
    for frame, block in zip(frames, part.blocks, strict=True):
        text = frame.to_dict()
        weighed = {name: typing.weigh(text[name], thorough) for name in names}
        evidence = {name: own for name, (own, _) in weighed.items()}
        found.append(
            (frame.height, evidence, {n: int(x.estimated_size()) for n, x in text.items()})
        )
        if not thorough:
            values = {name: own for name, (_, own) in weighed.items() if own is not None}
            readings = {name: own.fits[0] for name, own in evidence.items() if own.fits}
            batch = to_batch(pl.DataFrame(text | values))
            kept.keep(part.place(block), batch, dict.fromkeys(text) | readings)
    return found


def _warn_of_totals(part: CsvPart, labels: pl.Series) -> None:
    if len(labels) > 1 and _TOTAL.fullmatch(labels[-1] or "") and (labels == labels[-1]).sum() == 1:
        warnings.warn(
            f"The last row of {part.file.url} starts with {labels[-1]!r}. It is read as data: "
            "filter it out if it sums the others.",
            stacklevel=2,
        )


def _place(parts: Sequence[CsvPart], value: str) -> str:
    for part in parts:
        if line := part.text.line_of(value):
            return f"Line {line} of {part.file.url}"
    return parts[0].file.url
