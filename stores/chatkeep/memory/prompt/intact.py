"""Recognising a step that needs no repair, as nearly all do. That costs a third of repairing it."""

from collections.abc import Sequence

from chatkeep.dialects.base import Dialect
from chatkeep.dialects.rendering import Piece
from chatkeep.memory.prompt.mending import mended
from chatkeep.messages import CALLS, FRAGMENT, RESPONSE, RESULTS, STARTS_TURN, Message
from chatkeep.parts import Text, ToolCall, ToolResult

_SPOKEN = STARTS_TURN | RESPONSE | FRAGMENT | CALLS


def if_intact(
    step: Sequence[Message], target: Dialect
) -> tuple[list[list[Piece]], list[ToolCall]] | None:
    """A step's turns and calls, as `Repair` would give them; None if it might change any."""
    spoken: list[Piece] = []
    calls: list[ToolCall] = []
    turns, answered = [spoken], 0
    for position, message in enumerate(step):
        is_native = message.native is not None and message.native.dialect == target.name
        piece = Piece(message.role, dict(enumerate(message.parts)), message, position, is_native)
        if message._traits == RESULTS and is_native:
            for result in message.parts:
                if answered == len(calls) or not _answers(result, calls[answered], target):
                    return None
                answered += 1
            turns.append([piece])
            continue
        if message._traits & ~_SPOKEN or not message._traits:
            return None
        says_something = False
        for part in message.parts:
            if type(part) is Text:
                if part.text and not part.text.isspace():
                    says_something = True
                elif target.refuses_blank_text or not is_native:
                    return None
            elif type(part) is ToolCall and message._traits & RESPONSE and part.id:
                if mended(part, target, False, is_native) is not part:
                    return None
                calls.append(part)
                says_something = True
            else:
                return None
        if not says_something:
            return None
        spoken.append(piece)
    return (turns, calls) if answered == len(calls) else None


def _answers(result: object, call: ToolCall, target: Dialect) -> bool:
    """Whether it is the call's final result, in text alone, and gives no other name."""
    return (
        type(result) is ToolResult
        and result.call_id == call.id
        and result.final
        and (result.name == call.name or not (result.name or target.matches_results_by_order))
        and {Text}.issuperset(map(type, result.content))
    )
