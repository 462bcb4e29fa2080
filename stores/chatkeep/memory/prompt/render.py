"""Repaired messages as a dialect's items, in the order of roles that the provider demands."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise, product
from operator import attrgetter
from typing import get_args

from chatkeep.dialects.base import NO_REPLY, Dialect
from chatkeep.dialects.call_ids import SHORT_ID, CallIds, short_id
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
_KIND = attrgetter("kind")

#: Puts an entry behind those that are to be sent.
_Joint = Callable[[list[Entry], Entry], None]


class Writer:
    """Writes entries in one dialect, and joins them. It has no state."""

    def __init__(self, target: Dialect, strict: bool) -> None:
        self.target = target
        self.strict = strict
        self._call_id = SHORT_ID if strict else target.call_id
        # By the kinds of two entries that cannot simply follow each other. None is the start.
        self._joints = {
            (last, kind): joint
            for last, kind in product((None, *_KINDS), _KINDS)
            if (joint := self._joint(last, kind))
        }

    def takes_ids(self, call_ids: list[str]) -> bool:
        """Whether the ids have the form that the provider wants."""
        return all(map(self._call_id.fullmatch, call_ids))

    def call_ids(self) -> CallIds:
        """A source of ids for one prompt's calls."""
        return CallIds(self._call_id, short_id if self.strict else self.target.invent_call_id)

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
        """The entries of a system prompt's pieces, to be shared between prompts."""
        return self._entries([[piece] for piece in pieces])

    def conversation(self, turns: list[list[Piece]]) -> list[Entry]:
        """The entries of one step's messages, joined, to be shared between prompts."""
        entries = self._entries(turns)
        if len(entries) > 1:
            entries = self.joined(entries, opens=False)
            for entry in entries:
                entry.is_shared = True
        return entries

    def joined(self, entries: list[Entry], opens: bool = True) -> list[Entry]:
        """The entries, so that the speakers take turns. `opens` says that they begin a prompt."""
        kinds = [*map(_KIND, entries)]
        if self._joints.keys().isdisjoint(pairwise([None, *kinds] if opens else kinds)):
            return entries
        sent = [] if opens else entries[:1]
        for entry in entries[len(sent) :]:
            if joint := self._joints.get((sent[-1].kind if sent else None, entry.kind)):
                joint(sent, entry)
            else:
                sent.append(entry)
        return sent

    def finish(self, system: list[Entry], sent: list[Entry]) -> None:
        """Give a whole prompt the one system message and the ending that strict templates want."""
        later, system[1:] = system[1:], []
        for entry in later:
            self._absorb(system, entry)
        if sent and sent[-1].kind == "answer":
            sent += self._said("user", GO_ON)

    def _entries(self, turns: list[list[Piece]]) -> list[Entry]:
        target, renderer, entries = self.target, Renderer(self.target), []
        for pieces in turns:
            message = pieces[0].message
            for entry in renderer.render(pieces):
                if entry.is_native:
                    entry.items = [*map(target.clean, entry.items)]
                else:
                    self._finish_written(entry, is_note=bool(message and message.is_note))
                if message and message.is_summary and entry.kind == "user":
                    entry.kind = "summary"
                entry.is_shared = True
                entry.has_markers = target.reaches_claude and has_markers(entry.items)
                entries.append(entry)
        return entries

    def _finish_written(self, entry: Entry, is_note: bool) -> None:
        for item in entry.items:
            self.target.finish_written(item, self.strict)
            if is_note and entry.kind == "system":
                item["role"] = "developer"

    def _said(self, role: Role, text: str) -> list[Entry]:
        return self._entries([[made_up(role, Text(text))]])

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
