"""Which tool call each result answers, when ids may be empty, reused or missing."""

from collections import deque
from collections.abc import Sequence

import msgspec

from chatkeep.messages import FRAGMENT, Message
from chatkeep.parts import ToolCall, ToolResult

# The index of a message, and of a part in it.
Place = tuple[int, int]
# By a value of one field, the responses that have calls with it, oldest first, and their places.
_Index = dict[str | None, list[tuple[int, deque[Place]]]]


def pair_results(messages: Sequence[Message]) -> dict[Place, Place]:
    """Map each result's place to its call's. A result that has no call is left out."""
    return Pairing(messages).pairs


def stands_alone(messages: Sequence[Message]) -> bool:
    """Whether the messages answer all their calls, so that no later result can belong to them."""
    return not Pairing(messages).leaves_calls_open()


class Pairing(msgspec.Struct):
    """The calls and results of some messages, paired in linear time.

    A result takes the nearest earlier response that has a matching unanswered call, and the first
    such call in it. Ids decide where both sides have one; otherwise the name, then the position.

    Attributes:
        pairs: From each result's place to its call's.
        has_strays: Whether some result has no call here, or only one that it does not name.
    """

    _messages: Sequence[Message]
    pairs: dict[Place, Place] = {}
    has_strays: bool = False
    _calls: list[tuple[ToolCall, Place, int]] = []  # each with its response
    _answered: set[Place] = set()
    _indexes: dict[str, tuple[_Index, int]] = {}  # by field, with how many calls are filed

    def __post_init__(self) -> None:
        response = previous = 0
        for index, message in enumerate(self._messages):
            if not message._traits & previous & FRAGMENT:
                response = index
            previous = message._traits
            for position, part in message._derived.links:
                if isinstance(part, ToolCall):
                    self._calls.append((part, (index, position), response))
                elif call := self._call_of(part):
                    self.pairs[index, position] = call
                    if part.final:
                        self._answered.add(call)

    def leaves_calls_open(self) -> bool:
        """Whether a later result could answer one of the calls."""
        return len(self._answered) < len(self._calls)

    def _call_of(self, result: ToolResult) -> Place | None:
        if result.call_id:
            if place := self._nearest("id", result.call_id):
                return place
            self.has_strays = True
            return self._nearest("id", "")
        if result.name and (place := self._nearest("name", result.name)):
            return place
        place = self._nearest("any", None)
        self.has_strays |= bool(result.name) or not place
        return place

    def _nearest(self, field: str, value: str | None) -> Place | None:
        index, filed = self._indexes.get(field) or ({}, 0)
        for call, place, response in self._calls[filed:]:
            responses = index.setdefault(getattr(call, field, None), [])
            if not responses or responses[-1][0] != response:
                responses.append((response, deque()))
            responses[-1][1].append(place)
        self._indexes[field] = index, len(self._calls)
        responses = index.get(value, [])
        while responses:
            places = responses[-1][1]
            while places and places[0] in self._answered:
                places.popleft()
            if places:
                return places[0]
            responses.pop()
        return None
