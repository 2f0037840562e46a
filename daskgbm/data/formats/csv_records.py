"""Cutting CSV text between records, without having read what comes before."""

import re
from typing import IO

from daskgbm.data.formats.csv_dialect import Dialect

#: The longest record.
LOOKAHEAD = 2**20
#: How far to look for a quote that tells whether a line break is inside a cell.
QUOTE_REACH = 2**16
_LINE_END = re.compile(rb"[\r\n]")
_QUOTES = re.compile(rb'"+')


class RecordTooLong(Exception):
    pass


class UnclearQuotes(Exception):
    """Two cuts disagree on where a quoted cell ends."""


class RecordReader:
    """Hands out whole records from a stream, up to given byte offsets.

    Where a cut falls depends only on the offset and the bytes after it, so two readers that meet at an
    offset agree on it, and every record goes to exactly one of them.
    """

    def __init__(self, stream: IO[bytes], dialect: Dialect, start: int, *, seekable: bool) -> None:
        self._stream, self._dialect = stream, dialect
        self._buffer = bytearray()
        self._ended = False
        #: The stream offset of the buffer's first byte, and how much of the buffer has been handed out.
        self._position, self._handed = start, 0
        if seekable:
            stream.seek(start)
        else:
            left = start
            while left and (skipped := len(stream.read(min(left, LOOKAHEAD)))):
                left -= skipped
        if start > len(dialect.preamble):
            self.until(start)

    @property
    def exhausted(self) -> bool:
        return self._ended and self._handed == len(self._buffer)

    def until(self, offset: int) -> bytearray:
        """The records not yet handed out, through the first record end at or after ``offset``."""
        at = offset - self._position
        while not self._ended and len(self._buffer) < at + LOOKAHEAD:
            more = self._stream.read(max(at + LOOKAHEAD - len(self._buffer), LOOKAHEAD))
            self._buffer += more
            self._ended = not more
        end = self._record_end(at)
        if end < self._handed:
            raise UnclearQuotes
        records, passed = self._buffer[self._handed : end], min(at, end)
        del self._buffer[:passed]
        self._position, self._handed = self._position + passed, end - passed
        return records

    def _record_end(self, at: int) -> int:
        line_end = _LINE_END.search(self._buffer, at, at + LOOKAHEAD)
        while line_end and self._inside_quotes(line_end.end(), at + QUOTE_REACH):
            line_end = _LINE_END.search(self._buffer, line_end.end(), at + LOOKAHEAD)
        if line_end:
            return line_end.end()
        if len(self._buffer) >= at + LOOKAHEAD:
            raise RecordTooLong
        return len(self._buffer)

    def _inside_quotes(self, start: int, stop: int) -> bool:
        """Whether the line at ``start`` continues a quoted cell.

        A quote between content and a separator closes a cell, and one between a separator and content opens
        it. The first such quote, and the count of quotes before it, give the answer.
        """
        text, escape = self._buffer, (self._dialect.escape or "").encode()
        if text.find(b'"', start, stop) < 0:
            return False
        separators = (self._dialect.delimiter.encode(), b"\r", b"\n", b"")
        flipped = False
        for quotes in _QUOTES.finditer(text, start, stop):
            first, last = quotes.span()
            escapes = 0
            while escape and text[first - escapes - 1 : first - escapes] == escape:
                escapes += 1
            if (last - first - escapes % 2) % 2 == 0:
                continue
            after_separator, before_separator = (
                text[first - 1 : first] in separators,
                text[last : last + 1] in separators,
            )
            if after_separator != before_separator:
                return before_separator != flipped
            if after_separator:
                flipped = not flipped
        return flipped
