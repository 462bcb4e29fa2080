"""A memory's policy, with the rules that hold under every policy."""

from collections.abc import Sequence
from datetime import timedelta
from math import inf
from typing import Any

from chatkeep.memory.eviction.oversized import find_oversized
from chatkeep.memory.eviction.policies import (
    AllOf,
    MessageWindow,
    Policy,
    Summarizing,
    TimeWindow,
    TokenWindow,
    TrimToolResults,
    TurnWindow,
    VectorRecall,
    chosen_by,
)
from chatkeep.memory.eviction.trimming import trimmed
from chatkeep.memory.eviction.turns import Unit, unit_at
from chatkeep.memory.eviction.window import Window
from chatkeep.messages import Message

_READ_NO_CONTENT = frozenset((MessageWindow, TurnWindow, TokenWindow, TimeWindow, TrimToolResults))


class Rules:
    """Says what leaves one memory's window.

    Attributes:
        surely_fit: A window of no more messages than this need not be looked at.
        takes_outlines: Whether the policy can do with outlines of old messages.
    """

    summarizing: Summarizing | None = None
    recall: VectorRecall | None = None
    trim: TrimToolResults | None = None
    needs_clock = False
    takes_outlines = True
    clock_skew = timedelta()

    def __init__(self, policy: Policy | None, memory_id: Any) -> None:
        self.memory_id = memory_id
        self.members = members = policy.members() if policy else ()
        self.policy = AllOf(*members) if len(members) > 1 else policy
        self.budgets: list[TokenWindow] = []
        self.surely_fit: float = inf
        for member in members:
            if type(member) is MessageWindow and type(member.limit) is int:
                self.surely_fit = min(self.surely_fit, member.limit)
                continue
            self.surely_fit = -1
            self.takes_outlines &= type(member) in _READ_NO_CONTENT
            if isinstance(member, TokenWindow):
                self.budgets.append(member)
            if isinstance(member, Summarizing):
                self.summarizing = member
            elif isinstance(member, VectorRecall):
                self.recall = member
            elif isinstance(member, TrimToolResults):
                self.trim = member
            elif isinstance(member, TimeWindow):
                self.needs_clock = True

    def under(self, *members: Policy) -> "Rules":
        """The rules of the same memory under other policies."""
        rules = Rules(AllOf(*members), self.memory_id)
        rules.clock_skew = self.clock_skew
        return rules

    def due(self, messages: Sequence[Message], fills: bool = False) -> tuple[list[Unit], bool]:
        """The units that should go now, and whether it is certain that no more will follow them.

        With `fills`, as much stays as fits, whatever a policy's `keep=` says.
        """
        if self.policy is None:
            return [], True
        if not (self.budgets or self.trim):
            return self._chosen(messages, fills), True
        if type(self.policy) is TokenWindow and self.policy.admits(messages, self.memory_id):
            return [], True
        sent = self._as_sent(messages)
        held: set[int] = set()
        for budget in self.budgets:
            if found := find_oversized(sent, budget, self.memory_id):
                if found.due:
                    return [unit_at(messages, unit.positions) for unit in found.due], False
                held |= found.held
        if not held and sent is messages:
            return self._chosen(messages, fills), True
        shown = [at for at in range(len(sent)) if at not in held]
        units = self._chosen([sent[at] for at in shown], fills)
        return [unit_at(messages, (shown[at] for at in u.positions)) for u in units], False

    def oversized(self, messages: Sequence[Message]) -> list[Unit]:
        """The units that go because they are too large by themselves, under any budget."""
        sent = self._as_sent(messages)
        found = (find_oversized(sent, budget, self.memory_id) for budget in self.budgets)
        return [unit for each in found if each for unit in each.due]

    def _as_sent(self, messages: Sequence[Message]) -> Sequence[Message]:
        return trimmed(messages, self.trim)[0] if self.trim else messages

    def _chosen(self, messages: Sequence[Message], fills: bool) -> list[Unit]:
        assert self.policy
        window = Window(self.memory_id, messages, None, self.clock_skew, fills)
        return chosen_by(self.policy, window)
