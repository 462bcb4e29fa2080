"""Recognising a step that needs no repair, as nearly all do, at a fraction of a repair's cost."""

from collections.abc import Sequence

from chatkeep.dialects.base import Dialect
from chatkeep.memory.prompt.mending import mended
from chatkeep.messages import CALLS, FRAGMENT, RESPONSE, RESULTS, STARTS_TURN, Message
from chatkeep.parts import Part, Text, ToolCall, ToolResult

_NOT_SPOKEN = ~(STARTS_TURN | RESPONSE | FRAGMENT | CALLS)


def is_intact(step: Sequence[Message], target: Dialect, calls: list[ToolCall]) -> bool:
    """Whether `Repair` would surely leave a step as it is. Its calls are added to `calls`."""
    answered = 0
    for message in step:
        traits, native = message._traits, message.native
        is_native = native is not None and native.dialect == target.name
        if traits == RESULTS and is_native:
            for part in message.parts:
                if answered == len(calls) or not _answers(part, calls[answered], target):
                    return False
                answered += 1
            continue
        if traits & _NOT_SPOKEN or not traits or not (is_native or len(step) == 1):
            return False
        says_something = False
        for part in message.parts:
            if type(part) is Text:
                if part.text and not part.text.isspace():
                    says_something = True
                elif target.refuses_blank_text or not is_native:
                    return False
            elif type(part) is ToolCall and traits & RESPONSE and part.id:
                if mended(part, target, False, is_native) is not part:
                    return False
                calls.append(part)
                says_something = True
            else:
                return False
        if not says_something:
            return False
    return answered == len(calls)


def _answers(result: Part, call: ToolCall, target: Dialect) -> bool:
    """Whether it is the call's final result, in text alone, and gives no other name."""
    if type(result) is not ToolResult or result.call_id != call.id or not result.final:
        return False
    if result.name != call.name and (result.name or target.matches_results_by_order):
        return False
    return all(type(part) is Text for part in result.content)
