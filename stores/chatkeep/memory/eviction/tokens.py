"""Counting tokens without a tokenizer, and remembering each message's count."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from zlib import adler32

import msgspec

from chatkeep.dialects.media import decode, mime_type
from chatkeep.errors import ConfigError
from chatkeep.messages import Message
from chatkeep.parts import File, Image, Media, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from chatkeep.store.edits import require_content

Counter = Callable[[Message], int]

_PER_MESSAGE = 4
_PER_CALL = 8
_PER_IMAGE = 1600
_PER_LINKED_MEDIA = 3000
_MEDIA_BYTES_PER_TOKEN = 16
_CIPHERTEXT_PER_TOKEN = 3  # characters; encrypted text is billed as the text that it hides
_REMEMBERED_COUNTERS = 4
_SHORTEST_ENCODED = 256
_BASE64 = re.compile(r"(?:data:[^,]{0,100};base64,)?([A-Za-z0-9+/_-]+=*)")
_CIPHERTEXT_KEY = re.compile("encrypted|signature|redacted", re.IGNORECASE)
_TEXT_TYPE = re.compile(r"^text/|[/+-](json|jsonl|xml|yaml|javascript|sql|csv)(;|$)", re.IGNORECASE)


def _table(default: int, entries: Mapping[bytes, int]) -> bytes:
    """A table for `bytes.translate`. Later entries win."""
    found = {byte: value for group, value in entries.items() for byte in group}
    return bytes(found.get(byte, default) for byte in range(256))


def _between(first: int, last: int) -> bytes:
    return bytes(range(first, last + 1))


_LOWER, _UPPER, _DIGITS = _between(97, 122), _between(65, 90), _between(48, 57)
# Sixteenths of a token for each byte of UTF-8. docs/models.md has the ratios that they give.
_COSTS = _table(
    17,  # digits, punctuation and line breaks: many tokenizers give each its own token
    {
        b" ": 12,  # pays for the word that follows
        _LOWER: 2,
        b"aiuwy": 7,  # common in the languages that vocabularies cover badly
        b"jkqvxz": 16,
        _UPPER: 14,
        # Beyond ASCII, a character's first byte tells its script and pays for all of it.
        _between(0x80, 0xBF): 0,
        _between(0xC2, 0xDF): 32,
        b"\xce\xcf\xd0\xd1\xd7\xd8\xd9": 20,  # Greek, Cyrillic, Hebrew, Arabic
        _between(0xE0, 0xEF): 46,
        b"\xe0\xe3": 32,  # South Asian scripts and Thai; kana
        _between(0xE4, 0xE9): 39,  # Chinese characters
        _between(0xF0, 0xF4): 60,  # emoji
    },
)
_SHAPES = _table(ord("."), {_LOWER: ord("a"), _UPPER: ord("A"), _DIGITS: ord("0"), b" ": ord(" ")})
# What ids, hashes and base64 have, and words do not.
_SHAPE_COSTS = ((b"0a", 16), (b"aA", 16), (b" 0", 8), (b"a" * 16, 72))
# Half of an Adler checksum is the sum of the bytes, while that is under 65,521. `sum` takes longer.
_BYTES_PER_SUM = 65_520 // max(_COSTS)


def estimate_text(text: str) -> int:
    """A guess at the tokens in `text` that errs high."""
    data = text.encode()
    shapes = data.translate(_SHAPES)
    costs, cost = memoryview(data.translate(_COSTS)), 0
    for start in range(0, len(costs), _BYTES_PER_SUM):
        cost += adler32(costs[start : start + _BYTES_PER_SUM], 0) & 0xFFFF
    for shape, each in _SHAPE_COSTS:
        cost += shapes.count(shape) * each
    return -(-cost // 16) + bool(data)  # the first word has no space to pay for it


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
            hidden = len(part.signature or "") // _CIPHERTEXT_PER_TOKEN
            total += max(count_text(part.text), hidden)
        elif isinstance(part, Opaque):
            encoded: list[int] = []
            readable = _without_encoded(part.data, "", encoded, count_text)
            total += count_text(msgspec.json.encode(readable).decode()) + sum(encoded)
        else:
            total += _count_media(part, count_text)
    return total


def _without_encoded(
    value: Any, key: str, counts: list[int], count_text: Callable[[str], int]
) -> Any:
    """Plain data less its media and ciphertext, whose tokens are appended to `counts`."""
    if isinstance(value, dict):
        return {k: _without_encoded(v, k, counts, count_text) for k, v in value.items()}
    if isinstance(value, list):
        return [_without_encoded(item, key, counts, count_text) for item in value]
    if not isinstance(value, str | bytes) or len(value) < _SHORTEST_ENCODED:
        return value
    if _CIPHERTEXT_KEY.search(key):
        counts.append(len(value) // _CIPHERTEXT_PER_TOKEN)
    elif media := _media_in(value, key):
        counts.append(_count_media(media, count_text))
    else:
        return value
    return ""


def _media_in(value: str | bytes, key: str) -> Media | None:
    """The media that a value holds as bytes or base64. In a field of text, base64 is text."""
    found = _BASE64.fullmatch(value) if isinstance(value, str) else None
    data = decode(found[1] if found else value if isinstance(value, bytes) else None)
    if data is None or key in ("text", "stdout", "output"):
        return None
    mime = mime_type(File(data)) or ""
    if mime.startswith("image/"):
        return Image(data)
    is_labelled = key in ("data", "blob", "bytes", "base64") or bool(found and found.start(1))
    return File(data) if mime or is_labelled else None


def _count_media(media: Media, count_text: Callable[[str], int]) -> int:
    if isinstance(media, Image):
        return _PER_IMAGE
    if media.data and _TEXT_TYPE.search(media.mime_type or ""):
        return _PER_CALL + count_text(media.data.decode(errors="replace"))
    return max(_PER_LINKED_MEDIA, len(media.data or b"") // _MEDIA_BYTES_PER_TOKEN)


def estimate_tokens(message: Message) -> int:
    """The default counter. It needs no download, and errs high."""
    return count_message(message, estimate_text)


def tokens_of(message: Message, counter: Counter) -> int:
    """`counter(message)`, worked out once for as long as the message is in memory."""
    known = message._derived.tokens
    if counter in (counters := known[::2]):
        count: int = known[2 * counters.index(counter) + 1]
        return count
    require_content([message])
    count = counter(message)
    if not hasattr(count, "__index__") or count < 0:
        raise ConfigError(f"a token counter must return an integer of 0 or more, not {count!r:.80}")
    message._derived.tokens = (counter, count, *known[: 2 * _REMEMBERED_COUNTERS - 2])
    return count


def sizes_of(messages: Sequence[Message], counter: Counter) -> list[int]:
    """`tokens_of` each message, with no call for those that this counter was the last to count."""
    return [
        known[1]
        if (known := message._derived.tokens)[0] is counter
        else tokens_of(message, counter)
        for message in messages
    ]


def count_uncounted(messages: Sequence[Message], counter: Counter) -> int:
    """How many of the messages this counter may yet have to count."""
    return len([message for message in messages if message._derived.tokens[0] != counter])
