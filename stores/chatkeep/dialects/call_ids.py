"""Call ids that a provider accepts, chosen the same way each time."""

import re
from collections import Counter

from chatkeep.parts import ToolCall

# Mistral's form, which every other provider takes too.
SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


class CallIds:
    """Hands out ids in the order of the calls, so that a later call never changes an earlier."""

    def __init__(self, acceptable: re.Pattern[str]) -> None:
        self._acceptable = acceptable
        self.taken: set[str] = set()
        self._attempts: Counter[str] = Counter()

    def assign(self, call: ToolCall) -> str:
        """The call's own id if that is acceptable and still free, else one made from it."""
        call_id = call.id
        while call_id in self.taken or not self._acceptable.fullmatch(call_id):
            call_id = self._invent(call.id or call.name)
        if call_id:
            self.taken.add(call_id)
        return call_id

    def _invent(self, seed: str) -> str:
        self._attempts[seed] += 1
        from hashlib import blake2b  # slow to import, and seldom needed

        digest = blake2b(f"{self._attempts[seed]}:{seed}".encode(), digest_size=9).digest()
        return "".join(_DIGITS[byte % len(_DIGITS)] for byte in digest)
