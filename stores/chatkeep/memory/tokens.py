"""Counting tokens without a tokenizer, and remembering each message's count."""

from collections.abc import Callable, Iterable

import msgspec

from chatkeep.errors import ConfigError
from chatkeep.messages import Message
from chatkeep.parts import Image, Media, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

Counter = Callable[[Message], int]

_PER_MESSAGE = 4
_PER_CALL = 8
_PER_IMAGE = 1600
_PER_LINKED_MEDIA = 3000
_MEDIA_BYTES_PER_TOKEN = 16
_REMEMBERED_COUNTERS = 4


def estimate_text(text: str) -> int:
    """A guess at the tokens in `text` that errs high."""
    extra_bytes = len(text.encode()) - len(text)
    return (len(text) + 1) // 2 + extra_bytes


def count_message(message: Message, count_text: Callable[[str], int]) -> int:
    """The tokens of every part that is sent, given a way to count text."""
    return _PER_MESSAGE + _count_parts(message.parts, count_text)


def _count_parts(parts: Iterable[Part], count_text: Callable[[str], int]) -> int:
    total = 0
    for part in parts:
        if isinstance(part, Text):
            total += count_text(part.text)
        elif isinstance(part, ToolCall):
            total += _PER_CALL + count_text(f"{part.id} {part.name} {part.arguments}")
        elif isinstance(part, ToolResult):
            total += _PER_CALL + count_text(part.call_id) + _count_parts(part.content, count_text)
        elif isinstance(part, Reasoning):
            # Encrypted reasoning is billed as the text that it hides.
            total += max(count_text(part.text), len(part.signature or "") // 3)
        elif isinstance(part, Opaque):
            total += count_text(msgspec.json.encode(part.data).decode())
        else:
            total += _count_media(part)
    return total


def _count_media(media: Media) -> int:
    if isinstance(media, Image):
        return _PER_IMAGE
    return max(_PER_LINKED_MEDIA, len(media.data or b"") // _MEDIA_BYTES_PER_TOKEN)


def estimate_tokens(message: Message) -> int:
    """The default counter. It needs no download, and errs high."""
    return count_message(message, estimate_text)


def tokens_of(message: Message, counter: Counter) -> int:
    """`counter(message)`, worked out once for as long as the message is in memory."""
    counts: list[tuple[Counter, int]] = message.__dict__.get("_token_counts", [])
    for known, count in counts:
        if known is counter or known == counter:
            return count
    count = counter(message)
    if not hasattr(count, "__index__") or count < 0:
        raise ConfigError(f"a token counter must return an integer of 0 or more, not {count!r:.80}")
    message.__dict__["_token_counts"] = [(counter, count), *counts[: _REMEMBERED_COUNTERS - 1]]
    return count
