"""What well-formed CSV is, given its quote and escape characters.

A quote opens a field only at its start; elsewhere, as in 5" pipe, it is text. A field that opens
with one must end with one. A lenient parser would run on to the next quote, and swallow rows.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_CONTROLS = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


@dataclass(frozen=True)
class Quoting:
    separator: str
    spaced: bool
    """Whether a space follows every separator, and so is no part of the values."""
    quote: str | None
    escape: str | None

    def whole_rows(self, data: bytes) -> int:
        """The length of the whole, well-formed rows at the start."""
        if not any(x and x.encode() in data for x in (self.quote, self.escape)):
            return (data.rfind(b"\n") + 1) or (data.rfind(b"\r") + 1)
        start = 0 if self.escape or self.spaced else self._paired(data)
        return start + matched(rb"(?:%b[\r\n]++)*+" % self._row, data[start:])

    def _paired(self, data: bytes) -> int:
        """Most of that length, found far sooner, if each quote opens or closes a field. Else 0."""
        text = np.frombuffer(data, np.uint8, data.rfind(b"\n") + 1)
        edges = np.zeros(256, bool)
        edges[list(f"{self.separator}{self.quote}\r\n".encode())] = True
        quotes = np.flatnonzero(text == ord(self.quote or '"'))
        # Before the first byte comes the last, which is a line break.
        paired = edges[text[quotes[::2] - 1]].all() and edges[text[quotes[1::2] + 1]].all()
        return len(text) if paired and len(text) and len(quotes) % 2 == 0 else 0

    def broken_field(self, row: bytes) -> tuple[int, bytes] | None:
        """The place and text of a field in this first row that goes on after its closing quote."""
        start = matched(self._row, row)
        found = self.quote and re.compile(rb" *+%b *+[^ ]" % self._quoted).match(row, start)
        return (start, found[0]) if found else None

    def for_parser(self, data: bytes, columns: int) -> bytes:
        """The rows without spaces after separators, and with only the escapes that Arrow knows."""
        if self.spaced:
            kept = rb"%b|(?<![^\r\n])%b" % (self._escaped, self._quoted)
            spaces = rb"(%b)|(%b) *+(%b)?" % (kept, _literal(self.separator), self._quoted)
            data = re.sub(spaces, rb"\1\2\3", data)
        if not self.escape or (escape := self.escape.encode()) not in data:
            return data
        special = f"{self.separator}{self.quote or ''}{self.escape}\r\n".encode()
        ends = f"{self.separator}\r\n".encode()

        def respelled(found: re.Match[bytes]) -> bytes:
            if found[1] and found[1] in special:
                return found[0]
            # Database dumps, which have no quotes, spell control characters and null this way.
            if not self.quote and found[1] in _CONTROLS:
                return escape + _CONTROLS[found[1]]
            if not self.quote and found[1] == b"N" and columns > 1:
                before = data[max(found.start() - 1, 0) : found.start()]
                if before in ends and data[found.end() : found.end() + 1] in ends:
                    return b""
            return escape + found[0]

        return re.sub(rb"(?s)%b(.?)" % _literal(self.escape), respelled, data)

    @cached_property
    def _row(self) -> bytes:
        """As much of one row as is well formed."""
        separator, quote = _literal(self.separator), _literal(self.quote)
        plain = rb"[^%b%b\r\n]++" % (quote, _literal(self.escape))
        if not quote:
            return rb"(?:%b|%b)*+" % (plain, self._escaped)
        opening = rb"(?<![^%b\r\n])" % separator
        if self.spaced:
            opening = rb"(?:(?<![^\r\n])|(?<=%b) *+)" % separator
            plain = rb"%b|(?!%b%b)[^%b%b" % (separator, opening, quote, separator, plain[2:])
        closed = rb"%b%b(?= *+[%b\r\n])" % (opening, self._quoted, separator)
        stray = rb"(?!%b)%b" % (opening, quote)
        return rb"(?:%b|%b|%b|%b)*+" % (plain, closed, stray, self._escaped)

    @property
    def _quoted(self) -> bytes:
        if not (quote := _literal(self.quote)):
            return b"(?!)"
        inside = rb"[^%b]*+" % quote
        if self.escape:
            inside = rb"(?:[^%b%b]++|%b)*+" % (quote, _literal(self.escape), self._escaped)
        return rb"(?:%b%b%b)++(?!%b)" % (quote, inside, quote, quote)

    @property
    def _escaped(self) -> bytes:
        return rb"%b[\s\S]" % _literal(self.escape) if self.escape else b"(?!)"


def _literal(character: str | None) -> bytes:
    return re.escape(character.encode()) if character else b""


def matched(pattern: bytes, data: bytes) -> int:
    """The length of the pattern's match at the start of the data."""
    match = re.match(pattern, data)
    return match.end() if match else 0
