"""Mending single parts that a provider would refuse: names, arguments, media and reasoning."""

from typing import Any

from msgspec.structs import replace

from chatkeep.dialects import media
from chatkeep.dialects.base import Dialect
from chatkeep.dialects.fields import arguments_object, as_text, parse_arguments
from chatkeep.dialects.names import PORTABLE_NAME, valid_name
from chatkeep.dialects.rendering import parts_of
from chatkeep.messages import Message
from chatkeep.parts import Media, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

_AS_THEY_ARE = frozenset((Text, Opaque))


def mended_parts(message: Message, target: Dialect, strict: bool) -> dict[int, Part]:
    """A message's parts by position, as `target` takes them."""
    parts = parts_of(message)
    is_native = message.dialect == target.name
    for at, part in [*parts.items()]:
        if type(part) is Reasoning and not part.signature and target.needs_signed_reasoning:
            del parts[at]
        else:
            parts[at] = mended(part, target, strict, is_native)
    return parts


def without_refused_media(result: ToolResult, target: Dialect) -> tuple[ToolResult, list[Part]]:
    """The result less the media that it may not hold, and what the user can show of that media."""
    takes_none = result.is_error and not target.takes_media_in_errors
    is_taken = target.takes_media_in_results and not takes_none
    if is_taken or _AS_THEY_ARE.issuperset(map(type, result.content)):
        return result, []
    refused = [
        part
        for part in result.content
        if isinstance(part, Media) and (takes_none or target.write_block(part, "tool") is None)
    ]
    if not refused:
        return result, []
    kept = tuple(part for part in result.content if part not in refused and part != Text(""))
    shown: list[Part] = [
        part
        for part in map(media.inlined, refused)
        if not part.file_id and target.takes_media(part) and target.write_block(part, "user")
    ]
    placeholder = Text(" ".join(map(media.placeholder, refused)))
    return replace(result, content=kept or (placeholder,)), shown


def mended(part: Part, target: Dialect, strict: bool, is_native: bool) -> Part:
    """The part itself if `target` takes it, and else one that it does take."""
    if type(part) is ToolCall:
        name, arguments = _valid_name(part.name, target, strict), _valid_arguments(part.arguments)
        is_valid = name is part.name and arguments is part.arguments
        return part if is_valid else replace(part, name=name, arguments=arguments)
    if type(part) is ToolResult:
        content: Any = part.content
        if not _AS_THEY_ARE.issuperset(map(type, content)):
            content = tuple(mended(each, target, strict, is_native) for each in content)
        result_name = part.name and _valid_name(part.name, target, strict)
        is_valid = result_name is part.name and content == part.content
        return part if is_valid else replace(part, name=result_name, content=content)
    # Media from another dialect is written afresh, by the same rules.
    return _mended_media(part, target) if is_native and isinstance(part, Media) else part


def _valid_name(name: str, target: Dialect, strict: bool) -> str:
    return valid_name(valid_name(name, PORTABLE_NAME) if strict else name, target.tool_name)


def _mended_media(part: media.AnyMedia, target: Dialect) -> Part:
    if not target.takes_media(part):
        return Text(media.placeholder(part))
    actual = media.mime_type(part) or ""
    if part.data and part.mime_type and actual.startswith("image/"):
        return part if actual == part.mime_type else replace(part, mime_type=actual)
    return part


def _valid_arguments(arguments: str) -> str:
    if arguments.strip() and parse_arguments(arguments) is not None:
        return arguments
    return as_text(arguments_object(arguments))
