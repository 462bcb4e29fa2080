"""The values in a JSON or JSON Lines file, however it is laid out, each with its line number."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[\s\ufeff]*")
_UNDECODED = re.compile("[\udc80-\udcff]")
_UNCLOSED = "Expecting ',' or ']'"


class Value(NamedTuple):
    """A value at the top of a file or in an array there; or what is wrong at that line."""

    line: int
    array: int  # which of the file's top-level arrays it is in, from 1; or 0
    data: Any = None
    problem: str = ""


def values_in(lines: Iterable[str]) -> Iterator[Value]:
    """Parse lines that were decoded with `surrogateescape`. A problem says what was not read."""
    parser = _Parser()
    block: list[str] = []
    first, is_open = 1, False
    for number, line in enumerate(lines, 1):
        # A record begins at the margin, unless the line before it plainly goes on.
        if block and not is_open and line.lstrip("\ufeff")[:1] in ("{", "["):
            yield from parser.parse_block(block, first)
            block, first = [], number
        block.append(line)
        if ending := line.rstrip()[-1:]:
            is_open = ending in ",:[{"
    yield from parser.parse_block(block, first)


class _Parser:
    def __init__(self) -> None:
        self._arrays = self._array = 0
        self._text = ""
        self._line = self._counted = 0

    def parse_block(self, block: list[str], first: int) -> Iterator[Value]:
        self._text, self._line, self._counted = "".join(block), first, 0
        try:
            yield from self._values()
        except (ValueError, RecursionError) as error:
            # A line that was cut off after a comma has drawn in the whole record after it.
            last = next(at for at in reversed(range(len(block))) if block[at].strip())
            resumes = not self._array and first + last > self._line and _is_object(block[last])
            problem = self._reason(error) + self._unread(error, first + last - resumes)
            yield Value(self._line, self._array, problem=problem)
            if resumes:
                yield from self.parse_block(block[last:], first + last)
        self._array = 0

    def _reason(self, error: Exception) -> str:
        if not isinstance(error, json.JSONDecodeError):
            return "it is nested too deeply, or has a number that is too long"
        if error.pos >= len(self._text.rstrip()):
            return "not valid JSON: it is cut short"
        line = self._line + self._text.count("\n", self._counted, error.pos)
        where = f"line {line}, column {error.colno}"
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
        text, at = self._text, self._skip(0)
        while at < len(text):
            if text[at] != "[":
                value, at = self._value(at)
                yield value
                continue
            self._array = self._arrays = self._arrays + 1
            at = self._skip(at + 1)
            while not text.startswith("]", at):
                value, at = self._value(at)
                yield value
                if text.startswith(",", at):
                    at = self._skip(at + 1)
                elif not text.startswith("]", at):
                    raise json.JSONDecodeError(_UNCLOSED, text, at)
            self._array, at = 0, self._skip(at + 1)

    def _value(self, start: int) -> tuple[Value, int]:
        self._line += self._text.count("\n", self._counted, start)
        self._counted = start
        data, end = _DECODER.raw_decode(self._text, start)
        if _UNDECODED.search(self._text, start, end):
            reason = "it is not UTF-8 text; save the file as UTF-8"
            return Value(self._line, self._array, problem=reason), self._skip(end)
        return Value(self._line, self._array, data), self._skip(end)

    def _skip(self, at: int) -> int:
        space = _SPACE.match(self._text, at)
        return space.end() if space else at


def _is_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
