"""A text file as a stream of UTF-8, whatever its compression, and blocks of that stream."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
from fsspec.compression import compr

from dxjoin.errors import InputError
from dxjoin.io.files import COMPRESSED_SUFFIX, File

LONGEST_ROW = 2**28
_SKIPPED_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Block:
    """Whole rows, at this offset of the file's text once it is unpacked and in UTF-8."""

    offset: int
    size: int
    line: int
    last: bool


def is_seekable(file: File, encoding: str) -> bool:
    return encoding == "utf-8" and not COMPRESSED_SUFFIX.search(file.plain_path)


@contextmanager
def open_text(file: File, encoding: str, format: str) -> Iterator[IO[bytes]]:
    with file.reading(format), ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if packed := COMPRESSED_SUFFIX.search(file.plain_path.lower()):
            stream = stack.enter_context(_unpacked(stream, packed[1]))
        if encoding != "utf-8":
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
        yield stream


def read_blocks(file: File, encoding: str, format: str, blocks: Sequence[Block]) -> Iterator[bytes]:
    """The blocks are in the file's order."""
    with open_text(file, encoding, format) as stream:
        position = 0
        for block in blocks:
            if is_seekable(file, encoding):
                position = stream.seek(block.offset)
            while position < block.offset:
                skipped = stream.read(min(block.offset - position, _SKIPPED_BYTES))
                position += len(skipped) or block.offset
            data = stream.read(block.size)
            position += block.size
            file.check()
            yield data


def decoded(data: bytes, file: File, line: int) -> str:
    try:
        return codecs.utf_8_decode(data)[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"Line {line + lines(data[: error.start])} of {file.url} is not UTF-8 text. "
            "If it is a text file, name its encoding, as in encoding='cp1252'."
        ) from None


def lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _unpacked(stream: IO[bytes], suffix: str) -> IO[bytes]:
    if suffix == "zst":
        return pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd")
    if suffix != "zip":
        return compr[suffix.replace("gz", "gzip")](stream, mode="rb")
    import zipfile

    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(names) != 1:
        raise ValueError(
            f"it holds {len(names)} files, not one. Unpack it, and scan those you want"
        )
    return archive.open(names[0])
