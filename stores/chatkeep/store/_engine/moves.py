"""Finding records that lie away from their place.

Frames never change, so an edited message is written at the end, and names the place that it takes.
A `Move` tells a reader of the transcript where to look. The head holds the newest few. The rest
lie in pages that double in size, so an edit sends little and a read fetches few.
"""

from bisect import bisect_right
from typing import Any

import msgspec

from chatkeep.errors import CorruptDataError
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import Engine
from chatkeep.store._engine.format import MOVES, Assembler, Move, Slot, merged
from chatkeep.store._engine.state import State
from chatkeep.store.driver import MAX_PAGE_FRAMES, Span

Record = tuple[Slot, bytes]

MOVES_IN_HEAD = 8
# Reading this many other frames costs less than one more round trip.
_WIDEST_GAP = 16


async def read_records(engine: Engine, key: str, state: State, span: Span) -> list[Record]:
    """The whole records that lie in a span of frames."""
    retrier, assembler, records = engine.retrier, Assembler(state.revision), list[Record]()
    for low in range(*span, MAX_PAGE_FRAMES):
        page = low, min(span[1], low + MAX_PAGE_FRAMES)
        frames = await retrier.call(retrier.deadline(), retrier.driver.frames, key, page)
        records += filter(None, [assembler.add(*frame) for frame in sorted(frames)])
    return records


def _moves_in(record: dict[str, Any]) -> list[Move]:
    return msgspec.convert(record["moves"], list[Move])


async def _read_page(engine: Engine, key: str, state: State, span: Span) -> tuple[Slot, list[Move]]:
    for slot, data in await read_records(engine, key, state, span):
        return slot, engine.codec.decode(slot.serializer, data, _moves_in)
    raise CorruptDataError(f"frame {span[0]} is missing")


async def page_out_moves(engine: Engine, key: str, draft: Draft, everything: bool = False) -> None:
    """Take the moves out of the draft's head, into a page with all pages that are no larger."""
    meta = draft.meta
    moves, pages = list(meta.moves), list(meta.move_pages)
    while pages and (everything or pages[-1][2] <= len(moves)):
        slot, older = await _read_page(engine, key, draft.base, pages.pop()[:2])
        draft.dropped.append(slot)
        moves[:0] = older
    newest = {(move.low, move.high): list(move) for move in moves}
    slot = draft.write(MOVES, {"moves": list(newest.values())})
    meta.moves, meta.move_pages = (), (*pages, (slot.first, slot.end, len(newest)))


class MovedRecords:
    """The moved records of one scan, each fetched as the scan comes to its place."""

    def __init__(self, engine: Engine, key: str, state: State, span: Span, backwards: bool) -> None:
        self._engine, self._key, self._state = engine, key, state
        self._span, self._backwards = span, backwards
        self._waiting: list[Move] = []  # the next that the scan will reach is last
        self._frames: list[Span] = []
        self._fetched: dict[int, Record] = {}
        self._unread_pages = list(state.meta.move_pages)  # oldest first
        slots = (slot for slot in state.slots if slot.place != slot.first)
        self._learn(
            [*state.meta.moves, *(Move(s.place, s.place + 1, s.first, s.end) for s in slots)]
        )

    async def reach(self, place: int) -> None:
        """Learn of all moves from this place on. A page tells only of places before its own.

        So a read of the newest messages costs the same however many older ones were edited.
        """
        moves: list[Move] = []
        while self._unread_pages and self._unread_pages[-1][0] > place:
            frames = self._unread_pages.pop()[:2]
            moves += (await _read_page(self._engine, self._key, self._state, frames))[1]
        self._learn(moves)

    def _learn(self, moves: list[Move]) -> None:
        if not moves:
            return
        low, high = self._span
        self._frames = merged([*self._frames, *(move[2:] for move in moves)])
        self._waiting += [move for move in moves if move.low < high and move.high > low]
        self._waiting.sort(key=lambda move: move.high if self._backwards else -move.low)

    def fill(self, frames: Span) -> bool:
        """Whether these frames hold nothing but moved records."""
        at = bisect_right(self._frames, frames[0], key=lambda span: span[0])
        return at > 0 and self._frames[at - 1][1] >= frames[1]

    async def at(self, places: Span) -> list[Record]:
        """The moved records that belong at these places, which follow those last asked for."""
        low, high = places
        due = []
        while self._waiting and self._waiting[-1].low < high and self._waiting[-1].high > low:
            due.append(self._waiting.pop()[2:])
        for span in merged(due, _WIDEST_GAP):
            for record in await read_records(self._engine, self._key, self._state, span):
                slot = record[0]
                if slot.place != slot.first:
                    self._fetched[slot.place] = record
        return [self._fetched.pop(at) for at in list(self._fetched) if low <= at < high]
