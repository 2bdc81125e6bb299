"""How a delimited file is laid out: its separator, title rows and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dxjoin.errors import InputError, OptionError
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.csv.csv_quoting import Quoting
from dxjoin.io.csv.csv_values import MISSING, looks_typed

_SEPARATORS = ("\t", ";", ",", "|")
_SNIFFED_ROWS = 200
_MOST_TITLE_ROWS = 30


@dataclass(frozen=True)
class Dialect:
    quoting: Quoting
    names: tuple[str, ...]
    """One for each field of a row. A field that the header leaves unnamed has an empty one."""
    has_header: bool
    skipped_lines: int
    """The lines before the data: titles and the header."""
    checked_lines: tuple[range, ...]
    """Those of them whose quotes matter: the header, and titles that take several lines."""

    @property
    def separator(self) -> str:
        return self.quoting.separator


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    """The number of lines before it."""
    end: int
    """The number of its last line."""

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


def sniff(head: str, url: str, options: CsvOptions, header: bool | None) -> Dialect | None:
    """The dialect of a file that starts with these whole lines, or None if it has no rows."""
    lines = list(io.StringIO(head, newline=""))
    skipped, separator = options.skip_rows or 0, options.separator
    if options.skip_rows is None and (told := re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[:1]))):
        skipped, separator = 1, separator or told[1]
    lines = lines[skipped:]
    separator = separator or _separator(lines, url, options)
    rows = every = _rows(lines, separator, options)
    if options.skip_rows is None and header is not False:
        rows = rows[_title_rows(rows) :]
    rows = [row for row in rows if row.filled or (header is False and len(row.cells) > 1)]
    if not rows:
        return None
    first, below = rows[0], [row.cells for row in rows[1:]]
    if header is None:
        header = _has_header(first, below, url, skipped, options)
        if header and (word := _second_header(below)):
            raise InputError(
                f"Line {skipped + rows[1].end} of {url} has {word!r} above numbers or dates, like "
                "a second header or a row of units. Pass over it with skip_rows (and names), or "
                "read it as data with header=True."
            )
    if options.names and len(options.names) != len(first.cells):
        raise OptionError(
            f"names has {len(options.names)} names, but {url} has {len(first.cells)} columns."
        )
    names = options.names or tuple(cell.strip() if header else "" for cell in first.cells)
    unquoted = "".join(lines[first.end - 1 : rows[-1].end])
    if quote := re.escape(options.quote or ""):
        unquoted = re.sub(f"{quote}[^{quote}]*{quote}", " ", unquoted)
    spaced = (
        separator not in " \t"
        and f"{separator} " in lines[first.end - 1]
        and not re.search(re.escape(separator) + r"[^ \r\n]", unquoted)
    )
    above = first.end if header else first.start
    checked = tuple(
        range(skipped + row.start, skipped + row.end)
        for row in every
        if row.end <= above and (row is first or row.end > row.start + 1)
    )
    quoting = Quoting(separator, spaced, options.quote, options.escape)
    return Dialect(quoting, names, header, skipped + above, checked)


def _rows(lines: Sequence[str], separator: str, options: CsvOptions) -> list[_Row]:
    # The csv module refuses long fields, and only their ends matter here.
    short = (
        re.sub(r"""[^"'\\,;|\t\r\n]{4096,}""", "long", line) if len(line) > 4096 else line
        for line in lines
    )
    reader = csv.reader(
        short,
        delimiter=separator,
        skipinitialspace=separator not in " \t",
        quotechar=options.quote,
        escapechar=options.escape,
        quoting=csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE,
    )
    rows: list[_Row] = []
    try:
        for cells in reader:
            rows.append(_Row(cells, rows[-1].end if rows else 0, reader.line_num))
            if len(rows) == _SNIFFED_ROWS:
                break
    except csv.Error:
        pass  # The rows so far are enough to go by; the full parse judges the rest.
    return rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """How many rows have the commonest number of fields, and that number."""
    widths = Counter(len(row.cells) for row in rows if row.filled)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _separator(lines: Sequence[str], url: str, options: CsvOptions) -> str:
    """The one that divides the most rows alike, and the header too."""
    usual = "\t" if re.search(r"\.(tsv|tab)\b[^/]*$", url, re.I) else ","

    def merit(separator: str) -> tuple[bool, int, bool, bool]:
        divided = _rows(lines, separator, options)
        rows = [row for row in divided if row.filled]
        count, width = _usual_width(rows)
        top = len(rows[0].cells) if rows else 1
        if top > 1 and width == 1:  # A header above ragged rows.
            return True, 0, True, False
        divides = width > 1 and (top > 1 or separator == "\t" or _title_rows(divided) > 0)
        return divides, count if divides else 0, top == width > 1, separator == usual == "\t"

    merits = {
        separator: merit(separator)
        for separator in _SEPARATORS
        if separator not in (options.quote, options.escape)
    }
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] else usual


def _title_rows(rows: Sequence[_Row]) -> int:
    """How many rows stand above the header. They are passed over only if it is plainly one."""
    _, width = _usual_width(rows)
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        above = [title for title in rows[:index] if title.filled]
        if not above or len(row.cells) != width or row.filled < max(width - 1, 2):
            continue
        below = [other.cells for other in rows[index + 1 :] if other.filled]
        if any(map(looks_typed, row.cells)):
            continue
        comments = all(
            title.cells[0].startswith("#") and len(title.cells) != width for title in above
        )
        narrower = all(title.filled < row.filled and title.cells[0].strip() for title in above)
        lone = all(title.filled == 1 and title.cells[0].strip() for title in above)
        set_apart = not rows[index - 1].filled
        unlike = width > 2 and all(len(title.cells) == 1 for title in above)
        labels = unlike or bool(_labelled_columns(row.cells, below))
        if comments or (narrower and set_apart) or (lone and labels):
            return index
    return 0


def _typed_columns(width: int, rows: Sequence[Sequence[str]]) -> list[int]:
    """The columns that hold only numbers, dates and the like."""
    typed = []
    for column in range(width):
        values = {row[column].strip() for row in rows if len(row) == width} - MISSING
        if values and all(map(looks_typed, values)):
            typed.append(column)
    return typed


def _labelled_columns(cells: Sequence[str], below: Sequence[Sequence[str]]) -> list[int]:
    """The columns in which this row has a word, above numbers or dates."""
    return [
        column
        for column in _typed_columns(len(cells), below)
        if cells[column].strip() not in MISSING and not looks_typed(cells[column])
    ]


def _has_header(
    first: _Row, below: Sequence[Sequence[str]], url: str, skipped: int, options: CsvOptions
) -> bool:
    cells = [cell.strip() for cell in first.cells]
    if _labelled_columns(cells, below):
        return True
    columns = _typed_columns(len(cells), below) if below else range(len(cells))
    if values := [cells[column] for column in columns if looks_typed(cells[column])]:
        if _are_labels(cells, below):
            return True
        # Numbered columns: 0, 1, 2 as pandas writes them, or name, 1, 2, 3.
        start = 0 if len(values) == len(cells) else 1
        if len(values) > 2 and values == list(map(str, range(start, start + len(values)))):
            raise InputError(
                f"Line {skipped + first.end} of {url}, {','.join(cells)[:40]!r}, may be "
                "a header or data. Say which with header=True or header=False."
            )
        return False
    if options.names:
        return [cell.lower() for cell in cells] == [name.lower() for name in options.names]
    return not any(
        _is_code(cell, [row[i] for row in below if len(row) > i]) for i, cell in enumerate(cells)
    )


def _second_header(rows: Sequence[Sequence[str]]) -> str | None:
    """A word of the first of these rows, if that row describes the others."""
    if len(rows) < 3 or any(map(looks_typed, rows[0])):
        return None
    labels = (rows[0][column].strip() for column in _labelled_columns(rows[0], rows[1:]))
    words = [label for label in labels if not re.search("[0-9]", label)]
    alone = len(rows[0]) > 1 and sum(map(bool, rows[0])) == 1
    return words[0] if len(words) > 1 or (words and alone) else None


def _are_labels(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the numbers in a row are years or dates that head columns of something else."""
    period = re.compile(r"(19|20)\d\d(-\d\d-\d\d)?|\d\d?/\d\d?/\d{4}")
    return bool(below) and all(
        period.fullmatch(cell)
        and not any(period.fullmatch(row[column].strip()) for row in below if len(row) > column)
        for column, cell in enumerate(cells)
        if looks_typed(cell)
    )


def _is_code(cell: str, column: Sequence[str]) -> bool:
    """Whether a cell is an identifier like those below it, such as a UUID, rather than a name."""
    digits = sum(map(str.isdigit, cell))
    alike = all(len(value.strip()) == len(cell) for value in column)
    return alike and " " not in cell and (len(cell) >= 32 or (bool(column) and digits >= 3))
