"""Putting a window together from what is known of it, a snapshot, and frames fetched apart."""

from collections.abc import Mapping

from chatkeep.errors import CorruptDataError
from chatkeep.messages import SYSTEM, Message
from chatkeep.serializers.codec import Codec
from chatkeep.serializers.records import from_record
from chatkeep.store._engine.format import Assembler, Slot
from chatkeep.store._engine.retrying import Retrier
from chatkeep.store._engine.state import State
from chatkeep.store.driver import MAX_PAGE_FRAMES, Snapshot, Span


class WindowReader:
    """Reads one head's spans, in order.

    With `has_gaps`, they pass over frames that are gone, and over system prompts that follow other
    messages.
    """

    def __init__(
        self,
        retrier: Retrier,
        codec: Codec,
        key: str,
        deadline: float,
        snapshot: Snapshot,
        has_gaps: bool,
    ) -> None:
        self.messages: list[Message] = []
        self.slots: list[Slot] = []
        self.gaps: dict[int, int] = {}
        self._retrier, self._codec, self._key, self._deadline = retrier, codec, key, deadline
        self._has_gaps = has_gaps
        self._frames = dict(snapshot.frames)
        # The numbers that have been asked for: those of the snapshot, and of the last page.
        end = snapshot.head.end
        self._asked_from, self._page = min(self._frames, default=end) if has_gaps else end, range(0)
        self._assembler = Assembler(snapshot.head.revision)
        self._decoded: dict[int, tuple[Slot, Message]] = {}
        self._known_gaps: Mapping[int, int] = {}

    @property
    def is_cut_short(self) -> bool:
        """Whether some pieces of a message have not come."""
        return bool(self._assembler.unfinished)

    def go_on_from(self, known: State, window: list[Span], fills: bool) -> list[Span]:
        """Take what an earlier state has, less its outlines if `fills`. Give the spans to read."""
        old, self._known_gaps = known.meta.window, known.gaps
        last = len(old) - 1
        if old and not fills and len(window) > last and window[:last] == old[:last]:
            low, high = window[last]
            if low == old[last][0] and high >= old[last][1]:  # the window only adds to the old one
                self.messages, self.slots = known.messages.copy(), known.slots.copy()
                self.gaps.update(known.gaps)
                return [(old[last][1], high), *window[last + 1 :]]
        self._decoded = {
            pair[0].first: pair
            for pair in zip(known.slots, known.messages, strict=True)
            if not fills or isinstance(pair[1], Message)
        }
        return window

    async def read(self, span: Span) -> None:
        """Add the messages of the next span."""
        number, high = span
        messages, decoded, frames = self.messages, self._decoded, self._frames
        while number < high:
            may_be_gap = self._has_gaps and bool(messages) and messages[-1]._traits != SYSTEM
            if number in decoded:
                slot, message = decoded[number]
            elif may_be_gap and number in self._known_gaps:
                number = self._pass_over(number, self._known_gaps[number])
                continue
            elif number not in frames:
                if number < self._asked_from and number not in self._page:
                    await self._fetch(number, high)
                elif may_be_gap:
                    number = self._pass_over(number, number + 1)
                else:
                    raise CorruptDataError(f"frame {number} is missing")
                continue
            elif record := self._assembler.add(number, frames.pop(number)):
                slot, data = record
                message = self._codec.decode(slot.serializer, data, from_record)
            else:
                number += 1
                continue
            if may_be_gap and message._traits == SYSTEM:
                self._pass_over(slot.first, slot.end)
            else:
                self.slots.append(slot)
                messages.append(message)
                if message._traits == SYSTEM:  # a later span may pass over it
                    decoded[slot.first] = slot, message
            number = slot.end

    def _pass_over(self, first: int, end: int) -> int:
        self.gaps[first] = end
        return end

    async def _fetch(self, number: int, high: int) -> None:
        wanted = range(number, min(high, number + MAX_PAGE_FRAMES))
        page = number, next(filter(self._decoded.__contains__, wanted), wanted.stop)
        retrier, self._page = self._retrier, range(*page)
        self._frames.update(
            await retrier.call(self._deadline, retrier.driver.frames, self._key, page)
        )
