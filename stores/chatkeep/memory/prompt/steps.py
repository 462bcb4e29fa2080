"""Writing a prompt step by step, so that each step is repaired and rendered only once.

A step is a message, or one response, with the results that directly follow it. The store shares
its messages between calls, so what a step comes to is kept on its first message.
"""

from collections.abc import Sequence
from operator import is_

import msgspec

from chatkeep.dialects.rendering import Entry
from chatkeep.errors import PendingToolCallsError
from chatkeep.memory.prompt.intact import is_intact
from chatkeep.memory.prompt.render import Writer
from chatkeep.memory.prompt.repair import Conditions, Repair, Surroundings
from chatkeep.memory.prompt.thinking import has_thought
from chatkeep.messages import FRAGMENT, RESPONSE, RESULTS, STARTS_TURN, Message, Role
from chatkeep.parts import ToolCall

_MAY_GO_ON = FRAGMENT | RESULTS
_PENDING_SHOWN = 5

#: Those of the system prompt, and those of the conversation. They must not be changed.
Entries = tuple[list[Entry], list[Entry]]


class _Step(msgspec.Struct):
    """What a step came to. It does not change once it is kept."""

    writer: Writer
    later: Sequence[Message]  # its messages but the first, which would make a reference cycle
    entries: list[Entry]
    last_role: Role | None
    calls: Sequence[ToolCall]
    call_ids: Sequence[str] = ()  # as they were written
    has_own_ids: bool = True  # which differ, and which the provider takes
    system: Sequence[Entry] = ()
    conditions: Conditions | None = None


def written(
    messages: Sequence[Message], writer: Writer, raises: bool, cut: int, as_one: bool = False
) -> Entries:
    """A window's entries.

    Args:
        messages: The window.
        writer: That of the dialect.
        raises: Whether to refuse a window that ends on calls with no results.
        cut: How many of the messages must go without their thinking.
        as_one: Take the whole window as one step, in which a result may lie anywhere.
    """
    window = _Window(messages, writer, cut, as_one)
    sent: list[Entry] = []
    start, end, role, kind, joints = 0, len(messages), None, None, writer.joints
    while start < end:
        first, stop = messages[start], end if as_one else start + 1
        while stop < end and messages[stop]._traits & _MAY_GO_ON and _goes_on(messages, stop):
            stop += 1
        step: _Step | None = first._derived.step
        if (
            step is None
            or as_one
            or step.writer is not writer
            or len(step.later) != stop - start - 1
            or (step.later and not all(map(is_, step.later, messages[start + 1 : stop])))
        ):
            step = window.write(start, stop, role)
        if step.calls or step.conditions:
            step = window.fit(step, start, stop, role)
            if step is None:
                return written(messages, writer, raises, cut, as_one=True)
        for entry in step.entries:
            if entry.kind in joints[kind]:
                joints[kind][entry.kind](sent, entry)
            else:
                sent.append(entry)
            kind = entry.kind
        start, role = stop, step.last_role or role
    if window.pending and raises:
        window.refuse_pending()
    return window.system, sent


def _goes_on(messages: Sequence[Message], at: int) -> bool:
    """Whether a fragment of a response, or a message of results, belongs to the step before it."""
    traits = messages[at]._traits
    return not traits & RESPONSE or traits & messages[at - 1]._traits & FRAGMENT > 0


class _Window(msgspec.Struct):
    """What the steps so far leave for those that follow."""

    messages: Sequence[Message]
    writer: Writer
    cut: int
    is_one_step: bool
    system: list[Entry] = []
    taken_ids: set[str] = set()
    attempts: dict[str, int] = {}  # at inventing ids
    has_open_calls: bool = False
    pending: tuple[list[ToolCall], int] | None = None  # and where their step ends

    def write(
        self, start: int, stop: int, role_before: Role | None, call_ids: Sequence[str] = ()
    ) -> _Step:
        """Write a step, with these ids in place of its calls' own."""
        writer, own, is_kept = self.writer, self.messages[start:stop], not self.is_one_step
        calls: list[ToolCall] = []
        thinks = own[0]._derived.has_thinking or (len(own) > 1 and has_thought(own))
        is_as_stored = is_kept and not (call_ids or writer.strict or (thinks and self.cut > start))
        if is_as_stored and is_intact(own, writer.target, calls):
            step = _Step(writer, own[1:], writer.as_they_are(own), own[-1].role, calls)
            if thinks:
                step.conditions = Conditions(cut=0)
        else:
            turn_follows = stop < len(self.messages) and self.messages[stop]._traits & STARTS_TURN
            around = Surroundings(role_before, bool(turn_follows), self._cut_in(start, stop))
            repair = Repair(own, writer.target, writer.strict, call_ids, around)
            last_role = repair.turns[-1][0].role if repair.turns else None
            step = _Step(writer, own[1:], writer.entries(repair.turns), last_role, repair.calls)
            step.system, step.conditions = writer.system(repair.system), repair.conditions
            is_kept = is_kept and not repair.minds_neighbours
        if step.calls:
            own_ids = [call.id for call in step.calls]
            step.call_ids = call_ids or own_ids
            step.has_own_ids = step.call_ids == own_ids and writer.takes_ids(own_ids)
        if is_kept:
            own[0]._derived.step = step
        return step

    def fit(self, step: _Step, start: int, stop: int, role_before: Role | None) -> _Step | None:
        """The step as its place needs it; None if a result of it may answer an earlier call."""
        call_ids = step.call_ids
        if step.has_own_ids and self.taken_ids.isdisjoint(call_ids):
            self.taken_ids.update(call_ids)
        else:
            assign = self.writer.call_ids(self.taken_ids, self.attempts).assign
            if (call_ids := [*map(assign, step.calls)]) != step.call_ids:
                step = self.write(start, stop, role_before, call_ids)
        if not (conditions := step.conditions):
            return step
        if conditions.has_stray_results and self.has_open_calls:
            return None
        self.has_open_calls |= conditions.leaves_calls_open
        if conditions.pending:
            self.pending = conditions.pending, stop
        self.system += step.system
        if conditions.cut is None or conditions.cut == self._cut_in(start, stop):
            return step
        return self.write(start, stop, role_before, call_ids)

    def _cut_in(self, start: int, stop: int) -> int:
        return 0 if self.cut <= start else min(self.cut, stop) - start

    def refuse_pending(self) -> None:
        """Raise for the last calls with no results, unless someone has spoken since."""
        assert self.pending
        calls, stop = self.pending
        if not any(message._traits & (RESPONSE | STARTS_TURN) for message in self.messages[stop:]):
            shown = ", ".join(f"{c.name[:64]!r} (id {c.id[:64]!r})" for c in calls[:_PENDING_SHOWN])
            raise PendingToolCallsError(
                f"the conversation ends on {len(calls)} tool call(s) with no result yet: {shown}; "
                "add the results, or pass pending='interrupt'"
            )
