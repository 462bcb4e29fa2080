"""Tool results cut short, for a prompt. What is stored never changes."""

from collections.abc import Sequence

from msgspec.structs import replace

from chatkeep import dialects
from chatkeep.memory.eviction.policies import TrimToolResults
from chatkeep.messages import FRAGMENT, RESPONSE, RESULTS, Message
from chatkeep.parts import Media, Part, Text, ToolResult

MARK = "\n[truncated]"


def trimmed(messages: Sequence[Message], policy: TrimToolResults) -> tuple[list[Message], int]:
    """The messages with old results cut to stubs, and how many predate the last such cut."""
    steps = [
        at
        for at, message in enumerate(messages)
        if message._traits & RESPONSE
        and not (at and message._traits & messages[at - 1]._traits & FRAGMENT)
    ]
    sent, last_changed = list(messages), None
    for at in range(steps[-policy.keep] if len(steps) >= policy.keep else 0):
        if sent[at]._traits & RESULTS and (stub := _stub(sent[at], policy.max_chars)):
            sent[at], last_changed = stub, at
    if last_changed is None:
        return sent, 0
    # The next `keep` responses were written while that result was still whole.
    later = [at for at in steps if at > last_changed]
    return sent, later[policy.keep] if len(later) > policy.keep else len(sent)


def _stub(message: Message, size: int) -> Message | None:
    """The message with its results cut, made once; None if they are short already."""
    known = message._derived.stub
    if known is None or known[0] != size:
        short = with_short_results(message, size)
        known = message._derived.stub = size, None if short is message else short
    return known[1]


def with_short_results(message: Message, size: int) -> Message:
    """The message with no media in its results, and at most `size` characters in each."""
    parts = tuple(_short(part, size) for part in message.parts)
    return message if parts == message.parts else dialects.with_parts(message, parts)


def cut_short(text: str, size: int) -> str:
    """The start of the text and a mark that there was more, in `size` characters."""
    return (text[: max(size - len(MARK), 0)] + MARK)[:size]


def _short(part: Part, size: int) -> Part:
    if not isinstance(part, ToolResult):
        return part
    if len(part.text) <= size and not any(isinstance(item, Media) for item in part.content):
        return part
    return replace(part, content=(Text(cut_short(part.text, size)),))
