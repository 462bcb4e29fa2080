"""Finding the questions and steps that are too large for a token budget by themselves.

One is *oversized* if the floor that it makes is over the limit. It pushes nothing out of the store
while it is in the floor, and is the first to go afterwards.
"""

from collections.abc import Sequence
from itertools import compress, takewhile
from typing import Any, NamedTuple

from chatkeep.memory.eviction.policies import TokenWindow
from chatkeep.memory.eviction.turns import Unit, is_pinned, lay_out, split_steps
from chatkeep.messages import RESPONSE, RESULTS, STARTS_TURN, SYSTEM, TRAITS, Message
from chatkeep.pairing import pair_results


class Oversized(NamedTuple):
    """What is oversized in a window."""

    due: list[Unit]  # no longer in the floor
    held: set[int]  # the positions of what must stay for now, and that no policy may count


def find_oversized(
    messages: Sequence[Message], budget: TokenWindow, memory_id: Any
) -> Oversized | None:
    """What is oversized under one budget, or None if nothing is."""
    limit, horizon = budget.limit_for(memory_id), budget.horizon(messages, memory_id)
    sizes = [budget.size([message]) if is_pinned(message) else 0 for message in messages[:horizon]]
    sizes += budget.sizes(messages[horizon:])
    excess = sum(sizes) - limit
    if excess <= 0 or (_others_outweigh(excess, messages, sizes) and not _may_tie_turns(messages)):
        return None

    def size(unit: Unit) -> int:
        return sum(sizes[at] for at in unit.positions)

    due: list[Unit] = []
    held = {at for at, message in enumerate(messages) if message._traits == SYSTEM}
    room = limit - sum(sizes[at] for at in held)
    if room > 0:
        held.clear()
    else:  # the system prompt is the one at fault, and the turns are judged without it
        room = limit
    layout, turns = lay_out(messages), split_steps(messages)
    floor = set(layout.floor.positions)
    turn_at = {at: turn for turn in layout.turns for at in turn.positions}
    for question, steps in turns:
        left = room - size(question)
        if left < 0 and question.positions[0] in turn_at:
            due.append(turn_at[question.positions[0]])
        else:
            due += [s for s in steps if size(s) > left and floor.isdisjoint(s.positions)]
    if size(layout.floor) > room:
        question = turns[-1][0]
        held |= floor if size(question) > room else floor.difference(question.positions)
    return Oversized(due, held) if due or held else None


def _others_outweigh(excess: int, messages: Sequence[Message], sizes: list[int]) -> bool:
    """A quick proof that nothing is oversized, which holds for nearly every window.

    A floor has one question, and at most one plain answer. If the other questions and answers make
    up the excess, the floor fits.
    """
    traits = list(map(TRAITS, messages))
    others = 0
    for kind in (STARTS_TURN, RESPONSE):
        of_kind = list(compress(sizes, map(kind.__eq__, traits)))
        others += sum(of_kind) - max(of_kind, default=0)
    return others >= excess


def _may_tie_turns(messages: Sequence[Message]) -> bool:
    """Whether late results may have drawn an older turn, and so its question, into the floor."""
    newest = list(takewhile(lambda message: not message._traits & STARTS_TURN, reversed(messages)))
    results = [len(message.tool_results) for message in newest if message._traits & RESULTS]
    return max(results, default=0) > 1 and len(pair_results(newest[::-1])) < sum(results)
