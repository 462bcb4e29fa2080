"""Caching a window that outweighs the cache, with its oldest messages in outline.

An add decides what to evict from outlines, so it downloads nothing. A read fetches only what the
outlines stand for.
"""

from datetime import datetime
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from chatkeep.messages import FRAGMENT, NOTE, RESULTS, SUMMARY, SYSTEM, Derived, Message
from chatkeep.parts import ToolCall, ToolResult
from chatkeep.store._engine.state import State
from chatkeep.store.edits import ContentNeededError

# With the slot that the state keeps beside it.
_BYTES_PER_OUTLINE = 700
_BYTES_PER_LINK = 400
# Leaves room for many more adds, so that few of them have to go over the window.
_SHARE_OF_ROOM = 0.9


class Outline(msgspec.Struct, eq=False):
    """Stands for a message. Asking it for anything that it lacks raises `ContentNeededError`."""

    _traits: int
    _derived: Derived
    id: str
    created_at: datetime
    request_id: str | None

    is_note = is_summary = False
    tool_calls, tool_results = Message.tool_calls, Message.tool_results

    def __getattr__(self, name: str) -> NoReturn:
        raise ContentNeededError


def lightened(state: State, room: int) -> State:
    """The state with its oldest messages in outline, until it fits in `room` bytes if it can."""
    if len(state.messages) * _BYTES_PER_OUTLINE > room:
        return state
    messages: list[Any] = state.messages.copy()
    weight = state.weight
    for at, message in enumerate(messages):
        # A step goes whole, since its first message keeps what a prompt made of the others.
        if weight <= room * _SHARE_OF_ROOM and not message._traits & (RESULTS | FRAGMENT):
            break
        if type(message) is not Outline and not message._traits & (SYSTEM | SUMMARY | NOTE):
            messages[at] = outline = _outline_of(message)
            weight -= message._derived.footprint - outline._derived.footprint
    return replace(state, messages=messages, weight=weight, has_outlines=True)


def _outline_of(message: Message) -> Outline:
    known = message._derived
    links = tuple((position, _without_content(part)) for position, part in known.links)
    footprint = _BYTES_PER_OUTLINE + _BYTES_PER_LINK * len(links)
    derived = Derived(footprint, False, False, links, 0, tokens=known.tokens, stub=known.stub)
    if known.stub and (stub := known.stub[1]):
        derived.footprint += stub._derived.footprint
    return Outline(message._traits, derived, message.id, message.created_at, message.request_id)


def _without_content(part: ToolCall | ToolResult) -> ToolCall | ToolResult:
    if isinstance(part, ToolCall):
        return ToolCall(part.id, part.name)
    return replace(part, content=())
