"""A window as the keyword arguments of a provider's call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from chatkeep.dialects.base import Dialect
from chatkeep.dialects.fields import Item
from chatkeep.dialects.loading import is_plain
from chatkeep.dialects.registry import dialect_named
from chatkeep.dialects.rendering import Entry, Piece, Renderer, absorb
from chatkeep.errors import InvalidInputError
from chatkeep.memory.prompt_repair import NO_REPLY, Repair, made_up
from chatkeep.messages import SYSTEM, Message, Role
from chatkeep.parts import Text
from chatkeep.values import thaw

OPENING = "(start of conversation)"
GO_ON = "(continue)"


def build_prompt(
    messages: Sequence[Message],
    dialect: str,
    *,
    pending: str = "raise",
    cut: int = 0,
    strict: bool = False,
) -> dict[str, Any]:
    """The window, fit to send, as fresh plain data.

    The first `cut` messages predate the last cut, so their Anthropic thinking is left out.
    `strict` gives the form for Mistral and for chat templates.
    """
    target = dialect_named(dialect)
    if pending not in ("raise", "interrupt"):
        raise InvalidInputError(f"pending must be 'raise' or 'interrupt', not {pending!r}")
    if not strict and (arguments := _plain_prompt(messages, target)):
        return arguments
    repair = Repair(messages, target, raises=pending == "raise", cut=cut, strict=strict)
    writer = _Writer(target, strict)
    system = [entry for piece in repair.system for entry in writer.entries([piece])]
    if strict:
        for entry in system[1:]:
            absorb(target, system[0], entry)
        del system[1:]
    return target.call_arguments(_items(system), _items(writer.conversation(repair.turns)))


def _items(entries: list[Entry]) -> list[Item]:
    return [item for entry in entries for item in entry.items]


def _plain_prompt(messages: Sequence[Message], target: Dialect) -> dict[str, Any] | None:
    """The prompt of a window that is nothing but text, which needs no repair; else None."""
    system: list[Item] = []
    items: list[Item] = []
    key = target.name
    for message in messages:
        # The store shares its messages between calls, so each is written only once.
        copy = message.__dict__.get(key)
        if copy is None:
            copy = message.__dict__[key] = _copier(message, target)
        if not copy:
            return None
        (system if message.traits == SYSTEM else items).append(copy())
    if target.opens_with_user and items and items[0]["role"] != "user":
        return None
    return target.call_arguments(system, items)


def _copier(message: Message, target: Dialect) -> Callable[[], Item] | Literal[False]:
    """A function that makes fresh copies of a plain text message's item; False for others."""
    parts, native = message.parts, message.native
    if len(parts) != 1 or type(text := parts[0]) is not Text or message.is_summary:
        return False
    if not text.text or text.text.isspace() or (text.system and message.role != "system"):
        return False
    if native and native.dialect == target.name:
        if is_plain(native.dialect, native.body):
            return native.body.copy
        item = target.clean(thaw(native.body))
    else:
        role: Role = "user" if message.role == "tool" else message.role
        (item,) = target.write_message(role, [target.write_block(text, role)])
    is_nested = any(isinstance(value, dict | list) for value in item.values())
    return partial(thaw, item) if is_nested else item.copy


class _Writer:
    """Renders a repaired window, and gives it the order of roles that the provider demands."""

    def __init__(self, target: Dialect, strict: bool) -> None:
        self._target = target
        self._strict = strict
        self._renderer = Renderer(target)

    def entries(self, pieces: list[Piece]) -> list[Entry]:
        entries = self._renderer.render(pieces)
        for entry in entries:
            if entry.is_native:
                entry.items = [self._target.clean(item) for item in entry.items]
            else:
                for item in entry.items:
                    self._target.finish_written(item, self._strict)
        return entries

    def conversation(self, turns: list[list[Piece]]) -> list[Entry]:
        sent: list[Entry] = []
        holds_summary = False
        for pieces in turns:
            for entry in self.entries(pieces):
                if entry.kind == "calls" and self._target.calls_follow_user and not self._strict:
                    entry = self._with_answers_before(sent, entry)
                if sent and self._belong_together(sent[-1], entry, holds_summary):
                    absorb(self._target, sent[-1], entry)
                else:
                    sent += self._bridge(sent[-1] if sent else None, entry)
                    sent.append(entry)
                holds_summary = bool(pieces[0].message and pieces[0].message.is_summary)
        if self._strict and sent and sent[-1].kind == "answer":
            sent += self._say("user", GO_ON)
        return sent

    def _with_answers_before(self, sent: list[Entry], calls: Entry) -> Entry:
        """Take the model's last messages off `sent`, and make them one with its calls."""
        run = [calls]
        while sent and sent[-1].kind == "answer":
            run.append(sent.pop())
        joined = run.pop()
        while run:
            absorb(self._target, joined, run.pop())
        return Entry("calls", joined.items)

    def _belong_together(self, last: Entry, entry: Entry, holds_summary: bool) -> bool:
        match last.kind, entry.kind:
            case "results", "results":
                return self._target.groups_results
            case "user", "user":
                can_join = self._target.can_join
                return (self._strict or holds_summary) and all(
                    map(can_join, last.items + entry.items)
                )
        return False

    def _bridge(self, last: Entry | None, entry: Entry) -> list[Entry]:
        """What must be said between two entries, for the speakers to take turns."""
        if last is None:
            needs_user = self._strict or self._target.opens_with_user
            return self._say("user", OPENING) if needs_user and entry.kind != "user" else []
        if self._strict and last.kind == "results" and entry.kind == "user":
            return self._say("assistant", NO_REPLY)
        if self._strict and last.kind == "answer" and entry.kind != "user":
            return self._say("user", GO_ON)
        return []

    def _say(self, role: Role, text: str) -> list[Entry]:
        return self.entries([made_up(role, Text(text))])
