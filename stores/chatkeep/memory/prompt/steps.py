"""Writing a prompt step by step, so that each step is repaired and rendered only once.

A step is a message, or one response, with the results that directly follow it. The store shares
its messages between calls, so what a step comes to is kept on its first message. A window is
gone over with `map`, which takes no Python step for those that are known.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, chain, compress, count, repeat
from operator import attrgetter, ne

import msgspec

from chatkeep.dialects.rendering import Entry
from chatkeep.errors import PendingToolCallsError
from chatkeep.memory.prompt.intact import if_intact
from chatkeep.memory.prompt.render import Writer
from chatkeep.memory.prompt.repair import Conditions, Repair
from chatkeep.messages import FRAGMENT, RESPONSE, RESULTS, STARTS_TURN, Message, Role, traits_of
from chatkeep.parts import ToolCall

# For `bytes.translate`: F for a fragment of a response, R for results, and M for other messages.
_LETTERS = bytes(
    ord("F" if traits & FRAGMENT else "R" if traits & (RESULTS | RESPONSE) == RESULTS else "M")
    for traits in range(256)
)
_STEPS = re.compile(rb"(?:F+|.)R*")
_PENDING_SHOWN = 5

#: Those of the system prompt, and those of the conversation. They must not be changed.
Entries = tuple[list[Entry], list[Entry]]


class _Step(msgspec.Struct):
    """What a step came to. It does not change once it is kept."""

    made_of: tuple[Writer, tuple[int, ...]]  # and the identities of its messages
    later: Sequence[Message]  # keeps those true; the first would make a reference cycle
    entries: list[Entry]
    last_role: Role | None
    calls: Sequence[ToolCall] = ()
    call_ids: Sequence[str] = ()  # as they were written
    has_own_ids: bool = True  # which the provider takes
    system: Sequence[Entry] = ()
    conditions: Conditions | None = None


_STEP, _ENTRIES, _CONDITIONS = map(attrgetter, ("_derived.step", "entries", "conditions"))
_CALL_IDS, _HAS_OWN_IDS, _ID = map(attrgetter, ("call_ids", "has_own_ids", "id"))


def written(messages: Sequence[Message], writer: Writer, raises: bool, cut: int) -> Entries:
    """A window's entries. `raises` refuses one that ends on calls with no results."""
    lengths = map(len, _STEPS.findall(traits_of(messages).translate(_LETTERS)))
    entries = _Window(messages, [0, *accumulate(lengths)], writer, cut).entries(raises)
    return entries or as_one(messages, writer, raises, cut)


def as_one(messages: Sequence[Message], writer: Writer, raises: bool, cut: int) -> Entries:
    """The same, with the whole window as one step, in which a result may lie anywhere."""
    entries = _Window(messages, [0, len(messages)], writer, cut, is_one_step=True).entries(raises)
    assert entries
    return entries


class _Window(msgspec.Struct):
    messages: Sequence[Message]
    bounds: list[int]  # where each step starts, and where the last one ends
    writer: Writer
    cut: int
    is_one_step: bool = False  # it is then repaired as a whole, and nothing is kept
    steps: list[_Step] = []

    def entries(self, raises: bool) -> Entries | None:
        """None if a result may answer the call of an earlier step."""
        messages, bounds, writer = self.messages, self.bounds, self.writer
        firsts = map(messages.__getitem__, bounds[:-1])
        self.steps = steps = [*map(_STEP, firsts)]
        identities = map(tuple(map(id, messages)).__getitem__, map(slice, bounds, bounds[1:]))
        made_of = map(getattr, steps, repeat("made_of"), repeat(None))
        wanted = zip(repeat(writer), identities)
        for number in compress(count(), map(ne, made_of, wanted)):
            self._write(number)
        ids = [*chain.from_iterable(map(_CALL_IDS, steps))]
        if ids and (len(set(ids)) < len(ids) or not all(map(_HAS_OWN_IDS, steps))):
            self._assign_ids()
        system = self._reconciled(raises) if any(map(_CONDITIONS, steps)) else []
        if system is None:
            return None
        return system, writer.joined([*chain.from_iterable(map(_ENTRIES, steps))])

    def _assign_ids(self) -> None:
        ids, steps = self.writer.call_ids(), self.steps
        for number in compress(count(), map(_CALL_IDS, steps)):
            if (call_ids := [*map(ids.assign, steps[number].calls)]) != steps[number].call_ids:
                self._write(number, call_ids)

    def _reconciled(self, raises: bool) -> list[Entry] | None:
        """Write again any step that the cut has moved in, and give the system's entries."""
        steps, system = self.steps, list[Entry]()
        has_open_calls, pending, pending_end = False, None, 0
        for number in compress(count(), map(_CONDITIONS, steps)):
            step = steps[number]
            assert step.conditions
            conditions = step.conditions
            if conditions.has_stray_results and has_open_calls:
                return None
            if conditions.cut is not None and conditions.cut != self.cut_in(number):
                self._write(number, list(step.call_ids))
            if conditions.leaves_calls_open:
                has_open_calls = True
                if conditions.pending:
                    pending, pending_end = conditions.pending, self.bounds[number + 1]
            system += step.system
        if pending and raises:
            later = traits_of(self.messages[pending_end:])
            if not any(traits & (RESPONSE | STARTS_TURN) for traits in later):
                raise _pending_error(pending)
        return system

    def role_before(self, number: int) -> Role | None:
        earlier = (self.steps[at].last_role for at in reversed(range(number)))
        return next(filter(None, earlier), None)

    def turn_follows(self, number: int) -> bool:
        stop = self.bounds[number + 1]
        return stop < len(self.messages) and self.messages[stop]._traits & STARTS_TURN > 0

    def cut_in(self, number: int) -> int:
        start = self.bounds[number]
        return 0 if self.cut <= start else min(self.cut, self.bounds[number + 1]) - start

    def _write(self, number: int, call_ids: list[str] | None = None) -> None:
        writer, own = self.writer, self.messages[self.bounds[number] : self.bounds[number + 1]]
        made_of, is_kept = (writer, tuple(map(id, own))), not self.is_one_step
        if (
            is_kept
            and not (call_ids or writer.strict)
            and (intact := if_intact(own, writer.target))
        ):
            turns, calls = intact
            step = _Step(made_of, own[1:], writer.conversation(turns), turns[-1][0].role)
        else:
            repair = Repair(own, writer.target, writer.strict, call_ids, self, number)
            turns, calls = repair.turns, repair.calls
            last_role = turns[-1][0].role if turns else None
            step = _Step(made_of, own[1:], writer.conversation(turns), last_role)
            step.system, step.conditions = writer.system(repair.system), repair.conditions
            is_kept = is_kept and not repair.minds_neighbours
        if calls:
            own_ids = [*map(_ID, calls)]
            step.calls, step.call_ids = calls, call_ids or own_ids
            step.has_own_ids = step.call_ids == own_ids and writer.takes_ids(own_ids)
        self.steps[number] = step
        if is_kept:
            own[0]._derived.step = step


def _pending_error(calls: list[ToolCall]) -> PendingToolCallsError:
    shown = ", ".join(f"{c.name[:64]!r} (id {c.id[:64]!r})" for c in calls[:_PENDING_SHOWN])
    return PendingToolCallsError(
        f"the conversation ends on {len(calls)} tool call(s) with no result yet: {shown}; "
        "add the results, or pass pending='interrupt'"
    )
