"""A conversation as a policy sees it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from chatkeep.memory.eviction.turns import (
    Layout,
    Unit,
    is_pinned,
    lay_out,
    split_turns,
)
from chatkeep.messages import CALLS, Message
from chatkeep.pairing import stands_alone


class Window:
    """What a policy is shown: a conversation, divided into the units that it may evict."""

    __slots__ = ("_layout", "clock_skew", "fills", "memory_id", "messages")

    def __init__(
        self,
        memory_id: Any,
        messages: Sequence[Message],
        layout: Layout | None = None,
        clock_skew: timedelta = timedelta(),
        fills: bool = False,
    ) -> None:
        #: The id as it was given to `ChatMemory`.
        self.memory_id = memory_id
        #: Everything in the window, the system message and any summary included.
        self.messages = messages
        #: How far the backend's clock is ahead of this host's, if a `TimeWindow` has asked.
        self.clock_skew = clock_skew
        #: Whether as much as fits is wanted, and so not only what `keep=` would leave.
        self.fills = fills
        self._layout = layout

    @property
    def layout(self) -> Layout:
        """The units. Worked out only when asked for, since most calls evict nothing."""
        if self._layout is None:
            self._layout = lay_out(self.messages)
        return self._layout

    @property
    def turns(self) -> list[Unit]:
        """Every turn but the newest, oldest first."""
        return self.layout.turns

    def oldest_turns(self) -> Iterator[Unit]:
        """`turns`, each worked out only when it is asked for: most writes evict just one."""
        given = 0
        if self._layout is None:
            for turn, traits in split_turns(self.messages, newest=False):
                if traits & CALLS and not stands_alone(turn.messages):
                    break
                yield turn
                given += 1
            else:
                return
        yield from self.layout.turns[given:]

    @property
    def steps(self) -> list[Unit]:
        """The newest turn's steps, oldest first, but for the newest."""
        return self.layout.steps

    @property
    def floor(self) -> Unit:
        """The newest user message and the newest step."""
        return self.layout.floor

    def without(self, gone: set[Unit]) -> "Window":
        """This window, less some of its units."""
        layout = self.layout.without(gone)
        units = (*layout.turns, *layout.steps, layout.floor)
        kept = {
            at: m for unit in units for at, m in zip(unit.positions, unit.messages, strict=False)
        }
        messages = [*filter(is_pinned, self.messages), *(kept[at] for at in sorted(kept))]
        return Window(self.memory_id, messages, layout, self.clock_skew, self.fills)
