"""Refuses files that would parse as CSV, and give nonsense, because they are something else."""

import re

from dxjoin.errors import InputError

_CONVERT = "Read it with another library, and pass the frame."
_OBJECT = rb'\{\s*"(?:[^"\\\n]|\\.)*"\s*:'
_STARTS = (
    (rb"\s*" + _OBJECT, "JSON", "If it has a record on each line, pass format='jsonl'."),
    (rb"\s*\[\s*(?:%b|\[[^\r\n]*\]|\]\s*\Z)" % _OBJECT, "a JSON array", _CONVERT),
    (rb'\[[-0-9"][^\r\n]*\]\s*[\r\n]\[', "lines of JSON arrays", _CONVERT),
    (rb"(?i)\s*<(?:!doctype html|html[\s>])", "a web page", "Check the address, or the download."),
    (rb"\s*<(?:\?xml\s|!--|\w[-\w:]*(?:\s[^<>]*)?>\s*<\w)", "XML", _CONVERT),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch its data with git lfs pull."),
    (rb"PAR1[\x00-\x1f]", "Parquet", "Pass format='parquet'."),
    (rb"ARROW1\0|\xff{4}", "Arrow IPC", _CONVERT),
    (rb"Obj\x01", "Avro", _CONVERT),
    (rb"ORC[\x00-\x08\x0a][\x00-\x1f]", "ORC", _CONVERT),
    (rb"SQLite format 3\0", "an SQLite database", _CONVERT),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a workbook or an archive", _CONVERT),
    (rb"\x1f\x8b", "compressed with gzip", "End its name in .gz."),
    (rb"[^\r\n\0]*\0", "binary, or UTF-16", "If it is text, name its encoding."),
)


def refuse_other_formats(head: bytes, url: str) -> None:
    head = head.removeprefix(b"\xef\xbb\xbf")
    for start, format, fix in _STARTS:
        if re.match(start, head):
            raise InputError(
                f"{url} is {format}, not CSV. {fix} To read it as CSV all the same, give its "
                "separator."
            )
