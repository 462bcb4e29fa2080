"""Turning what a chat app showed into messages that any model can be sent."""

import json
import re
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from chatkeep.dialects.fields import arguments_object
from chatkeep.errors import InvalidInputError
from chatkeep.messages import Message, Role, check_label
from chatkeep.parts import Part, Reasoning, Text, ToolCall, ToolResult
from chatkeep.transfer.times import time_in

_NO_RESULT = "(the export has no result)"
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


class _Entry(NamedTuple):
    role: Role
    parts: list[Part]
    source: int  # which of the file's messages it came from
    id: object
    created_at: datetime


class Transcript:
    """Collects one conversation. Blanks are left out, and each tool call gets one result."""

    def __init__(self, created_at: object = None) -> None:
        self._entries: list[_Entry] = []
        self._open_calls: OrderedDict[str, ToolCall] = OrderedDict()  # by id, oldest first
        self._open_by_name: defaultdict[str, deque[ToolCall]] = defaultdict(deque)
        self._kinds: set[type] = set()  # of the last entry's parts
        self._source = self._calls = 0
        self._id: object = None
        self._time = time_in(created_at or None) or datetime.now(UTC)

    def begin(self, id: object = None, time: object = None) -> None:
        """Start on the file's next message. With no time, it has that of the one before."""
        self._source += 1
        self._id, self._time = id, time_in(time or None) or self._time

    def say(self, role: Role, said: str | Part | None) -> None:
        """Add text or media."""
        if isinstance(said, str):
            said = Text(mended(said)) if said.strip() else None
        # A later system message would take the place of the conversation's system prompt.
        if said and not (role == "system" and self._entries and self._entries[-1].role != role):
            self._close_calls()
            self._add(role, said)

    def attach(self, role: Role, name: str | None, text: str | None = None) -> None:
        """Add a file's text, or else a line that stands for the file."""
        label = f"Attachment: {name}" if name else "Attachment"
        self.say(role, f"[{label}]\n{text}" if text else f"[{label}, not imported]")

    def think(self, text: str | None) -> None:
        """Add reasoning. It has no signature, so it is kept and never sent."""
        if text and text.strip():
            self.say("assistant", Reasoning(mended(text)))

    def call(self, name: str | None, arguments: object) -> None:
        """Add a tool call. Arguments that are no JSON object are kept under `input`."""
        if self._entries and self._entries[-1].role == "tool":
            self._close_calls()
        given = arguments_object(mended(text_of(arguments)))
        self._calls += 1
        call = ToolCall(f"imported_{self._calls}", _tool_name(name), text_of(given))
        self._open_calls[call.id] = call
        self._open_by_name[call.name].append(call)
        self._add("assistant", call)

    def answer(self, name: str | None, result: object, *, is_error: bool = False) -> None:
        """Add the result of the oldest open call, or of a call that the file does not show."""
        text = mended(text_of(result))
        if not self._open_calls:
            if not text.strip():
                return
            self.call(name, None)
        oldest = next(iter(self._open_calls.values()))
        call = (self._open_by_name[_tool_name(name)] or self._open_by_name[oldest.name]).popleft()
        del self._open_calls[call.id]
        content = (Text(text if text.strip() else _NO_RESULT),)
        self._add("tool", ToolResult(call.id, content, is_error, call.name))

    def _close_calls(self) -> None:
        waiting_id, self._id = self._id, None
        while self._open_calls:
            self.answer(None, None)
        self._id = waiting_id

    def _add(self, role: Role, part: Part) -> None:
        if not self._goes_on(role, part):
            self._entries.append(_Entry(role, [], self._source, self._id, self._time))
            self._kinds.clear()
        last = self._entries[-1]
        if last.source != self._source and isinstance(part, Text):  # the answer names the reply
            self._entries[-1] = last._replace(source=self._source, id=self._id)
        if isinstance(part, Text) and Text in self._kinds:
            part = Text(f"\n\n{part.text}")  # a message's texts are joined with nothing between
        last.parts.append(part)
        self._kinds.add(type(part))

    def _goes_on(self, role: Role, part: Part) -> bool:
        """Whether the part belongs to the last message. An app may show one reply as several."""
        if not self._entries or role == "tool" or (last := self._entries[-1]).role != role:
            return False
        only_thought = self._kinds == {Reasoning}
        return last.source == self._source or only_thought or isinstance(part, ToolCall)

    def messages(self) -> list[Message]:
        """All that was collected."""
        self._close_calls()
        ids = own_ids([entry.id for entry in self._entries])
        return [
            Message(entry.role, tuple(entry.parts), created_at=entry.created_at, **own)
            for entry, own in zip(self._entries, ids, strict=True)
        ]


def own_ids(ids: list[object]) -> list[dict[str, Any]]:
    """For each id, the argument that gives it to a message; none if it is unfit, or is taken."""
    seen: set[str] = set()
    arguments: list[dict[str, Any]] = [{} for _ in ids]
    for argument, given in zip(arguments, ids, strict=True):
        if type(given) in (str, int) and (text := str(given)) not in seen:
            with suppress(InvalidInputError):
                check_label("id", text)
                seen.add(text)
                argument["id"] = text
    return arguments


def mended(text: str) -> str:
    """The text without halves of surrogate pairs, which JavaScript leaves where it cuts text."""
    return text if text.isascii() else _HALF_A_PAIR.sub("\ufffd", text)


def text_of(value: object) -> str:
    """Text as it is, nothing for None, and other data as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _tool_name(name: str | None) -> str:
    """A name that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name or "tool")[:64]
