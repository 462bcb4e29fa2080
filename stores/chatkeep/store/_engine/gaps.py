"""Keeping a head short while system prompts come and go between a window's messages."""

from collections.abc import Mapping, Sequence

from chatkeep.messages import SYSTEM, Message, traits_of
from chatkeep.store._engine.format import Slot, spans_of
from chatkeep.store.driver import Span


def across_prompts(
    messages: Sequence[Message], slots: Sequence[Slot], gaps: Mapping[int, int]
) -> tuple[list[Span], dict[int, int]]:
    """A window's spans, joined across `gaps`; and those of the gaps that are now within them.

    A gap is where a system prompt was written, from its first frame to its end. Without this, a
    prompt that changes with each turn would add a span with each, and every write sends them all.
    """
    traits = traits_of(messages)
    said = traits.lstrip(bytes([SYSTEM]))
    if SYSTEM in said:  # a reader could not tell it from one that was replaced
        return spans_of(slots), {}
    prompt_length = len(traits) - len(said)
    joined: list[Span] = []
    crossed: dict[int, int] = {}
    for low, high in spans_of(slots[prompt_length:]):
        reached, passed = joined[-1][1] if joined else high, {}
        while reached < low and reached in gaps:
            passed[reached] = gaps[reached]
            reached = gaps[reached]
        if reached == low:
            joined[-1] = joined[-1][0], high
            crossed |= passed
        else:
            joined.append((low, high))
    return [*spans_of(slots[:prompt_length]), *joined], crossed
