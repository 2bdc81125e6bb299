"""Cuts a file of JSON lines into blocks of whole records, and parses a block."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.json

from dxjoin.errors import InputError
from dxjoin.io.files import File
from dxjoin.io.text import streams
from dxjoin.io.text.streams import Block

FORMAT = "JSON lines"
BLOCK_BYTES = 4 * 2**20
_LAST_BOUNDARY = re.compile(rb"(?s).*\}[ \t]*[\r\n]\s*(?=\{)")
_FILLED = re.compile(rb"\S")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_KINDS_DIFFER = re.compile(r"Column\(/(.+)\) changed from (\w+) to (\w+)(?: in row (\d+))?")


def whole_records(data: bytes) -> int:
    """Where the last record but one ends. Within a record, a comma would divide the braces."""
    found = _LAST_BOUNDARY.match(data)
    return found.end() if found else 0


def cut(file: File, encoding: str) -> list[Block]:
    blocks: list[Block] = []
    with streams.open_text(file, encoding, FORMAT) as stream:
        held = stream.read(max(BLOCK_BYTES, 64))
        offset, line = len(_BYTE_ORDER_MARK) * held.startswith(_BYTE_ORDER_MARK), 1
        held = held[offset:]
        if held.lstrip().startswith(b"["):
            raise InputError(
                f"{file.url} starts with a JSON array, not with a record on each line. Convert "
                "it, as with jq -c '.[]', or read it with another library and pass the frame."
            )
        while held:
            more = stream.read(max(BLOCK_BYTES, len(held) - BLOCK_BYTES))
            size = whole_records(held) if more else len(held)
            if len(held) - size > streams.LONGEST_ROW:
                raise InputError(f"Line {line} of {file.url} starts a record of over 256 MB.")
            if _FILLED.search(held, 0, size):
                blocks.append(Block(offset, size, line, not more))
            offset, line = offset + size, line + held.count(b"\n", 0, size)
            held = held[size:] + more
    return blocks


@dataclass(frozen=True)
class Records:
    """A block's text."""

    data: bytes
    file: File
    line: int

    def parse(self, schema: pa.Schema, infer: bool, texts: Sequence[str]) -> pa.Table:
        """The schema's fields, and the others too if it is to `infer` them.

        The fields in `texts` are read as text, whatever kind of value they have.
        """
        if not self.data.isascii():
            streams.decoded(self.data, self.file, self.line)
        try:
            return _read(self.data, schema, infer)
        except pa.ArrowException as error:
            differ = _KINDS_DIFFER.search(str(error))
            if not (differ and differ[1] in texts):
                raise self._explained(error) from None
        try:
            return _read(_with_texts(self.data.decode(), texts), schema, infer)
        except (pa.ArrowException, ValueError, RecursionError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> InputError:
        lines = [(n, x) for n, x in enumerate(self.data.split(b"\n"), self.line) if x.strip()]
        if differ := _KINDS_DIFFER.search(str(error)):
            path, before, after, row = differ.groups()
            number = lines[min(int(row or 0), len(lines) - 1)][0]
            return kinds_differ(path, f"{after} in line {number} of {self.file.url}", before)
        for number, line in lines:
            if reason := _fault(line):
                return InputError(
                    f"Line {number} of {self.file.url} is not a JSON record: {reason}. "
                    f"It starts {line[:60].decode(errors='replace').strip()!r}."
                )
        reason = str(error).partition("\n")[0].removeprefix("JSON parse error: ")
        return InputError(
            f"Cannot read {self.file.url} as {FORMAT}, from line {self.line} on: {reason[:200]}."
        )


def read(file: File, encoding: str, blocks: Sequence[Block]) -> Iterator[Records]:
    texts = streams.read_blocks(file, encoding, FORMAT, blocks)
    return (Records(data, file, block.line) for data, block in zip(texts, blocks, strict=True))


def kinds_differ(path: str, one: str, other: str) -> InputError:
    return InputError(
        f"Field {path.replace('/', '.')!r} is {one}, but {other} elsewhere. Read it as text with "
        f"types={{{path.partition('/')[0]!r}: 'varchar'}}."
    )


def _read(data: bytes, schema: pa.Schema, infer: bool) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 2),
        pyarrow.json.ParseOptions(schema, True, "infer" if infer else "ignore"),
    )


def _with_texts(text: str, names: Sequence[str]) -> bytes:
    """The records, with these fields' numbers as they are written and other values as JSON."""
    values, spellings = json.JSONDecoder(), json.JSONDecoder(parse_float=str, parse_int=str)
    lines, end = [], 0
    start_of_record = re.compile(r"\S")
    while start := start_of_record.search(text, end):
        record, end = values.raw_decode(text, start.start())
        written = spellings.raw_decode(text, start.start())[0]
        for name in names if isinstance(record, dict) else ():
            if isinstance(written.get(name), str):
                record[name] = written[name]
            elif record.get(name) is not None:
                record[name] = json.dumps(record[name], ensure_ascii=False)
        lines.append(json.dumps(record))
    return "\n".join(lines).encode()


def _fault(line: bytes) -> str | None:
    def refuse(constant: str) -> None:
        raise ValueError(f"JSON has no {constant}; write null")

    try:
        record = json.loads(line, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        return getattr(error, "msg", str(error))
    return None if isinstance(record, dict) else "it is a value, not an object"
