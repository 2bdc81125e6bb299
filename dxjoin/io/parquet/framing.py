"""What surrounds a Parquet file's pages: magic bytes at both ends, and the footer."""

import os
from typing import IO, Any

MAGIC = b"PAR1"


class FramedFile:
    """A file that is being written. `size` is where the next bytes will go."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.size, self._stream = 0, stream
        self.write(MAGIC)

    def write(self, data: Any) -> None:
        self._stream.write(memoryview(data))
        self.size += len(data)

    def close(self, footer: bytes) -> None:
        self.write(framed(footer)[len(MAGIC) :])


def framed(footer: bytes) -> bytes:
    """A file that has nothing but this footer."""
    return MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC


def footer_of(file: IO[bytes]) -> tuple[int, bytes]:
    """Where a whole file's footer starts, and its bytes."""
    end = file.seek(-4 - len(MAGIC), os.SEEK_END)
    length = int.from_bytes(file.read(4), "little")
    return file.seek(end - length), file.read(length)
