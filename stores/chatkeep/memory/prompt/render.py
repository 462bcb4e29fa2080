"""Repaired messages as a dialect's items, in the order of roles that the provider demands."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import get_args

from chatkeep.dialects.base import NO_REPLY, Dialect
from chatkeep.dialects.call_ids import SHORT_ID, CallIds, short_id
from chatkeep.dialects.registry import dialect_named
from chatkeep.dialects.rendering import Entry, Kind, Piece, Renderer, absorb, parts_of
from chatkeep.memory.prompt.cache_markers import has_markers
from chatkeep.memory.prompt.repair import made_up
from chatkeep.messages import CALLS, FRAGMENT, RESPONSE, RESULTS, STARTS_TURN, Message, Role
from chatkeep.parts import Text
from chatkeep.values import thaw

OPENING = "(start of conversation)"
GO_ON = "(continue)"

_KINDS: tuple[Kind, ...] = get_args(Kind)
_KIND_BY_TRAITS: dict[int, Kind] = {
    STARTS_TURN: "user",
    RESULTS: "results",
    **dict.fromkeys((RESPONSE, RESPONSE | FRAGMENT), "answer"),
    **dict.fromkeys((RESPONSE | CALLS, RESPONSE | CALLS | FRAGMENT), "calls"),
}

#: Puts an entry behind those that are to be sent.
_Joint = Callable[[list[Entry], Entry], None]


class Writer:
    """Writes entries in one dialect, to be shared between prompts, and joins them. It has no state.

    Attributes:
        joints: By the kind of an entry, or None for the start, what cannot simply follow it.
    """

    def __init__(self, target: Dialect, strict: bool) -> None:
        self.target = target
        self.strict = strict
        self._call_id = SHORT_ID if strict else target.call_id
        self.joints: dict[Kind | None, dict[Kind, _Joint]] = {
            last: {kind: joint for kind in _KINDS if (joint := self._joint(last, kind))}
            for last in (None, *_KINDS)
        }

    def takes_ids(self, call_ids: list[str]) -> bool:
        """Whether the ids are there, differ, and have the form that the provider wants."""
        distinct = set(call_ids) - {""}
        return len(distinct) == len(call_ids) and all(map(self._call_id.fullmatch, call_ids))

    def call_ids(self, taken: set[str], attempts: dict[str, int]) -> CallIds:
        """A source of ids for a prompt's further calls."""
        invent = short_id if self.strict else self.target.invent_call_id
        return CallIds(self._call_id, invent, taken, attempts)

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
        """The entries of a system prompt's pieces."""
        return self._rendered([[piece] for piece in pieces])

    def entries(self, turns: list[list[Piece]]) -> list[Entry]:
        """The entries of a step that was repaired."""
        return self._grouped(self._rendered(turns))

    def as_they_are(self, step: Sequence[Message]) -> list[Entry]:
        """The entries of a step that needs no repair."""
        target, entries = self.target, []
        for message in step:
            if message.native is None or message.native.dialect != target.name:
                entries += self._rendered([[Piece(message.role, parts_of(message), message)]])
                continue
            items = [target.clean(thaw(message.native.body))]
            kind = _KIND_BY_TRAITS[message._traits]
            entries.append(
                Entry(kind, items, True, target.reaches_claude and has_markers(items), True)
            )
        return self._grouped(entries) if len(entries) > 2 else entries

    def _grouped(self, entries: list[Entry]) -> list[Entry]:
        """With a step's results in one message if need be, so that no prompt has to join them."""
        grouped: list[Entry] = []
        for entry in entries:
            if (
                grouped
                and grouped[-1].kind == entry.kind == "results"
                and self.target.groups_results
            ):
                self._absorb(grouped, entry)
            else:
                grouped.append(entry)
        for entry in grouped:
            entry.is_shared = True
        return grouped

    def finish(self, system: list[Entry], sent: list[Entry]) -> None:
        """Give a whole prompt the one system message and the ending that strict templates want."""
        later, system[1:] = system[1:], []
        for entry in later:
            self._absorb(system, entry)
        if sent and sent[-1].kind == "answer":
            sent += self._said("user", GO_ON)

    def _rendered(self, turns: list[list[Piece]]) -> list[Entry]:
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
        return self._rendered([[made_up(role, Text(text))]])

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
