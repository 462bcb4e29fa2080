"""`Message`: one immutable entry of a conversation."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any, Literal, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import force_setattr, replace

from chatkeep.errors import InvalidInputError
from chatkeep.parts import (
    Content,
    Media,
    Part,
    Text,
    ToolCall,
    ToolResult,
    as_parts,
    checked_parts,
    footprint_of,
    images_in,
    is_bound,
    text_in,
)
from chatkeep.values import EMPTY, Freezer, FrozenDict

Role = Literal["system", "user", "assistant", "tool"]
_ROLES = ("system", "user", "assistant", "tool")

# Bits of `Message._traits`: what eviction and pairing ask of every message, worked out once.
SYSTEM = 1  # holds system instructions, alone or beside user parts
STARTS_TURN = 2
RESPONSE = 4  # written by the model
FRAGMENT = 8  # one of several items that together are one response
CALLS = 16
RESULTS = 32
SUMMARY = 64
NOTE = 128  # instructions that belong to the turn after them
# For `map`, which goes over a window with no Python step for each message.
TRAITS = attrgetter("_traits")

# The objects around a message's text, with what the store and the prompt keep beside it.
_BYTES_PER_MESSAGE = 1500
_FOOTPRINT = attrgetter("_derived.footprint")
_LINKED = (ToolCall, ToolResult)


class Derived(msgspec.Struct):
    """What is worked out once from a message. The store shares its messages between calls."""

    footprint: int  # a high estimate of the bytes that the message takes in memory
    holds_bytes: bool  # False if its stored form surely has none
    has_thinking: bool  # Claude's reasoning, which is valid only behind its own prefix
    links: Sequence[tuple[int, ToolCall | ToolResult]]  # its calls and results, by position
    images: int  # how many pictures it has
    # These are filled in when they are first needed.
    step: Any = None
    content_hash: int = 0
    tokens: tuple[Any, ...] = (None, 0)  # recent counters, the latest first, each with its count
    stub: "tuple[int, Message | None] | None" = None  # a size, and the message cut to that


class _WithDerived:
    """Slots are quicker to read than `__dict__`, and are not fields."""

    __slots__ = ("_derived", "_traits")
    _derived: Derived
    _traits: int


class _WithReading:
    __slots__ = ("_reading",)


class Native(msgspec.Struct, _WithReading, frozen=True):
    """A message as its dialect spells it. `body` is frozen plain data."""

    dialect: str
    body: FrozenDict
    fragment: bool = False
    without_bytes: bool = False  # the body is known to hold none
    developer: bool = False  # its role is OpenAI's `developer`

    def note_reading(self, role: Role, parts: tuple[Part, ...], footprint: int | None) -> None:
        """Keep what was found as the body was read, so that no message goes over it again."""
        force_setattr(self, "_reading", (role, parts, footprint))


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a provider said of one reply, or the sum for a conversation.

    Attributes:
        model: The model that answered, if the response names it.
        input_tokens: The tokens of the prompt, cached ones included.
        output_tokens: The tokens of the reply, reasoning included.
        finish_reason: Why the reply ended, in the provider's own word.
    """

    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    finish_reason: str | None = None

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens


class Extras(TypedDict, total=False):
    """The optional fields that every constructor of `Message` takes."""

    metadata: Mapping[str, Any]
    id: str
    created_at: datetime


def _new_id() -> str:
    return os.urandom(12).hex()


def check_label(name: str, value: object) -> None:
    """Refuse an id that is not short, printable text."""
    if type(value) is not str or not 0 < len(value) <= 256 or not value.isprintable():
        raise InvalidInputError(f"{name} must be 1 to 256 printable characters")


class Message(msgspec.Struct, _WithDerived, frozen=True, eq=False, dict=True):
    """One message, which never changes.

    Make one with `system`, `user`, `assistant` or `tool`, or with `chatkeep.dialects.load`.
    Messages are equal if their role, parts, metadata and native form are.

    Attributes:
        role: Who speaks. OpenAI's `developer` is "system" here.
        parts: What is said, in no provider's shape.
        metadata: Your own plain data. It is stored, and never sent to a model.
        id: Names the message in its conversation. Random unless given.
        created_at: When it was made, in UTC.
        is_summary: Whether it stands for earlier turns.
        native: The message as its dialect spells it, from which `role` and `parts` are read.
        ends_cut: In a three-method store, marks the last reasoning from before an eviction.
        is_note: Whether it is a `developer` message that stays in its place in the conversation.
        request_id: The `request_id` that it was added with.
        usage: The model and token counts, if it was added as a whole response.

    Raises:
        InvalidInputError: A field holds something that cannot be stored.
        LimitError: The message is past a stated limit.
    """

    role: Role
    parts: tuple[Part, ...] = ()
    metadata: Mapping[str, Any] = msgspec.field(default_factory=lambda: EMPTY)
    id: str = msgspec.field(default_factory=_new_id)
    created_at: datetime = msgspec.field(default_factory=partial(datetime.now, UTC))
    is_summary: bool = False
    native: Native | None = None
    ends_cut: bool = False
    is_note: bool = False
    request_id: str | None = None
    usage: Usage | None = None

    def __post_init__(self) -> None:
        native, footprint, holds_bytes = self.native, None, True
        if native is not None:
            reading = getattr(native, "_reading", None)
            if reading is None:
                native.note_reading(self.role, self.parts, None)
            # A copy with other parts must not keep a body that says something else.
            elif reading[1] != self.parts or reading[0] != self.role:
                force_setattr(self, "native", None)
            elif self.metadata is EMPTY:
                footprint, holds_bytes = reading[2], not native.without_bytes
        if footprint is None:
            freezer = self._check_content()
            footprint, holds_bytes = freezer.footprint(), freezer.holds_bytes
        check_label("a message's id", self.id)
        is_in_utc = type(self.created_at) is datetime and self.created_at.tzinfo is UTC
        if not (is_in_utc and self.request_id is None and self.usage is None):
            self._check_origin()
        self._derive(footprint, holds_bytes)

    def _check_content(self) -> Freezer:
        freezer = Freezer()
        if self.native is None:
            if self.role not in _ROLES:
                raise InvalidInputError(f"role must be one of {', '.join(_ROLES)}")
            force_setattr(self, "role", _ROLES[_ROLES.index(self.role)])  # an enum may be equal
            force_setattr(self, "parts", checked_parts(as_parts(self.parts), freezer, "parts"))
        else:
            freezer.freeze(self.native.body, "message")
        if self.metadata is not EMPTY:
            metadata: object = EMPTY if self.metadata is None else self.metadata
            if not isinstance(metadata, Mapping):
                raise InvalidInputError(
                    f"metadata must be a mapping, not {type(metadata).__name__}"
                )
            force_setattr(self, "metadata", freezer.freeze(metadata, "metadata"))
        return freezer

    def _check_origin(self) -> None:
        if self.request_id is not None:
            check_label("request_id", self.request_id)
        if self.usage is not None and type(self.usage) is not Usage:
            raise InvalidInputError(f"usage must be a Usage, not {type(self.usage).__name__}")
        if not isinstance(self.created_at, datetime) or self.created_at.utcoffset() is None:
            raise InvalidInputError("created_at must be a datetime with a time zone")
        force_setattr(self, "created_at", self.created_at.astimezone(UTC))

    def _derive(self, footprint: int, holds_bytes: bool) -> None:
        role, native = self.role, self.native
        traits, images, has_thinking, links = 0, 0, False, []
        for position, part in enumerate(self.parts):
            footprint += footprint_of(part, native is not None)
            if type(part) is Text:
                if part.system:
                    traits |= SYSTEM
                continue
            images += len(images_in((part,)))
            if isinstance(part, _LINKED):
                traits |= CALLS if type(part) is ToolCall else RESULTS
                links.append((position, part))
            elif is_bound(part):
                has_thinking = role == "assistant"
        if self.is_summary:
            traits = SUMMARY
        elif role == "assistant":
            traits |= RESPONSE | FRAGMENT if native and native.fragment else RESPONSE
        elif role == "system":
            traits = NOTE if self.is_note else SYSTEM
        elif role == "user" and not traits & RESULTS:
            traits |= STARTS_TURN
        footprint += _BYTES_PER_MESSAGE
        derived = Derived(footprint, holds_bytes, has_thinking, links or (), images)
        force_setattr(self, "_traits", traits)
        force_setattr(self, "_derived", derived)

    @classmethod
    def system(cls, text: str, **extras: Unpack[Extras]) -> Self:
        """Instructions for the model."""
        return cls("system", as_parts(text), **extras)

    @classmethod
    def user(cls, content: Content, **extras: Unpack[Extras]) -> Self:
        """What the user said: text, a part, or a sequence of either."""
        return cls("user", as_parts(content), **extras)

    @classmethod
    def assistant(
        cls,
        text: Content | None = None,
        tool_calls: Iterable[ToolCall] = (),
        **extras: Unpack[Extras],
    ) -> Self:
        """A model's answer, its tool calls, or both."""
        calls = as_parts(tool_calls or ())
        if not all(isinstance(call, ToolCall) for call in calls):
            raise InvalidInputError("tool_calls must hold only ToolCall objects")
        return cls("assistant", (() if text is None else as_parts(text)) + calls, **extras)

    @classmethod
    def tool(
        cls,
        call_id: str,
        content: Content,
        *,
        is_error: bool = False,
        name: str | None = None,
        **extras: Unpack[Extras],
    ) -> Self:
        """The result of the tool call `call_id`."""
        parts: Any = as_parts(content)
        return cls("tool", (ToolResult(call_id, parts, is_error, name),), **extras)

    @classmethod
    def summary(cls, text: str, **extras: Unpack[Extras]) -> Self:
        """A summary of earlier turns. It has a user's authority, never the system's."""
        return cls("user", as_parts(text), is_summary=True, **extras)

    @property
    def text(self) -> str:
        """All text and tool results' text, joined; reasoning and arguments are left out."""
        return text_in(self.parts)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that this message makes."""
        return tuple([part for _, part in self._derived.links if isinstance(part, ToolCall)])

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        """The results that this message carries."""
        return tuple([part for _, part in self._derived.links if isinstance(part, ToolResult)])

    @property
    def dialect(self) -> str | None:
        """The dialect that this message was loaded from, if any."""
        return self.native.dialect if self.native else None

    def replace(
        self,
        *,
        text: str | None = None,
        parts: Content | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Self:
        """Return a copy with changes, which keeps the id and the time.

        A copy with other content has no native form, so nothing of the old text is left in it.

        Args:
            text: Takes the place of all text and reasoning, or of a lone tool result's content.
                Media and tool calls stay.
            parts: Take the place of all parts.
            metadata: Takes the place of all metadata.

        Raises:
            InvalidInputError: Both `text` and `parts` are given, or a value cannot be stored.
        """
        if text is not None:
            if parts is not None:
                raise InvalidInputError("give text or parts, not both")
            parts = self._with_text(text)
        return replace(
            self,
            parts=self.parts if parts is None else as_parts(parts),
            metadata=self.metadata if metadata is None else metadata,
        )

    def _with_text(self, text: str) -> list[Part]:
        if results := self.tool_results:
            if len(results) > 1:
                raise InvalidInputError("the message has several tool results; give its parts")
            return [replace(results[0], content=(Text(text),))]
        others = [part for part in self.parts if isinstance(part, Media | ToolCall)]
        return [Text(text), *others]

    def _distinct_native(self) -> Native | None:
        """The native form, unless it says nothing beyond the role and the text."""
        if self.native and self.native.body == {"role": self.role, "content": self.text}:
            return None
        return self.native

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message):
            return NotImplemented
        return self is other or (
            self.role == other.role
            and self.parts == other.parts
            and self.metadata == other.metadata
            and self.is_summary == other.is_summary
            and (self.native == other.native or self._distinct_native() == other._distinct_native())
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.role, self.text))

    def __dir__(self) -> list[str]:
        # `__dict__` holds only what has been worked out from the fields.
        return [name for name in dir(type(self)) if name not in self.__dict__]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        shown = [repr(self.role), repr(self.parts)]
        if self.metadata:
            shown.append(f"metadata={self.metadata!r}")
        if self.is_summary:
            shown.append("is_summary=True")
        if self.native:
            shown.append(f"dialect={self.native.dialect!r}")
        return f"Message({', '.join(shown)})"


def traits_of(messages: Iterable[Message]) -> bytes:
    """The traits of each message."""
    return bytes(map(TRAITS, messages))


def weight_of(messages: Iterable[Message]) -> int:
    """A high estimate of the bytes that the messages take in memory."""
    return sum(map(_FOOTPRINT, messages))


def checked_messages(messages: Any) -> list[Message]:
    """A caller's messages as a new list, or an error naming the one that is not a `Message`."""
    if isinstance(messages, str | bytes | dict) or not hasattr(messages, "__iter__"):
        raise InvalidInputError(f"expected a list of messages, not {type(messages).__name__}")
    checked = list(messages)
    for position, message in enumerate(checked):
        if not isinstance(message, Message):
            raise InvalidInputError(
                f"messages[{position}] is of type {type(message).__name__}, not Message; "
                "convert it with chatkeep.dialects.load, or add it through a ChatMemory"
            )
    return checked
