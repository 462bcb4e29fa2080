"""Splitting a window into the units that may be evicted without parting a call from its result."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from chatkeep.messages import (
    FRAGMENT,
    NOTE,
    RESPONSE,
    RESULTS,
    STARTS_TURN,
    SUMMARY,
    SYSTEM,
    Message,
)
from chatkeep.pairing import pair_results


class Unit(msgspec.Struct, eq=False):
    """Messages that stay or leave together: an earlier turn, or a step of the newest one."""

    messages: list[Message]
    positions: list[int]  # in the window

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unit) and self.positions[:1] == other.positions[:1]

    def __hash__(self) -> int:
        return self.positions[0] if self.positions else -1


class Layout(msgspec.Struct):
    """A window, divided. Units are oldest first."""

    turns: list[Unit]  # all but the newest
    steps: list[Unit]  # of the newest turn, all but the newest
    floor: Unit  # the newest user message, with its notes and later ones, and the newest step

    def without(self, gone: Collection[Unit]) -> "Layout":
        """The layout less some units. Steps cannot outlast the floor."""
        turns = [unit for unit in self.turns if unit not in gone]
        if self.floor in gone:
            return Layout(turns, [], Unit([], []))
        return Layout(turns, [unit for unit in self.steps if unit not in gone], self.floor)


def is_pinned(message: Message) -> bool:
    """Whether the message is a system prompt or a summary, which belong to no turn."""
    return message._traits in (SYSTEM, SUMMARY)


def split_turns(messages: Sequence[Message], newest: bool = True) -> Iterator[tuple[Unit, int]]:
    """Each turn by position alone, with its messages' traits. `newest` includes the last.

    A note belongs to the turn that follows it, and to the newest until one does.
    """
    unit, seen = None, 0
    notes: list[int] = []
    for position, message in enumerate(messages):
        traits = message._traits
        if traits in (SYSTEM, SUMMARY):
            continue
        if traits == NOTE:
            notes.append(position)
        elif unit is None or traits & STARTS_TURN:
            if unit:
                yield unit, seen
            unit, seen = Unit([message], [position]), traits
            if notes and traits & STARTS_TURN:
                unit, notes = unit_at(messages, [*notes, position]), []
        else:
            unit.messages.append(message)
            unit.positions.append(position)
            seen |= traits
    if notes:
        unit, seen = unit_at(messages, [*notes, *(unit.positions if unit else ())]), seen | NOTE
    if unit and newest:
        yield unit, seen


def unit_at(messages: Sequence[Message], positions: Iterable[int]) -> Unit:
    """The unit of the messages at these positions."""
    ordered = sorted(positions)
    return Unit([messages[position] for position in ordered], ordered)


def lay_out(messages: Sequence[Message]) -> Layout:
    """Divide a window into earlier turns, the newest turn's earlier steps, and the floor."""
    split = list(split_turns(messages))
    if not split:
        return Layout([], [], Unit([], []))
    turns = [turn for turn, _ in split]
    newest, traits = split[-1]
    one_step = len(newest.messages) <= (2 if traits & STARTS_TURN else 1)
    if one_step and not any(traits & (RESULTS | NOTE) for _, traits in split):
        return Layout(turns[:-1], [], newest)
    return _with_steps(messages, [turn.positions for turn in turns])


def _with_steps(messages: Sequence[Message], turns: list[list[int]]) -> Layout:
    groups = _Groups(messages)
    for turn in turns[:-1]:
        group = groups.new()
        for position in turn:
            groups.place(position, group)
    first_step = groups.count
    floor = groups.tie([group for group in groups.place_steps(turns[-1]) if group is not None])
    units = groups.units()
    return Layout(
        [unit for group, unit in units.items() if group < first_step and group != floor],
        [unit for group, unit in units.items() if group >= first_step and group != floor],
        units.get(floor) or Unit([], []),
    )


def split_steps(messages: Sequence[Message]) -> list[tuple[Unit, list[Unit]]]:
    """Each turn's question, with its notes, and its steps. Tied steps count as the newest."""
    groups = _Groups(messages)
    turns = []
    for turn, _ in split_turns(messages):
        first = groups.count
        question, _ = groups.place_steps(turn.positions)
        turns.append((question, range(first, groups.count)))
    units = groups.units()
    return [
        (
            Unit([], []) if question is None else units[question],
            [units[group] for group in own if group != question and group in units],
        )
        for question, own in turns
    ]


class _Groups:
    """Union-find over turns and steps. A message with results for several of them ties them."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._parents: list[int] = []
        self._group_at: dict[int, int] = {}
        self._callers: dict[int, list[int]] = {}
        for (result, _), (call, _) in pair_results(messages).items():
            if call != result:
                self._callers.setdefault(result, []).append(call)

    @property
    def count(self) -> int:
        return len(self._parents)

    def new(self) -> int:
        self._parents.append(self.count)
        return self.count - 1

    def place(self, position: int, group: int | None) -> None:
        """Put a message with the calls that it answers, or else in `group`."""
        tied = [self._group_at[call] for call in self._callers.get(position, ())]
        if group is not None and (not tied or self._messages[position]._traits & RESPONSE):
            tied.append(group)
        self._group_at[position] = self.tie(tied)

    def place_steps(self, turn: list[int]) -> tuple[int | None, int | None]:
        """Give a turn's question and each step a group, and return the first and the last."""
        step = question = None
        previous = 0
        for position in turn:
            traits = self._messages[position]._traits
            if traits & (STARTS_TURN | NOTE):
                question = self.new() if question is None else question
                self.place(position, question)
                continue
            starts_response = traits & RESPONSE and not traits & previous & FRAGMENT
            previous = traits
            if starts_response or (step is None and position not in self._callers):
                step = self.new()
            self.place(position, step)
        return question, step

    def tie(self, groups: list[int]) -> int:
        """Merge groups under the newest of them."""
        roots = [self._root(group) for group in groups]
        newest = max(roots, default=-1)
        for root in roots:
            self._parents[root] = newest
        return newest

    def units(self) -> dict[int, Unit]:
        """The unit of each group that is left, oldest first."""
        positions: dict[int, list[int]] = {}
        for position, group in self._group_at.items():
            positions.setdefault(self._root(group), []).append(position)
        return {group: unit_at(self._messages, positions[group]) for group in sorted(positions)}

    def _root(self, group: int) -> int:
        while self._parents[group] != group:
            self._parents[group] = self._parents[self._parents[group]]
            group = self._parents[group]
        return group
