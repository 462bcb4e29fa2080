"""What a dialect must say about its shapes. Everything else is written once, on top of this."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from chatkeep.dialects import media, objects
from chatkeep.dialects.call_ids import short_id
from chatkeep.dialects.fields import Item, MalformedError, Path, describe, dicts_at, follow, hint
from chatkeep.dialects.image_size import longest_side
from chatkeep.dialects.names import LONG_NAME
from chatkeep.messages import Role
from chatkeep.parts import Image, Media, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

# Each part of a message, with the node of the body that it was read from.
Located = list[tuple[Path, Part]]
# What one block holds: a part, several, or None if its type is unknown.
Reading = Part | list[Part] | None
Writable = Text | Media | Reasoning | ToolCall

EMPTY_RESULT = "(no output)"
EMPTY_MESSAGE = "(empty message)"
NO_REPLY = "(no reply)"

_NOT_IN_RESULTS = frozenset((Reasoning, ToolCall, ToolResult))


def provider_family(name: str | None) -> str | None:
    """One name for a provider that frameworks spell in several ways."""
    return "google" if name and name.startswith(("google", "gemini")) else name


class Dialect(ABC):
    """Reads, writes and edits the messages of one provider or framework."""

    name: str
    # Set in a dialect that reads like `name`, but has its own rules for prompts.
    variant: str | None = None
    # Dialects that look so much like this one that their messages are read too.
    also_reads: tuple[str, ...] = ()
    # The provider whose file ids it takes, and with `replays_reasoning` also its reasoning.
    provider: str | None = None
    replays_reasoning = False
    needs_signed_reasoning = False
    # Its prompts may be sent to Claude, which has rules for thinking and for cache markers.
    reaches_claude = False
    # The key of a message's list of blocks.
    content_key = "content"
    # Fields that mean something to a model or a reader, but that no part carries.
    untranslated: tuple[str, ...] = ()

    # One response is several items.
    splits_responses = False
    # A reply has one text, and no list of blocks.
    joins_reply_text = False
    # All results of a step go in one message.
    groups_results = False
    # That message may go on with the user's text.
    text_may_follow_results = False
    # Calls may have no ids, so results must be in the order of their calls.
    matches_results_by_order = False
    # A call may get further results in later messages.
    takes_running_results = False
    takes_media_in_results = True
    takes_only_object_arguments = False
    marks_errors = True
    # A result that is marked as an error may hold nothing but text.
    takes_media_in_errors = True
    refuses_blank_text = False
    opens_with_user = False
    # A message of calls may not directly follow another message of the model's.
    calls_follow_user = False
    has_system_role = True
    # Instructions may stand in the middle of a conversation, under the role `developer`.
    takes_notes = False
    # The strict form is written afresh from the parts, because its readers refuse unknown keys.
    strict_rewrites = False
    call_id = re.compile(r".+", re.DOTALL)
    tool_name = LONG_NAME
    # The key under which a result may repeat its tool's name.
    result_name_key = "name"
    # The pictures that the provider takes. None is no limit.
    image_types: tuple[str, ...] | None = None
    max_image_bytes: int | None = None
    max_image_side: int | None = None
    # Claude's limits on the number of pictures in a request apply.
    limits_image_count = False

    @cached_property
    def full_name(self) -> str:
        """The name, with the variant if there is one."""
        return f"{self.name}:{self.variant}" if self.variant else self.name

    def to_plain(self, value: Any) -> Any:
        """The plain data for an object in a caller's message, or NotImplemented."""
        return objects.to_plain(value)

    @abstractmethod
    def read(self, body: Item) -> tuple[Role, Located]:
        """A message's role and parts. Raises `MalformedError`."""

    def unwrap(self, body: Item) -> list[Item] | None:
        """The messages in a whole response, or None if `body` is not one."""
        return None

    def is_developer(self, body: Item) -> bool:
        """Whether a message of instructions has OpenAI's `developer` role."""
        return body.get("role") == "developer"

    @abstractmethod
    def write_block(self, part: Writable, role: Role) -> Any:
        """One part of a message or (for the role `tool`) of a result; None if it has no form."""

    @abstractmethod
    def write_message(self, role: Role, blocks: list[Any]) -> list[Item]:
        """The items that hold these blocks."""

    @abstractmethod
    def write_result(self, result: ToolResult, blocks: list[Any]) -> Item:
        """The item for one result, whose content is `blocks`."""

    @abstractmethod
    def set_call_id(self, body: Item, node: Item, part: ToolCall | ToolResult) -> None:
        """Give the call or result at `node` the id of `part`."""

    @abstractmethod
    def set_call(self, body: Item, node: Item, call: ToolCall) -> None:
        """Give the call at `node` the name and arguments of `call`, which are a JSON object."""

    @abstractmethod
    def set_result_content(self, node: Item, result: ToolResult, blocks: list[Any]) -> None:
        """Replace the content of the result at `node`."""

    def set_media_type(self, node: Item, old: Media, new: Media) -> None:
        """Change the MIME type of the media at `node`, in a field or in a data URL."""
        old_header = f"data:{old.mime_type};"
        for key, value in node.items():
            if isinstance(value, dict):
                self.set_media_type(value, old, new)
            elif value == old.mime_type:
                node[key] = new.mime_type
            elif isinstance(value, str) and value.startswith(old_header):
                node[key] = media.data_url(new)

    def replace_with_text(self, body: Item, path: Path, text: str) -> None:
        """Put text in the place of the block at `path`."""
        if isinstance(holder := follow(body, path[:-1]), list):
            holder[int(path[-1])] = self.write_block(Text(text), "user")

    def invent_call_id(self, call: ToolCall, attempt: int) -> str:
        """An id for a call whose own cannot be sent. Each attempt, from 1, gives another."""
        return short_id(call, attempt)

    def takes_media(self, part: Media) -> bool:
        """Whether the provider takes media of this type and size."""
        if self.image_types is None or not isinstance(part, Image):
            return True
        mime = media.mime_type(part)
        if part.data is None:
            return mime is None or mime in self.image_types
        return (
            mime in self.image_types
            and 0 < len(part.data) <= (self.max_image_bytes or len(part.data))
            and not (self.max_image_side and longest_side(part.data, mime) > self.max_image_side)
        )

    def parts_removed(self, body: Item, keys: set[str | int]) -> None:  # noqa: B027
        """Remove what only repeats the parts that were taken out from under these keys."""

    def tidy(self, body: Item) -> None:  # noqa: B027
        """Make a body whole again after parts were taken out or changed."""

    def clean(self, item: Item) -> Item:
        """Change a stored item, in place, where its reader would refuse it."""
        return item

    def finish_written(self, item: Item, strict: bool) -> None:  # noqa: B027
        """Adjust an item that was written from parts for a prompt."""

    def content_holder(self, item: Item) -> Item:
        """The dict that has `content_key`."""
        return item

    def can_join(self, item: Item) -> bool:
        """Whether an item of the user's has content to which more can be added."""
        return self.content_key in self.content_holder(item)

    def join(self, first: Item, second: Item) -> Item:
        """One message from two of the same role. It has the other fields of the second."""
        ahead = self.content_holder(first).get(self.content_key)
        holder = self.content_holder(second)
        behind = holder.get(self.content_key)
        if isinstance(ahead, str) and isinstance(behind, str):
            holder[self.content_key] = f"{ahead}\n\n{behind}"
        else:
            blocks = self.as_blocks(ahead)
            blocks += self.as_blocks(behind)
            holder[self.content_key] = blocks
        return second

    def as_blocks(self, content: Any) -> list[Any]:
        """Content in its long form."""
        if isinstance(content, str):
            return [self.write_block(Text(content), "user")]
        return content or []

    def call_arguments(self, system: list[Item], items: list[Item]) -> dict[str, Any]:
        """The keyword arguments of the provider's call."""
        return {"messages": system + items}

    def takes_block(self, block: object, role: Role) -> bool:
        """Whether plain data is well formed as a block of a message of this role."""
        roles: tuple[Role, ...] = ("user",) if role in ("user", "tool") else ("user", role)
        items = (item for each in roles for item in self.write_message(each, [block]))
        try:
            return isinstance(block, dict) and all(map(self.read, items))
        except MalformedError:
            return False

    def read_content(self, node: Item, key: str, read_block: Callable[[Item], Reading]) -> Located:
        """The parts of a field that holds text or blocks. Unknown blocks become opaque."""
        content = node.get(key)
        if isinstance(content, str):
            return [((key,), Text(content))]
        if content is not None and not isinstance(content, list):
            raise MalformedError(f"{key!r} must be text or a list, but is {describe(content)}")
        return [
            ((key, at), part)
            for at, block in enumerate(dicts_at(node, key))
            for part in as_parts(read_block(block) or Opaque(self.name, block))
        ]


def as_parts(reading: Part | list[Part]) -> list[Part]:
    """One part or several, as a list."""
    return reading if isinstance(reading, list) else [reading]


def passage(block: Item, content: Located) -> list[Part]:
    """A citable block as one text, headed by its title and source, and then its media."""
    lines = [hint(block, "title"), hint(block, "source")]
    lines += [part.text for _, part in content if isinstance(part, Text)]
    text = "\n".join(filter(None, lines))
    others: list[Part] = [part for _, part in content if isinstance(part, Media | Opaque)]
    return [Text(text), *others] if text.strip() else others


def result_content(located: Located) -> tuple[Any, ...]:
    """Located parts as the content of a result."""
    parts = tuple([part for _, part in located])
    if not _NOT_IN_RESULTS.isdisjoint(map(type, parts)):
        raise MalformedError("a tool result cannot hold reasoning, calls or other results")
    return parts


def is_text(block: object, kind: str = "text") -> bool:
    """Whether `block` is a text block that says nothing more."""
    return (
        isinstance(block, dict)
        and len(block) == 2
        and block.get("type") == kind
        and isinstance(block.get("text"), str)
    )


def collapse(blocks: list[Any], kind: str = "text") -> str | list[Any]:
    """Content in its short form: a lone text block is just its text."""
    if len(blocks) == 1 and is_text(blocks[0], kind):
        text: str = blocks[0]["text"]
        return text
    return blocks or ""


def split_blocks(blocks: list[Any], key: str) -> tuple[list[Any], list[Any]]:
    """The blocks that lack `key`, and those that have it."""
    lacking: list[Any] = []
    having: list[Any] = []
    for block in blocks:
        (having if isinstance(block, dict) and key in block else lacking).append(block)
    return lacking, having


def only_choice(body: Item, key: str) -> Item:
    """The one alternative in a whole response."""
    choices = dicts_at(body, key)
    if len(choices) != 1:
        raise MalformedError(f"it is a response with {len(choices)} {key}; add the one you want")
    return choices[0]
