"""`Message`: one immutable entry of a conversation."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Literal, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import force_setattr

from chatkeep.errors import InvalidInputError
from chatkeep.parts import (
    Content,
    Part,
    Text,
    ToolCall,
    ToolResult,
    as_parts,
    checked_parts,
)
from chatkeep.values import EMPTY, Freezer, FrozenDict, footprint_of, text_footprint

Role = Literal["system", "user", "assistant", "tool"]
_ROLES = ("system", "user", "assistant", "tool")

# Bits of `Message.traits`: what eviction and pairing ask of every message, worked out once.
SYSTEM = 1  # holds system instructions, alone or beside user parts
STARTS_TURN = 2
RESPONSE = 4  # written by the model
FRAGMENT = 8  # one of several items that together are one response
CALLS = 16
RESULTS = 32
SUMMARY = 64
# For `map`, which goes over a window with no Python step for each message.
TRAITS = attrgetter("traits")
_TRAITS_OF_TEXT = {"system": SYSTEM, "user": STARTS_TURN, "assistant": RESPONSE}
# Given as `traits` by a maker that has checked every field, and sets the real ones next.
_CHECKED: Any = object()

# The objects around a message's text, with what the store and the prompt keep beside it.
_BYTES_PER_MESSAGE = 1500


class Native(msgspec.Struct, frozen=True):
    """A message as its dialect spells it. `body` is frozen plain data."""

    dialect: str
    body: FrozenDict
    fragment: bool = False
    plain: bool = False  # the body is a role and text, and nothing else


class Extras(TypedDict, total=False):
    """The optional fields that every constructor of `Message` takes."""

    metadata: Mapping[str, Any]
    id: str
    created_at: datetime


def _new_id() -> str:
    return os.urandom(12).hex()


def _now() -> datetime:
    return datetime.now(UTC)


class Message(msgspec.Struct, frozen=True, eq=False, dict=True):
    """One message. `id` and `created_at` are stored, but take no part in equality.

    Make one with `system`, `user`, `assistant` or `tool`, or with `chatkeep.dialects.load`.
    """

    role: Role
    parts: tuple[Part, ...] = ()
    metadata: Mapping[str, Any] = msgspec.field(default_factory=lambda: EMPTY)
    id: str = msgspec.field(default_factory=_new_id)
    created_at: datetime = msgspec.field(default_factory=_now)
    is_summary: bool = False
    # Set by dialects, which derive `role` and `parts` from it and have checked it already.
    native: Native | None = None
    # Where a three-method store's window was last cut; built-in stores keep that in their head.
    ends_cut: bool = False
    traits: int = 0
    footprint: int = 0  # a high estimate of the bytes that the message takes in memory

    def __post_init__(self) -> None:
        if self.traits is _CHECKED:
            return
        if self.native is None or self.metadata is not EMPTY:
            self._check_content()
        self._check_identity()
        force_setattr(self, "traits", self._derive_traits())
        force_setattr(self, "footprint", self._measure())

    def _check_content(self) -> None:
        freezer = Freezer()
        if self.native is None:
            if self.role not in _ROLES:
                raise InvalidInputError(f"role must be one of {', '.join(_ROLES)}")
            force_setattr(self, "role", _ROLES[_ROLES.index(self.role)])  # an enum may be equal
            force_setattr(self, "parts", checked_parts(as_parts(self.parts), freezer, "parts"))
        else:
            freezer.freeze(self.native.body, "message")
        metadata: object = EMPTY if self.metadata is None else self.metadata
        if not isinstance(metadata, Mapping):
            raise InvalidInputError(f"metadata must be a mapping, not {type(metadata).__name__}")
        force_setattr(self, "metadata", freezer.freeze(metadata, "metadata") if metadata else EMPTY)

    def _check_identity(self) -> None:
        if type(self.id) is not str or not 0 < len(self.id) <= 256 or not self.id.isprintable():
            raise InvalidInputError("a message's id must be 1 to 256 printable characters")
        if type(self.created_at) is datetime and self.created_at.tzinfo is UTC:
            return
        if not isinstance(self.created_at, datetime) or self.created_at.utcoffset() is None:
            raise InvalidInputError("created_at must be a datetime with a time zone")
        force_setattr(self, "created_at", self.created_at.astimezone(UTC))

    def _measure(self) -> int:
        parts, body = self.parts, self.native.body if self.native else EMPTY
        only = parts[0] if len(parts) == 1 and self.metadata is EMPTY else None
        if type(only) is Text and (not self.native or self.native.plain):
            return _BYTES_PER_MESSAGE + text_footprint(only.text)
        return _BYTES_PER_MESSAGE + footprint_of((parts, body, self.metadata))

    def _derive_traits(self) -> int:
        if self.is_summary:
            return SUMMARY
        if self.role == "system":
            return SYSTEM
        traits = 0
        for part in self.parts:
            if type(part) is Text:
                if part.system:
                    traits |= SYSTEM
            elif type(part) is ToolCall:
                traits |= CALLS
            elif type(part) is ToolResult:
                traits |= RESULTS
        if self.role == "assistant":
            return traits | RESPONSE | (FRAGMENT if self.native and self.native.fragment else 0)
        return traits | STARTS_TURN if self.role == "user" and not traits & RESULTS else traits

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
        return "".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that this message makes."""
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        """The results that this message carries."""
        return tuple(part for part in self.parts if isinstance(part, ToolResult))

    @property
    def dialect(self) -> str | None:
        """The dialect that this message was loaded from, if any."""
        return self.native.dialect if self.native else None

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


def text_message(native: Native, id: str = "", created_at: datetime | None = None) -> Message:
    """The message of a `plain` native form. An id and a time are given together, or else made."""
    role, text = native.body["role"], native.body["content"]
    message = Message(
        role,
        (Text(text),),
        EMPTY,
        id if created_at else _new_id(),
        created_at or datetime.now(UTC),
        False,
        native,
        False,
        _CHECKED,
        _BYTES_PER_MESSAGE + text_footprint(text),
    )
    force_setattr(message, "traits", _TRAITS_OF_TEXT[role] | FRAGMENT * native.fragment)
    if created_at:
        message._check_identity()
    return message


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
