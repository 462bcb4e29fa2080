"""Turning the fuzzer's bytes into small changes to valid data, which get far into a reader."""

import copy
import io
import json
import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_DATA = Path(__file__).parents[1] / "tests" / "data"
_EDGES: list[Any] = [None, True, False, 0, 1, -1, 2, 2**31, 2**63, 10**30, 1.5, 1e308]
_EDGES += ["", " ", "\0", "é", "a" * 300, "data:", "data:;base64,=", "{", "[]", b"", b"\xff"]
_EDGES += [[], {}, [None], [[]], [{}], [""], {"": None}]


def random_inputs(count: int) -> Iterator[bytes]:
    """The same inputs each time, to start from."""
    rng = random.Random(0)
    return (rng.randbytes(rng.randrange(8, 96)) for _ in range(count))


@cache
def conversations() -> list[tuple[str, list[Any]]]:
    """Valid conversations, each with its dialect."""
    paths = {path: path.parent.name for path in _DATA.glob("dialects/*/*.json")}
    paths |= dict.fromkeys(_DATA.glob("langchain4j/messages/*.json"), "langchain4j")
    return [(dialect, json.loads(path.read_bytes())) for path, dialect in sorted(paths.items())]


@cache
def _vocabulary() -> tuple[list[str], list[Any]]:
    """Every key and value in the valid conversations."""
    places = [place for _, items in conversations() for place in _places(items)]
    values = {json.dumps(holder[key]): holder[key] for holder, key in places}
    return sorted({key for _, key in places if isinstance(key, str)}), list(values.values())


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


class Choices:
    """Decisions drawn from the fuzzer's bytes. Once those run out, each is the first option."""

    def __init__(self, data: bytes) -> None:
        self._stream = io.BytesIO(data)

    def below(self, limit: int) -> int:
        return int.from_bytes(self._stream.read(1 if limit <= 64 else 2), "little") % max(limit, 1)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def blob(self, longest: int = 12) -> bytes:
        return self._stream.read(self.below(longest + 1))

    def text(self, longest: int = 12) -> str:
        return self.blob(longest).decode(errors="ignore")

    def value(self) -> Any:
        source = self.below(4)
        if source == 3:
            return self.pick([self.text(), self.below(40)])
        return copy.deepcopy(self.pick(_vocabulary()[1] if source == 2 else _EDGES))

    def reshape(self, value: T) -> T:
        """A copy of plain data with a few values replaced, added or removed."""
        value = copy.deepcopy(value)
        for _ in range(self.below(4)):
            if not (places := list(_places(value))):
                break
            holder, key = self.pick(places)
            action = self.below(5)
            if action == 0:
                del holder[key]
            elif action == 1 and isinstance(holder, dict):
                holder[self.pick(_vocabulary()[0])] = self.value()
            elif action == 2:
                other, other_key = self.pick(places)
                holder[key] = copy.deepcopy(other[other_key])
            else:
                holder[key] = self.value()
        return value

    def garble(self, data: bytes) -> bytes:
        """The bytes with a few stretches overwritten, replaced or cut off."""
        for _ in range(self.below(3)):
            at, new = self.below(len(data) + 1), self.blob()
            removed = self.pick([len(new), len(new), self.below(100), len(data)])
            data = data[:at] + new + data[at + removed :]
        return data
