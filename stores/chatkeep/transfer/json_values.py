"""The values in a JSON or JSON Lines file, however it is laid out, each with its line number.

The standard library parses each value; this module only finds where values begin. ijson 3.6 cannot
take its place. It gives no line numbers and stops at the first error. Its C parser silently turns
half a surrogate pair into another character, and its Python parser took seven times as long as this
on 3,000 conversations. msgspec needs a whole array at once.
"""

import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import IO, Any, NamedTuple

from chatkeep.errors import InvalidInputError

#: The most of a line that a reader should take at once, since an array may be a single line.
PIECE_LENGTH = 256 * 1024

_Piece = tuple[int, int, str]  # the line on which its record may have begun, its own, and its text

_LONGEST_WORD = 16  # of those that JSON would misread if cut: -Infinity, or a pair of escapes
_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
UNDECODED = re.compile("[\udc80-\udcff]")
NOT_UTF_8 = "it is not UTF-8 text; save the file as UTF-8"
_UNCLOSED = "Expecting ',' or ']'"


class Value(NamedTuple):
    """A value at the top of a file or in an array there; or what is wrong at that line."""

    line: int
    array: int  # which of the file's top-level arrays it is in, from 1; or 0
    data: Any = None
    problem: str = ""


def values_in_file(stream: IO[bytes]) -> Iterator[Value]:
    """Parse a file in any encoding that JSON has. The stream is left open."""
    return values_in(text_in(stream))


def text_in(stream: IO[bytes]) -> Iterator[str]:
    """A file's lines, the long ones in pieces. The stream is left open."""
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    text = io.TextIOWrapper(buffered, encoding, errors="surrogateescape")
    try:
        yield from iter(partial(text.readline, PIECE_LENGTH), "")
    except UnicodeError:
        raise InvalidInputError(f"the file begins as {encoding} text, but is not that") from None
    finally:
        if not stream.closed:
            text.detach().detach()  # or collecting them would close the caller's stream


def values_in(pieces: Iterable[str]) -> Iterator[Value]:
    """Parse lines, or pieces of lines, that were decoded with `surrogateescape`.

    Only one record is held at a time. A problem says what was not read.
    """
    parser = _Parser()
    for first, block in groupby(_numbered(pieces), itemgetter(0)):
        yield from parser.parse_block(block, first)


def _numbered(pieces: Iterable[str]) -> Iterator[_Piece]:
    first = number = 1
    at_margin, is_open = True, False
    for piece in pieces:
        # A record begins at the margin, unless the line before it plainly goes on.
        if at_margin and not is_open and piece.lstrip("\ufeff")[:1] in ("{", "["):
            first = number
        yield first, number, piece
        if ending := piece.rstrip()[-1:]:
            is_open = ending in ",:[{"
        at_margin = piece.endswith("\n")
        number += at_margin


class _Parser:
    def __init__(self) -> None:
        self._arrays = self._array = 0

    def parse_block(self, block: Iterator[_Piece], first: int) -> Iterator[Value]:
        self._block, self._text = block, ""
        self._at = self._start = 0  # where the parser is, and where its latest value began
        self._line = self._last_line = first  # of that value, and of the latest text that was read
        self._column = 0  # how much of the text's first line has been let go
        try:
            yield from self._values()
        except (ValueError, RecursionError) as error:
            problem = self._reason(error)
            deque(self._pieces(), 0)
            last, line = self._last_line, self._text.rstrip().rpartition("\n")[2]
            # A line that was cut off after a comma has drawn in the whole record after it.
            resumes = not self._array and last > self._line and _is_object(line)
            problem += self._unread(error, last - resumes)
            yield Value(self._line, self._array, problem=problem)
            if resumes:
                yield from self.parse_block(iter([(last, last, line)]), last)
        self._array = 0

    def _pieces(self) -> Iterator[str]:
        for _, number, piece in self._block:
            if not piece.isspace():
                self._last_line = number
            yield piece

    def _read_on(self, wanted: float) -> bool:
        """Let go of the text before the latest value, and add `wanted` characters if any remain."""
        more = []
        for piece in self._pieces():
            more.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        if more:
            text, start = self._text, self._start
            self._column = self._column_of(start) - 1
            self._text, self._at, self._start = "".join([text[start:], *more]), self._at - start, 0
        return bool(more)

    def _column_of(self, position: int) -> int:
        newline = self._text.rfind("\n", 0, position)
        return position - newline + (self._column if newline < 0 else 0)

    def _reason(self, error: Exception) -> str:
        if not isinstance(error, json.JSONDecodeError):
            return "it is nested too deeply, or has a number that is too long"
        if error.pos >= len(self._text.rstrip()):
            return "not valid JSON: it is cut short"
        line = self._line + self._text.count("\n", self._start, error.pos)
        where = f"line {line}, column {self._column_of(error.pos)}"
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {where}"

    def _unread(self, error: Exception, end: int) -> str:
        """What is lost with a bad record, since nothing shows where the next one begins."""
        if not self._array:
            rest = f"the rest, up to line {end}," if end > self._line else "the rest of the line"
            return f"; {rest} was not read"
        at_end = isinstance(error, json.JSONDecodeError) and error.pos == len(self._text)
        if at_end and str(error).startswith(_UNCLOSED):
            return ""
        return f"; the rest of the array, up to line {end}, was not read"

    def _values(self) -> Iterator[Value]:
        while opening := self._next():
            if opening != "[":
                self._read_on(inf)
                yield self._value()
                continue
            self._array = self._arrays = self._arrays + 1
            self._at += 1
            while self._next() != "]":
                yield self._value()
                if (following := self._next()) == ",":
                    self._at += 1
                elif following != "]":
                    raise json.JSONDecodeError(_UNCLOSED, self._text, self._at)
            self._array, self._at = 0, self._at + 1

    def _next(self) -> str:
        """Move to the next character that is not space, and return it. Empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _read_more(self) -> bool:
        # Doubling keeps the work on a value of any size linear.
        return self._read_on(max(PIECE_LENGTH, len(self._text) - self._start))

    def _value(self) -> Value:
        self._line += self._text.count("\n", self._start, self._at)
        self._start = self._at
        data, self._at = self._decode()
        if not self._text.isascii() and UNDECODED.search(self._text, self._start, self._at):
            return Value(self._line, self._array, problem=NOT_UTF_8)
        return Value(self._line, self._array, data)

    def _decode(self) -> tuple[Any, int]:
        """Decode a value, reading on while the text that is held may have cut it off."""
        while True:
            settled = len(self._text) - _LONGEST_WORD
            try:
                data, end = _DECODER.raw_decode(self._text, self._start)
            except json.JSONDecodeError as error:
                is_real = error.pos < settled and not error.msg.startswith("Unterminated")
                if is_real or not self._read_more():
                    raise
            else:
                if end < settled or not self._read_more():
                    return data, end


def _is_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
