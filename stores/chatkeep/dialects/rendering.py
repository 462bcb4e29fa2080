"""Messages as the items of a dialect: their own body where they have one, else from the parts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from chatkeep.dialects import media
from chatkeep.dialects.base import Dialect, Located, provider_family
from chatkeep.dialects.editing import edited
from chatkeep.dialects.fields import Item, parse_arguments
from chatkeep.dialects.registry import dialect_named
from chatkeep.messages import FRAGMENT, Message, Role
from chatkeep.parts import Media, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from chatkeep.values import thaw

SUMMARY_HEADING = "Summary of the earlier conversation:\n"

Kind = Literal["system", "user", "summary", "answer", "calls", "results"]
_KINDS: dict[Role, Kind] = {
    "system": "system",
    "user": "user",
    "tool": "user",
    "assistant": "answer",
}


class Loss(msgspec.Struct, frozen=True):
    """Something that a translation leaves out of the message at `position`."""

    position: int
    what: str

    def __str__(self) -> str:
        return f"messages[{self.position}]: {self.what}"


class Piece(msgspec.Struct):
    """Some or all parts of one message, by their position in it; or parts made up for a prompt."""

    role: Role
    parts: dict[int, Part]
    message: Message | None = None
    position: int = -1
    # Goes out as the message's own body.
    is_native: bool = False


class Entry(msgspec.Struct):
    """The items that say one thing: a message, a whole response, or results."""

    kind: Kind
    items: list[Item]
    is_native: bool = False
    has_markers: bool = False  # for Claude's cache
    is_shared: bool = False  # between prompts, so it must be copied to be changed


def spans(messages: Sequence[Message]) -> list[range]:
    """The positions of each message, those of one response together."""
    found: list[range] = []
    previous = 0
    for position, message in enumerate(messages):
        start = found.pop().start if message._traits & previous & FRAGMENT else position
        found.append(range(start, position + 1))
        previous = message._traits
    return found


def parts_of(message: Message) -> dict[int, Part]:
    """A message's parts by position. No dialect has summaries, so one says what it is."""
    if message.is_summary:
        return {0: Text(SUMMARY_HEADING + message.text)}
    return dict(enumerate(message.parts))


class Renderer(msgspec.Struct):
    """Writes pieces in one dialect, and notes what has no place in it."""

    _target: Dialect
    _located: dict[int, Located] = {}
    losses: list[Loss] = []

    def render(self, pieces: list[Piece]) -> list[Entry]:
        """The entries for one piece, or for the pieces of one response."""
        first = pieces[0]
        if first.is_native:
            return [Entry(_kind(pieces), [*map(self._own_body, pieces)], True)]
        role: Role = "user" if first.role == "tool" else first.role
        system: list[Any] = []
        blocks: list[Any] = []
        results: list[Entry] = []
        for piece in _in_paragraphs(pieces) if self._target.joins_reply_text else pieces:
            content: list[Part] = []
            for part in piece.parts.values():
                if isinstance(part, ToolResult):
                    results.append(Entry("results", [self._result(part, piece)]))
                elif isinstance(part, Text) and part.system and role == "user":
                    system += self._blocks([part], "system", piece)
                else:
                    content.append(part)
            blocks += self._blocks(content, role, piece)
        kind = _kind(pieces) if role == "assistant" else _KINDS[role]
        own = self._entries("answer" if kind == "results" else kind, role, blocks)
        ordered = own + results if role == "assistant" else results + own
        return self._entries("system", "system", system) + ordered

    def _entries(self, kind: Kind, role: Role, blocks: list[Any]) -> list[Entry]:
        return [Entry(kind, self._target.write_message(role, blocks))] if blocks else []

    def _own_body(self, piece: Piece) -> Item:
        assert piece.message
        assert piece.message.native
        body = piece.message.native.body
        if tuple(piece.parts.values()) == piece.message.parts:
            copy: Item = thaw(body)
            return copy
        target, parts = self._target, piece.parts
        if target.groups_results and all(type(part) is ToolResult for part in parts.values()):
            # A message of many results may be dealt out to many steps; each copies only its own.
            if piece.position not in self._located:
                self._located[piece.position] = target.read(body)[1]
            located, blocks = self._located[piece.position], body[target.content_key]
            own = {**body, target.content_key: [blocks[located[at][0][1]] for at in parts]}
            return edited(target, own, dict(enumerate(parts.values())))
        return edited(target, body, parts)

    def _result(self, result: ToolResult, piece: Piece) -> Item:
        if result.is_error and not self._target.marks_errors:
            self._lose(piece, "the error flag of a tool result")
        if not result.final and not self._target.takes_running_results:
            self._lose(piece, "the mark that a tool is still running")
        return self._target.write_result(result, self._blocks(result.content, "tool", piece))

    def _blocks(self, parts: Sequence[Part], role: Role, piece: Piece) -> list[Any]:
        blocks = []
        lost_media = []
        for part in parts:
            if len(parts) > 1 and isinstance(part, Text) and not part.text:
                continue
            if (block := self._block(part, role, piece)) is not None:
                blocks.append(block)
                continue
            self._lose(piece, _name(part))
            if isinstance(part, Media):
                lost_media.append(media.placeholder(part))
        if lost_media and not blocks:
            # Without this the message would be empty, and its turn would vanish.
            return [self._target.write_block(Text(" ".join(lost_media)), role)]
        return blocks

    def _block(self, part: Part, role: Role, piece: Piece) -> Any:
        target = self._target
        if isinstance(part, Text):
            if not target.has_system_role and role == "system":
                self._lose(piece, "the system role (the text goes as the user's)")
            return target.write_block(part, role)
        if isinstance(part, Opaque):
            is_own = part.dialect == target.name and target.takes_block(part.data, role)
            return thaw(part.data) if is_own else None
        if isinstance(part, Media):
            part = self._portable(media.inlined(part), piece)
            return target.write_block(part, role) if target.takes_media(part) else None
        if role != "assistant" or isinstance(part, ToolResult):
            return None
        is_own = target.replays_reasoning and provider_family(part.provider) == target.provider
        if isinstance(part, Reasoning):
            return target.write_block(part, role) if is_own else None
        if part.signature and not (is_own and target.provider == "google"):
            self._lose(piece, "the signature of a tool call")
            part = replace(part, signature=None)
        if target.takes_only_object_arguments and parse_arguments(part.arguments) is None:
            self._lose(piece, "arguments that are no JSON object (their text goes under 'input')")
        return target.write_block(part, role)

    def _portable(self, part: media.AnyMedia, piece: Piece) -> media.AnyMedia:
        """Media without the file id of another provider."""
        source = piece.message and piece.message.dialect
        owner = dialect_named(source).provider if part.file_id and source else None
        is_foreign = owner and self._target.provider not in (None, owner)
        return replace(part, file_id=None) if is_foreign else part

    def _lose(self, piece: Piece, what: str) -> None:
        self.losses.append(Loss(piece.position, what))


def _in_paragraphs(pieces: list[Piece]) -> Iterator[Piece]:
    """The pieces of a response, with a blank line between one's text and the next one's."""
    follows_text = False
    for piece in pieces:
        texts = [(at, p) for at, p in piece.parts.items() if isinstance(p, Text) and p.text]
        if texts and follows_text:
            at, first = texts[0]
            spaced = replace(first, text=f"\n\n{first.text}")
            piece = replace(piece, parts={**piece.parts, at: spaced})
        follows_text |= bool(texts)
        yield piece


def _kind(pieces: list[Piece]) -> Kind:
    role = pieces[0].role
    kind = _KINDS[role]
    for piece in pieces:
        for part in piece.parts.values():
            if type(part) is ToolCall and role == "assistant":
                return "calls"
            if type(part) is ToolResult:
                kind = "results"
    return kind


def _name(part: Part) -> str:
    if isinstance(part, Media):
        mime = media.mime_type(part)
        return f"{media.kind_name(part)} ({mime})" if mime else media.kind_name(part)
    if isinstance(part, Opaque):
        return f"a part that only {part.dialect} has"
    return "reasoning" if isinstance(part, Reasoning) else "a tool call that is not the model's"


def absorb(target: Dialect, entry: Entry, later: Entry) -> None:
    """Make `later` a part of `entry`, in one item."""
    entry.items[-1:] = [target.join(entry.items[-1], later.items[0]), *later.items[1:]]
