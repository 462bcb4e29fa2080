"""The rules of eviction, written for clarity alone. Nothing here looks inside a message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, eq=False)
class Entry:
    """A message, and what its maker knows of it. `calls` and `results` are call ids."""

    kind: Literal["system", "user", "response", "results", "summary"]
    label: str
    message: Any = None
    calls: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    #: Whether it joins the neighbours that are fragments too, to make one response.
    fragment: bool = False
    tokens: int = 1
    hours_old: int = 0


@dataclass(frozen=True)
class Limit:
    """At most `size` of `unit`; once over it, evict down to `keep`."""

    unit: Literal["messages", "tokens", "turns", "hours"]
    size: int
    keep: int | None = None


# A turn's number, and a step's number within it. Step 0 is the turn's user message.
Place = tuple[int, int]


@dataclass
class Outline:
    """The turns and steps of a window."""

    #: Where each message belongs. One with results for several steps has several places.
    places: dict[Entry, list[Place]] = field(default_factory=dict)
    #: The call, as a message and a position in it, that each result answers.
    answers: dict[tuple[Entry, int], tuple[Entry, int]] = field(default_factory=dict)
    newest: Place = (0, 0)

    def turns(self, entries: Sequence[Entry]) -> set[int]:
        """The turns that these messages belong to."""
        return {turn for entry in entries for turn, _ in self.places.get(entry, ())}


def outline(window: Sequence[Entry]) -> Outline:
    """Find each message's turn and step, and each result's call."""
    found = Outline()
    waiting: list[tuple[Place, Entry, int]] = []
    turn = step = 0
    previous = None
    for entry in window:
        if entry.kind in ("system", "summary"):
            continue
        places = []
        if entry.kind == "user":
            turn, step = turn + 1, 0
        elif entry.kind == "response":
            if not (entry.fragment and previous and previous.fragment):
                step += 1
            waiting += [((turn, step), entry, at) for at in range(len(entry.calls))]
        for at, call_id in enumerate(entry.results):
            if call := _nearest(waiting, call_id):
                waiting.remove(call)
                found.answers[entry, at] = call[1:]
                places.append(call[0])
        if not places and entry.kind == "results":
            step = max(step, 1)
        found.places[entry] = places or [(turn, step)]
        previous = entry
    found.newest = turn, step
    return found


def _nearest(
    waiting: list[tuple[Place, Entry, int]], call_id: str
) -> tuple[Place, Entry, int] | None:
    """The first matching call of the latest response that has one."""
    for wanted in (call_id, ""):
        matches = [call for call in waiting if not call_id or call[1].calls[call[2]] == wanted]
        if matches:
            return next(call for call in matches if call[0] == matches[-1][0])
    return None


def merged(window: Sequence[Entry], added: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """The window with `added` in it and one system prompt first; and what was not ignored."""
    system = [entry for entry in window if entry.kind == "system"]
    body = [entry for entry in window if entry.kind != "system"]
    accepted: list[Entry] = []
    run: list[Entry] = []
    for entry in (*added, None):
        if entry and entry.kind == "system":
            run.append(entry)
            continue
        if run and [e.message for e in run] != [e.message for e in system]:
            system = run
            accepted += run
        run = []
        if entry:
            body.append(entry)
            accepted.append(entry)
    return system + body, accepted


def evicted_to(window: Sequence[Entry], limits: Sequence[Limit]) -> list[Entry]:
    """What is left of the window under all the limits."""
    kept = list(window)
    for limit in limits:
        kept = _without_old(kept, limit.size) if limit.unit == "hours" else _within(kept, limit)
    return kept


def _within(window: list[Entry], limit: Limit) -> list[Entry]:
    shape = outline(window)
    newest_turn, newest_step = shape.newest

    def size(entries: list[Entry]) -> int:
        if limit.unit == "turns":
            return len(shape.turns(entries))
        return sum(entry.tokens for entry in entries) if limit.unit == "tokens" else len(entries)

    def unit_of(place: Place) -> Place:
        return place if place[0] == newest_turn else (place[0], 0)

    if size(window) <= limit.size:
        return window
    target = limit.size if limit.keep is None else limit.keep
    older_turns = [(turn, 0) for turn in range(newest_turn)]
    older_steps = [(newest_turn, step) for step in range(1, newest_step)]
    floor = {(newest_turn, 0), shape.newest}
    for units in (older_turns, [] if limit.unit == "turns" else older_steps):
        for unit in units:
            leaving = _tied(shape, {unit}, unit_of)
            # Units that are tied leave when the newest of them is due.
            if size(window) > target and unit == max(leaving) and not leaving & floor:
                window = _without(window, shape, leaving, unit_of)
        if size(window) <= limit.size:
            break
    return window


def _without_old(window: list[Entry], hours: int) -> list[Entry]:
    shape = outline(window)
    fresh = {(turn, 0) for turn in shape.turns([e for e in window if e.hours_old <= hours])}
    stale = {(turn, 0) for turn in shape.turns(window)} - _tied(shape, fresh, _turn_of)
    return _without(window, shape, stale, _turn_of)


def undone(entries: Sequence[Entry], turns: int) -> list[Entry]:
    """What was said since the `turns`th newest user message, that message included."""
    starts = [at for at, entry in enumerate(entries) if entry.kind == "user"]
    return list(entries[starts[-turns] :] if turns <= len(starts) else entries)


def _turn_of(place: Place) -> Place:
    return place[0], 0


def _tied(shape: Outline, units: set[Place], unit_of: Callable[[Place], Place]) -> set[Place]:
    """The units, and all that share a message with them, directly or not."""
    while True:
        spans = [set(map(unit_of, places)) for places in shape.places.values()]
        wider = units.union(*(span for span in spans if span & units))
        if wider == units:
            return units
        units = wider


def _without(
    window: list[Entry], shape: Outline, units: set[Place], unit_of: Callable[[Place], Place]
) -> list[Entry]:
    return [e for e in window if not units.intersection(map(unit_of, shape.places.get(e, ())))]
