"""Call ids that a provider accepts, chosen the same way each time."""

import re
from collections.abc import Callable

import msgspec

from chatkeep.parts import ToolCall

# Mistral's form, which every other provider takes too.
SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def short_id(call: ToolCall, attempt: int) -> str:
    """Nine letters and digits, made from the call's id or else its name."""
    from hashlib import blake2b  # slow to import, and seldom needed

    digest = blake2b(f"{attempt}:{call.id or call.name}".encode(), digest_size=9).digest()
    return "".join(_DIGITS[byte % len(_DIGITS)] for byte in digest)


class CallIds(msgspec.Struct):
    """Hands out ids in the order of the calls, so that a later call never changes an earlier."""

    _acceptable: re.Pattern[str]
    _invent: Callable[[ToolCall, int], str] = short_id
    _taken: set[str] = set()
    _attempts: dict[str, int] = {}

    def assign(self, call: ToolCall) -> str:
        """The call's own id if that is acceptable and still free, else one made from it."""
        call_id = call.id
        while call_id in self._taken or not self._acceptable.fullmatch(call_id):
            series = self._invent(call, 1)  # calls with the same first choice share a counter
            self._attempts[series] = self._attempts.get(series, 0) + 1
            call_id = self._invent(call, self._attempts[series])
        if call_id:
            self._taken.add(call_id)
        return call_id
