"""Writing a prompt step by step, so that each step is repaired and rendered only once.

A step is a message, or one response, with the results that directly follow it. The store shares
its messages between calls, so what a step comes to is kept on its first message.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import is_

import msgspec

from chatkeep.dialects.call_ids import SHORT_ID, CallIds
from chatkeep.dialects.rendering import Entry
from chatkeep.errors import PendingToolCallsError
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


class _Step(msgspec.Struct):
    """What a step came to under one writer. It is never changed."""

    writer: Writer
    length: int
    later: Sequence[Message]  # its messages but the first, which would make a reference cycle
    entries: list[Entry]
    system: list[Entry]
    last_role: Role | None
    conditions: Conditions | None


def written(
    messages: Sequence[Message], writer: Writer, raises: bool, cut: int
) -> tuple[list[Entry], list[Entry]]:
    """The entries of the system prompt and of the conversation, which must not be changed."""
    traits = traits_of(messages)
    lengths = map(len, _STEPS.findall(traits.translate(_LETTERS)))
    return in_steps(messages, lengths, writer, raises, cut) or as_one(messages, writer, raises, cut)


def as_one(
    messages: Sequence[Message], writer: Writer, raises: bool, cut: int
) -> tuple[list[Entry], list[Entry]]:
    """The same, with the whole window as one step. A result may then lie anywhere."""
    entries = in_steps(messages, [len(messages)], writer, raises, cut)
    assert entries
    return entries


def in_steps(
    messages: Sequence[Message], lengths: Iterable[int], writer: Writer, raises: bool, cut: int
) -> tuple[list[Entry], list[Entry]] | None:
    """The same for steps of these lengths; None if a result may answer an earlier step's call."""
    target, joints = writer.target, writer.joints
    ids = CallIds(SHORT_ID) if writer.strict else CallIds(target.call_id, target.invent_call_id)
    system: list[Entry] = []
    sent: list[Entry] = []
    start, role, kind, has_open_calls = 0, None, None, False
    pending: tuple[list[ToolCall], int] | None = None
    for length in lengths:
        stop, assign = start + length, ids.assign
        step: _Step | None = messages[start].__dict__.get("step")
        if (
            step is None
            or step.writer is not writer
            or step.length != length
            or (length > 1 and not all(map(is_, step.later, messages[start + 1 : stop])))
        ):
            step = None
        elif conditions := step.conditions:
            if conditions.cut is not None and conditions.cut != min(max(cut - start, 0), length):
                step = None
            elif (given := [*map(assign, conditions.calls)]) != conditions.call_ids:
                step, assign = None, _one_by_one(given)
        if step is None:
            step = _write(messages, start, stop, writer, cut, role, assign)
        if conditions := step.conditions:
            if has_open_calls and conditions.has_stray_results:
                return None
            has_open_calls |= conditions.leaves_calls_open
            if conditions.pending:
                pending = conditions.pending, stop
            system += step.system
        if entries := step.entries:
            if entries[0].kind in joints[kind]:
                writer.append(sent, entries[0])
                sent += entries[1:]
            else:
                sent += entries
            kind = sent[-1].kind
        start, role = stop, step.last_role or role
    if pending and raises:
        calls, stop = pending
        if not any(message._traits & (RESPONSE | STARTS_TURN) for message in messages[stop:]):
            raise _pending_error(calls)
    return system, sent


def _one_by_one(ids: list[str]) -> Callable[[ToolCall], str]:
    left = iter(ids)
    return lambda _: next(left)


def _write(
    messages: Sequence[Message],
    start: int,
    stop: int,
    writer: Writer,
    cut: int,
    role_before: Role | None,
    assign_id: Callable[[ToolCall], str],
) -> _Step:
    own = messages[start:stop]
    turn_follows = stop < len(messages) and messages[stop]._traits & STARTS_TURN > 0
    own_cut = 0 if cut <= start else min(cut, stop) - start
    repair = Repair(
        own, writer.target, writer.strict, own_cut, role_before, turn_follows, assign_id
    )
    system = writer.system(repair.system) if repair.system else []
    last_role = repair.turns[-1][0].role if repair.turns else None
    entries = writer.conversation(repair.turns)
    step = _Step(writer, len(own), own[1:], entries, system, last_role, repair.conditions)
    if not repair.minds_neighbours:
        own[0].__dict__["step"] = step
    return step


def _pending_error(calls: list[ToolCall]) -> PendingToolCallsError:
    shown = ", ".join(f"{c.name[:64]!r} (id {c.id[:64]!r})" for c in calls[:_PENDING_SHOWN])
    return PendingToolCallsError(
        f"the conversation ends on {len(calls)} tool call(s) with no result yet: {shown}; "
        "add the results, or pass pending='interrupt'"
    )
