"""The pieces that a message is made of, in no provider's shape."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any, cast

import msgspec
from msgspec.structs import fields, force_setattr

from chatkeep.errors import InvalidInputError
from chatkeep.values import Freezer, thaw


class _Part(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    pass


class Text(_Part, frozen=True, tag="text"):
    """Text. `system` marks instructions inside a message that also holds user parts."""

    text: str
    system: bool = False


class Media(_Part, frozen=True, dict=True):
    """Base of the media parts: inline `data`, a `url`, or a provider's `file_id`."""

    data: bytes | None = None
    mime_type: str | None = None
    url: str | None = None
    name: str | None = None
    file_id: str | None = None


class Image(Media, frozen=True, tag="image"):
    """A picture."""


class Audio(Media, frozen=True, tag="audio"):
    """A sound recording."""


class Video(Media, frozen=True, tag="video"):
    """A video."""


class File(Media, frozen=True, tag="file"):
    """A document or any other file."""


class Reasoning(_Part, frozen=True, tag="reasoning"):
    """A model's thinking. It is sent only to the `provider` that made it."""

    text: str = ""
    provider: str | None = None
    signature: str | bytes | None = None
    redacted: bool = False


class Opaque(_Part, frozen=True, tag="opaque"):
    """Plain data that only its own `dialect` understands."""

    dialect: str
    data: Any


class ToolCall(_Part, frozen=True, tag="tool_call"):
    """A model's request to run a tool.

    `arguments` is the text that the model wrote, which may not be valid JSON; a mapping is
    turned into JSON. A `signature` is sent only to its `provider`.
    """

    id: str
    name: str
    arguments: str = "{}"
    provider: str | None = None
    signature: str | bytes | None = None

    def __post_init__(self) -> None:
        given: object = self.arguments
        if type(given) is not str and isinstance(given, Mapping):
            checked = Freezer().freeze(given, "arguments")
            force_setattr(self, "arguments", msgspec.json.encode(checked).decode())


class ToolResult(_Part, frozen=True, tag="tool_result"):
    """What a tool returned. A result that is not `final` leaves its call open for more."""

    call_id: str
    content: tuple[Text | Image | Audio | Video | File | Opaque, ...] = ()
    is_error: bool = False
    name: str | None = None
    final: bool = True

    def __post_init__(self) -> None:
        if type(self.content) is not tuple:
            force_setattr(self, "content", as_parts(self.content))

    @property
    def text(self) -> str:
        """The text of the result."""
        return "".join(part.text for part in self.content if isinstance(part, Text))


Part = Text | Image | Audio | Video | File | Reasoning | Opaque | ToolCall | ToolResult
Content = str | Part | Iterable[str | Part]

_BYTES_PER_PART = 300
_BYTES_PER_CALL = 1000
_BYTES_PER_VALUE = 160

_FIELD_NAMES = {
    kind: [field.name for field in fields(kind)]
    for kind in (Text, Image, Audio, Video, File, Reasoning, Opaque, ToolCall, ToolResult)
}


def as_parts(content: Content) -> tuple[Part, ...]:
    """Turn text, a part, or a sequence of either into parts."""
    if isinstance(content, str):
        return (Text(content),)
    if isinstance(content, _Part):
        return (content,)
    if type(content) is tuple and all(map(isinstance, content, repeat(_Part))):
        return content
    if not isinstance(content, Iterable) or isinstance(content, bytes | Mapping):
        raise InvalidInputError(f"content must be text or parts, not {type(content).__name__}")
    return tuple(Text(item) if isinstance(item, str) else item for item in content)


def text_in(parts: Iterable[Part]) -> str:
    """All text and tool results' text, joined."""
    return "".join([part.text for part in parts if isinstance(part, (Text, ToolResult))])


def images_in(parts: Iterable[Part]) -> list[Image]:
    """The pictures among the parts, and within their results."""
    images = []
    for part in parts:
        if type(part) is Image:
            images.append(part)
        elif type(part) is ToolResult:
            images += images_in(part.content)
    return images


def is_bound(part: Part) -> bool:
    """Whether a part is reasoning that is valid only behind the prefix it was made under."""
    return type(part) is Reasoning and part.provider == "anthropic"


def footprint_of(part: Part, is_copy: bool) -> int:
    """A high estimate of the bytes that a part and its form in a prompt add to what was frozen.

    `is_copy` says that it was read from a native body, and so may hold its content a second time.
    """
    if type(part) is Text:
        return _BYTES_PER_PART + is_copy * part.text.__sizeof__()
    if type(part) is ToolResult:
        return _BYTES_PER_CALL + sum(map(footprint_of, part.content, repeat(is_copy)))
    if type(part) is ToolCall:
        arguments = part.arguments  # which some dialects send as data
        values = arguments.count(",") + 2 * arguments.count("{") + arguments.count("[")
        return _BYTES_PER_CALL + 2 * arguments.__sizeof__() + _BYTES_PER_VALUE * values
    if isinstance(part, Media) and part.data:
        in_base64 = len(part.data) * 4 // 3
        return _BYTES_PER_CALL + in_base64 + is_copy * len(part.data)
    return _BYTES_PER_PART


def checked_parts(parts: Iterable[object], freezer: Freezer, field: str) -> tuple[Part, ...]:
    """Check parts that a caller made, and return read-only copies."""
    return tuple([_checked(part, freezer, f"{field}[{at}]") for at, part in enumerate(parts)])


def _checked(part: Any, freezer: Freezer, field: str) -> Part:
    kind = type(part)
    if kind is Text and type(part.text) is str and part.system is False:
        freezer.freeze(part.text, f"{field}.text")
        return cast("Text", part)
    if kind not in _FIELD_NAMES:
        raise InvalidInputError(f"{field} must be text or a part, not {kind.__name__}")
    values = {
        name: freezer.freeze(getattr(part, name), f"{field}.{name}")
        for name in _FIELD_NAMES[kind]
        if name != "content"
    }
    if kind is ToolResult:
        values["content"] = checked_parts(part.content, freezer, f"{field}.content")
    for name, expected in _FIELD_TYPES[kind]:
        if not isinstance(values[name], expected):
            found = type(values[name]).__name__
            raise InvalidInputError(f"{field}.{name} cannot be of type {found}")
    if any(
        isinstance(item, Reasoning | ToolCall | ToolResult) for item in values.get("content", ())
    ):
        raise InvalidInputError(f"{field}.content can hold only text, media and opaque parts")
    checked: Part = kind(**values)
    return checked


_FIELD_TYPES = {
    kind: [(f.name, f.type) for f in fields(kind) if f.type is not Any and f.name != "content"]
    for kind in _FIELD_NAMES
}


def parts_to_plain(parts: Iterable[Part]) -> list[dict[str, Any]]:
    """The stored form of parts."""
    return [_to_plain(part) for part in parts]


def _to_plain(part: Part) -> dict[str, Any]:
    if isinstance(part, Opaque):
        return {"type": "opaque", "dialect": part.dialect, "data": thaw(part.data)}
    plain: dict[str, Any] = msgspec.to_builtins(part, builtin_types=(bytes,))
    if isinstance(part, ToolResult):
        plain["content"] = parts_to_plain(part.content)
    return plain


_KINDS = {kind.__struct_config__.tag: kind for kind in _FIELD_NAMES}


def parts_from_plain(items: Iterable[dict[str, Any]]) -> tuple[Part, ...]:
    """Parts from their stored form, still to be checked by the message that takes them."""
    parts = []
    for item in items:
        if "content" in item:
            item = {**item, "content": tuple(map(_from_plain, item["content"]))}
        parts.append(_from_plain(item))
    return tuple(parts)


def _from_plain(item: dict[str, Any]) -> Part:
    values = dict(item)
    part: Part = _KINDS[values.pop("type")](**values)
    return part
