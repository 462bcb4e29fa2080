"""Claude's limits on the pictures of one request, which a long run of screenshots goes past."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from chatkeep.dialects import media, with_parts
from chatkeep.dialects.image_size import longest_side
from chatkeep.messages import Message
from chatkeep.parts import Image, Part, Text, ToolResult, images_in

_MOST_IMAGES = 100
# In a request with more pictures than this, none may have a side longer than `_LONGEST_OF_MANY`.
_MANY_IMAGES = 20
_LONGEST_OF_MANY = 2000
# Each picture that goes changes the prefix, so they go in batches.
_BATCH = 10
_IMAGE_COUNT = attrgetter("_derived.images")


def _sides(message: Message) -> tuple[int, ...]:
    """The longest side of each of its pictures, worked out once."""
    sides: tuple[int, ...] | None = message.__dict__.get("image_sides")
    if sides is None:
        images = map(media.inlined, images_in(message.parts))
        sides = tuple(longest_side(image.data or b"", media.mime_type(image)) for image in images)
        message.__dict__["image_sides"] = sides
    return sides


def within_image_limits(messages: Sequence[Message], cut: int) -> tuple[Sequence[Message], int]:
    """The messages with text in place of their oldest pictures, if need be, and the cut."""
    if sum(map(_IMAGE_COUNT, messages)) <= _MANY_IMAGES:
        return messages, cut
    by_message = [_sides(message) for message in messages]
    sides = [side for each in by_message for side in each]
    past_large = max((at for at, s in enumerate(sides, 1) if s > _LONGEST_OF_MANY), default=0)
    excess = max(len(sides) - _MOST_IMAGES, min(past_large, len(sides) - _MANY_IMAGES))
    if excess <= 0:
        return messages, cut
    to_drop = -(-excess // _BATCH) * _BATCH
    sent = list(messages)
    for at, own in enumerate(by_message):
        if own and to_drop > 0:
            sent[at] = _without_images(sent[at], min(to_drop, len(own)))
            to_drop -= len(own)
        if own:
            cut = max(cut, at)
    return sent, cut


def _without_images(message: Message, count: int) -> Message:
    """The message with text in place of its first `count` pictures, made once."""
    known: tuple[int, Message] | None = message.__dict__.get("without_images")
    if known is None or known[0] != count:
        left = iter(range(count))

        def shown(part: Part) -> Any:
            if isinstance(part, ToolResult):
                return replace(part, content=tuple(map(shown, part.content)))
            if isinstance(part, Image) and next(left, None) is not None:
                return Text(media.placeholder(part))
            return part

        shorter = with_parts(message, map(shown, message.parts))
        known = message.__dict__["without_images"] = count, shorter
    return known[1]
