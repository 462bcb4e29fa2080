"""Repaired messages as a dialect's items, in the order of roles that the provider demands."""

from collections.abc import Callable
from functools import cache, partial
from typing import get_args

from chatkeep.dialects.base import NO_REPLY, Dialect
from chatkeep.dialects.registry import dialect_named
from chatkeep.dialects.rendering import Entry, Kind, Piece, Renderer, absorb
from chatkeep.memory.prompt.cache_markers import has_markers
from chatkeep.memory.prompt.repair import made_up
from chatkeep.messages import Role
from chatkeep.parts import Text
from chatkeep.values import thaw

OPENING = "(start of conversation)"
GO_ON = "(continue)"

_KINDS: tuple[Kind, ...] = get_args(Kind)

#: Puts an entry behind those that are to be sent.
_Joint = Callable[[list[Entry], Entry], None]


class Writer:
    """Writes entries in one dialect, and joins them. It has no state.

    Attributes:
        joints: By the kind of an entry, or None for the start, those that cannot simply follow it.
    """

    def __init__(self, target: Dialect, strict: bool) -> None:
        self.target = target
        self.strict = strict
        self.joints: dict[Kind | None, dict[Kind, _Joint]] = {
            last: {kind: joint for kind in _KINDS if (joint := self._joint(last, kind))}
            for last in (None, *_KINDS)
        }

    def _joint(self, last: Kind | None, kind: Kind) -> _Joint | None:
        target, strict, is_user = self.target, self.strict, kind in ("user", "summary")
        if last is None and not is_user and (strict or target.opens_with_user):
            return partial(self._bridge, "user", OPENING)
        if last == "answer" and not is_user and strict:
            return partial(self._bridge, "user", GO_ON)
        if last == "answer" and kind == "calls" and target.calls_follow_user:
            return self._gather_answers
        if last == "results" and is_user and strict:
            return partial(self._bridge, "assistant", NO_REPLY)
        if last == kind == "results" and target.groups_results:
            return self._absorb
        if is_user and (last == "summary" or (last == "user" and strict)):
            return self._absorb_if_possible
        return None

    def system(self, pieces: list[Piece]) -> list[Entry]:
        """The entries of a system prompt's pieces, ready to be shared."""
        renderer = Renderer(self.target)
        return self._shared(
            [entry for piece in pieces for entry in self._entries(renderer, [piece])]
        )

    def conversation(self, turns: list[list[Piece]]) -> list[Entry]:
        """The entries of some messages, joined to one another and ready to be shared."""
        renderer, sent = Renderer(self.target), list[Entry]()
        for pieces in turns:
            for entry in self._entries(renderer, pieces):
                if sent:
                    self.append(sent, entry)
                else:
                    sent.append(entry)
        return self._shared(sent)

    def append(self, sent: list[Entry], entry: Entry) -> None:
        """Put an entry behind the others, so that the speakers take turns."""
        if joint := self.joints[sent[-1].kind if sent else None].get(entry.kind):
            joint(sent, entry)
        else:
            sent.append(entry)

    def finish(self, system: list[Entry], sent: list[Entry]) -> None:
        """Give a whole prompt the one system message and the ending that strict templates want."""
        later, system[1:] = system[1:], []
        for entry in later:
            self._absorb(system, entry)
        if sent and sent[-1].kind == "answer":
            sent += self._said("user", GO_ON)

    def _entries(self, renderer: Renderer, pieces: list[Piece]) -> list[Entry]:
        target, message = self.target, pieces[0].message
        entries = renderer.render(pieces)
        for entry in entries:
            if entry.is_native:
                entry.items = [*map(target.clean, entry.items)]
            else:
                for item in entry.items:
                    target.finish_written(item, self.strict)
                    if entry.kind == "system" and message and message.is_note:
                        item["role"] = "developer"
            if message and message.is_summary and entry.kind == "user":
                entry.kind = "summary"
        return entries

    def _shared(self, entries: list[Entry]) -> list[Entry]:
        for entry in entries:
            entry.is_shared = True
            entry.has_markers = self.target.reaches_claude and has_markers(entry.items)
        return entries

    def _said(self, role: Role, text: str) -> list[Entry]:
        return self._entries(Renderer(self.target), [made_up(role, Text(text))])

    def _bridge(self, role: Role, text: str, sent: list[Entry], entry: Entry) -> None:
        sent += [*self._said(role, text), entry]

    def _absorb(self, sent: list[Entry], entry: Entry) -> None:
        joined = sent[-1] = _unshared(sent[-1])
        absorb(self.target, joined, _unshared(entry))
        joined.kind = entry.kind
        joined.has_markers |= entry.has_markers

    def _absorb_if_possible(self, sent: list[Entry], entry: Entry) -> None:
        if all(map(self.target.can_join, sent[-1].items + entry.items)):
            self._absorb(sent, entry)
        else:
            sent.append(entry)

    def _gather_answers(self, sent: list[Entry], calls: Entry) -> None:
        """Make the model's last messages one with its calls."""
        run = [calls]
        while len(sent) > 1 and sent[-2].kind == "answer":
            run.append(sent.pop())
        for entry in reversed(run):
            self._absorb(sent, entry)


def _unshared(entry: Entry) -> Entry:
    if not entry.is_shared:
        return entry
    return Entry(entry.kind, thaw(entry.items), has_markers=entry.has_markers)


@cache
def writer_for(dialect: str, strict: bool) -> Writer:
    """The one writer of a dialect, by which what it has written is recognised."""
    return Writer(dialect_named(dialect), strict)
