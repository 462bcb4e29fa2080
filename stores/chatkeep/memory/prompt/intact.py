"""Recognising a step that needs no repair, as nearly all do, at a fraction of a repair's cost."""

from collections.abc import Sequence

from chatkeep.dialects.base import Dialect
from chatkeep.memory.prompt.mending import mended
from chatkeep.messages import CALLS, FRAGMENT, RESPONSE, RESULTS, STARTS_TURN, Message
from chatkeep.parts import Part, Reasoning, Text, ToolCall, ToolResult

_NOT_SPOKEN = ~(STARTS_TURN | RESPONSE | FRAGMENT | CALLS)


def is_intact(step: Sequence[Message], target: Dialect, calls: list[ToolCall]) -> bool:
    """Whether `Repair` would surely leave a step as it is, so long as no cut has passed it.

    Its calls are added to `calls`.
    """
    answered, says_something = 0, False
    for message in step:
        traits, native = message._traits, message.native
        is_native = native is not None and native.dialect == target.name
        if traits == RESULTS and is_native:
            for part in message.parts:
                if answered == len(calls) or not _answers(part, calls[answered], target):
                    return False
                answered += 1
            continue
        if traits & _NOT_SPOKEN or not (traits and message.parts and (is_native or len(step) == 1)):
            return False
        says_something = False
        for part in message.parts:
            if type(part) is Text and part.text and not part.text.isspace():
                says_something = True
            elif not is_native:
                return False
            elif type(part) is ToolCall and traits & RESPONSE and _is_valid(part, target):
                calls.append(part)
                says_something = True
            elif not _may_go_beside(part, traits, target):
                return False
    return says_something and answered == len(calls)


def _is_valid(call: ToolCall, target: Dialect) -> bool:
    return bool(call.id) and mended(call, target, strict=False, is_native=True) is call


def _may_go_beside(part: Part, traits: int, target: Dialect) -> bool:
    """Whether a native part that says nothing stays, if something is said with or after it."""
    if type(part) is Reasoning:
        return traits & RESPONSE > 0 and bool(part.signature or not target.needs_signed_reasoning)
    return type(part) is Text and not target.refuses_blank_text


def _answers(result: Part, call: ToolCall, target: Dialect) -> bool:
    """Whether it is the call's final result, in text alone, and gives no other name."""
    if type(result) is not ToolResult or result.call_id != call.id or not result.final:
        return False
    if result.name != call.name and (result.name or target.matches_results_by_order):
        return False
    return all(type(part) is Text for part in result.content)
