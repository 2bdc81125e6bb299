"""A table in files of JSON lines. Opening it reads them through, to find each field's type."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import thresholds, types
from dxjoin.errors import InputError
from dxjoin.io import hive, schemas, spans
from dxjoin.io.csv.csv_columns import combine
from dxjoin.io.csv.csv_parsed import ParsedBlocks
from dxjoin.io.files import File
from dxjoin.io.frames.frame_source import FrameSource
from dxjoin.io.json import json_blocks
from dxjoin.io.json.json_types import TYPING, Findings, as_parsed, examine, parse_all
from dxjoin.io.places import at_once
from dxjoin.io.source import Selection, Source, TaskMap
from dxjoin.io.text.block_source import BlockSource, FilePart, survey
from dxjoin.io.text.streams import Block, is_seekable
from dxjoin.kernels.frames import assemble, stack
from dxjoin.options import Options


@dataclass(frozen=True)
class JsonParsing:
    encoding: str
    parsed: pa.Schema
    texts: Sequence[str]
    """The columns that the user reads as text."""
    readings: Mapping[str, str]
    kept: ParsedBlocks

    def frames(
        self, part: FilePart, blocks: Sequence[Block], schema: pa.Schema
    ) -> Iterator[pl.DataFrame]:
        fields = [field for field in schema if field.name not in part.implied]
        parsed = pa.schema([self.parsed.field(x.name) for x in fields] or [self.parsed.field(0)])
        for table in self._tables(part, blocks, parsed):
            columns = (self._typed(table[x.name], x, part.file.url) for x in fields)
            frame = assemble({str(i): column for i, column in enumerate(columns)}, len(table))
            if fields:  # Only this way does Polars keep a name that is empty.
                frame.columns = [field.name for field in fields]
            yield frame

    def _tables(
        self, part: FilePart, blocks: Sequence[Block], parsed: pa.Schema
    ) -> Iterator[pa.Table]:
        wanted, path = _spelled(parsed), part.file.path
        texts = [name for name in self.texts if name in parsed.names]
        for kept, run in groupby(blocks, lambda x: self.kept.has((path, x.offset), wanted)):
            if kept:
                yield from (pa.table(self.kept.batch((path, x.offset), parsed.names)) for x in run)
            else:
                for records in json_blocks.read(part.file, self.encoding, list(run)):
                    yield records.parse(parsed, False, texts)

    def column(self, parsed: pl.Series, field: pa.Field, url: str) -> pl.Series:
        return parsed

    def _typed(self, values: pa.ChunkedArray, field: pa.Field, url: str) -> pl.Series:
        if types.is_text(values.type):
            return TYPING.convert(pl.Series(values), field, self.readings.get(field.name), url)
        return schemas.conform(values, field, url)


def open_json(
    name: str,
    files: Sequence[File],
    overrides: schemas.Overrides,
    encoding: str,
    run: TaskMap,
    refresh: Callable[[Source], Source],
) -> Source:
    def here(_: str, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return at_once(files[0].fs, function, items)

    small = sum(file.size for file in files) <= thresholds.HELD_CSV_BYTES
    groups = spans.chunks(files, -(-len(files) // 64))
    cut = (here if small else run)("find_rows", partial(_cut, encoding), groups)
    parts = [part for group in cut for part in group if part.blocks]
    held = sum(block.size for part in parts for block in part.blocks) <= thresholds.HELD_CSV_BYTES

    texts = [column for column, type in overrides.items() if types.is_text(type)]
    kept = ParsedBlocks(Options.resolve().scratch_directory)
    by_part = survey(parts, partial(_examine, encoding, texts, kept), here if held else run)
    findings = [found for own in by_part for found in own]
    names = list(dict.fromkeys(x for found in findings for x in found.record.names))
    if not names:
        raise InputError(f"{files[0].url} is empty: it has no records with fields.")
    folders = hive.columns([part.file for part in parts], names, overrides)
    folders = {key: values for key, values in folders.items() if key not in names}
    overrides = schemas.resolve(overrides, [*names, *folders])
    parsed = as_parsed(findings, overrides)
    readings = {
        x: evidence.fits[0]
        for x in names
        if (evidence := combine([f.evidence[x] for f in findings if x in f.evidence])).fits
    }
    found = {field.name: field.type for field in parsed}
    found |= {x: TYPING.readings[reading].type for x, reading in readings.items()}
    found |= {key: values.type for key, values in folders.items()} | dict(overrides)
    source = BlockSource(
        name,
        pa.schema(found),
        [file.url for file in files],
        [
            replace(part, implied={key: values.take([i]) for key, values in folders.items()})
            for i, part in enumerate(parts)
        ],
        [[block.rows for block in own] for own in by_part],
        {x: max(block.widths.get(x, 0) for block in findings) for x in names},
        JsonParsing(encoding, parsed, texts, readings, kept),
        refresh,
    )
    return _in_memory(source) if held else source


def _cut(encoding: str, files: Sequence[File]) -> list[FilePart]:
    return [FilePart(x, is_seekable(x, encoding), json_blocks.cut(x, encoding), {}) for x in files]


def _examine(
    encoding: str, texts: Sequence[str], kept: ParsedBlocks, part: FilePart
) -> list[Findings]:
    findings = []
    blocks = json_blocks.read(part.file, encoding, part.blocks)
    for records, block in zip(blocks, part.blocks, strict=True):
        table = parse_all(records, texts).combine_chunks()
        findings.append(examine(records, table, texts))
        for batch in table.to_batches():
            kept.keep((part.file.path, block.offset), batch, _spelled(table.schema))
    return findings


def _spelled(schema: pa.Schema) -> dict[str, str]:
    return {field.name: str(field.type) for field in schema}


def _in_memory(source: BlockSource) -> FrameSource:
    ids = {f"c{position}": name for position, name in enumerate(source.schema.names)}
    selection = Selection(ids)
    splits = source.splits(selection, source.rows())
    frame = stack([frame for split in splits for frame in split.read(selection)])
    columns = {name: frame[id] for id, name in ids.items()}
    return FrameSource(
        source.name, source.schema, columns, frame.height, source.paths, source.refresh
    )
