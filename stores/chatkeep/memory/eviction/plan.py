"""From a stored window and new messages to the next window. Pure: no I/O and no state."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from chatkeep import dialects
from chatkeep.memory.eviction.instructions import Instructions
from chatkeep.memory.eviction.rules import Rules
from chatkeep.memory.eviction.turns import Unit, is_pinned
from chatkeep.messages import RESPONSE, RESULTS, SUMMARY, SYSTEM, Message, traits_of
from chatkeep.parts import Text, ToolCall, ToolResult
from chatkeep.store.edits import Edit, View, cut_after

# For `bytes.translate`: 1 for the traits of a message that holds a system prompt or a summary.
_MARKED = bytes(traits & (SYSTEM | SUMMARY) > 0 for traits in range(256))


def system_parts(message: Message, wanted: bool) -> Message:
    """Of a message that mixes system and user parts, just the system ones or just the others."""
    parts = [p for p in message.parts if (isinstance(p, Text) and p.system) == wanted]
    return dialects.with_parts(message, parts)


def _differ(earlier: list[Message], window: list[Message]) -> bool:
    """Whether `window` does more than add to `earlier`."""
    return cut_after(View(earlier, 0), window) > 0


class Arrangement:
    """A window being worked out, as indexes into the stored, added and derived messages."""

    _order: list[int] | None = None  # while it is the pool's own, less the gap
    _gap = range(0)
    _ignored: frozenset[int] = frozenset()
    _is_cut = False
    # If all that was settled is that some added messages are repeats, `added` is left without them.
    _given: Sequence[Message] = ()
    _repeated: Collection[int] = ()

    def __init__(self, view: View, added: Sequence[Message] = ()) -> None:
        self._view = view
        self.added = added
        self.messages = self._pool = [*view.messages, *added]
        self._marks = marks = (view.traits() + traits_of(added)).translate(_MARKED)
        last = marks.rfind(1)
        if last > 0 or (last == 0 and not is_pinned(self._pool[0])):
            self._settle_pinned([at for at in range(last + 1) if marks[at]])

    def _reorder(self, order: list[int]) -> None:
        pool = self._pool
        self._order = order
        self.messages = [pool[index] for index in order]

    def _derive(self, message: Message) -> int:
        self._pool.append(message)
        return len(self._pool) - 1

    def _settle_pinned(self, marked: list[int]) -> None:
        """Leave one system prompt, and put it first, followed by any summary."""
        pool, stored = self._pool, len(self._view.messages)
        if [pool[index]._traits for index in marked] == [SYSTEM, SUMMARY] and marked[1] == 1:
            return
        instructions = Instructions(pool, marked, stored)
        if self._only_repeats(instructions, marked):
            self._given = self.added
            self._repeated = {index - stored for index in instructions.repeated}
            self.added = [m for at, m in enumerate(self.added) if at not in self._repeated]
            pool[stored:] = self.added
            self._marks = self._marks[:stored] + bytes(len(self.added))
            return
        self._ignored = frozenset(instructions.repeated)
        for index in instructions.notes:
            if index >= stored:
                pool[index] = replace(pool[index], is_note=True)
        self.added = pool[stored:]
        prompt = instructions.prompt
        order = [index for index in prompt if is_pinned(pool[index])]
        order += [index for index in marked if pool[index].is_summary]
        for index, message in enumerate(pool.copy()):
            if index < stored and index in instructions.notes:
                order.append(self._derive(replace(message, is_note=True)))
            elif message._traits & SYSTEM and index not in prompt and not is_pinned(message):
                order.append(self._derive(system_parts(message, False)))
            elif not is_pinned(message):
                order.append(index)
        if order != list(range(len(pool))):
            self._reorder(order)
            self._is_cut = self._changes_the_past()

    def _only_repeats(self, instructions: Instructions, marked: list[int]) -> bool:
        """Whether the prompt that stands first was only added again, as many apps do each turn."""
        standing = list(range(len(instructions.prompt)))
        return (
            instructions.prompt == standing
            and marked == standing + sorted(instructions.repeated)
            and len(standing) <= len(self._view.messages) <= min(instructions.repeated, default=-1)
            and all(is_pinned(self._pool[index]) for index in marked)
        )

    def _changes_the_past(self) -> bool:
        """Whether any response now follows something other than what its model was sent."""
        stored = len(self._view.messages)
        count = stored + len(self.added)
        given = [self._pool[at] for at in range(count) if at not in self._ignored]
        if _differ(given[:stored], self.messages):
            return True
        has_response = any(message._traits & RESPONSE for message in self.added)
        return has_response and _differ(given, self.messages)

    def evict(self, rules: Rules, fills: bool = False) -> None:
        """Apply the rules until they ask for no more."""
        while len(self.messages) > rules.surely_fit:
            units, is_all = rules.due(self.messages, fills)
            if not units or (not self.remove(units) and is_all):
                return

    def remove(self, units: list[Unit], summary: Message | None = None) -> bool:
        """Remove units of the window, and say whether system parts were left behind.

        A `summary` takes the place of any earlier one.
        """
        positions: set[int] = set()
        for unit in units:
            positions.update(unit.positions)
        self._is_cut = True
        messages = self.messages
        if messages is self._pool and positions and not summary:
            start, stop = min(positions), max(positions) + 1
            if stop - start == len(positions) and 1 not in self._marks[start:stop]:
                self._gap = range(start, stop)
                self.messages = messages[:start] + messages[stop:]
                return False
        mixed = [messages[at] for at in positions if messages[at]._traits & SYSTEM]
        kept = [index for at, index in enumerate(self.indexes()) if at not in positions]
        if mixed or summary:
            pool = self._pool
            system = [index for index in kept if pool[index]._traits == SYSTEM]
            system += [self._derive(system_parts(message, True)) for message in mixed]
            summaries = (
                [self._derive(summary)] if summary else [i for i in kept if pool[i].is_summary]
            )
            kept = [*system, *summaries, *(index for index in kept if not is_pinned(pool[index]))]
        self._reorder(kept)
        return bool(mixed)

    @property
    def cut(self) -> int:
        """How many of the window's messages predate its last cut."""
        if self._is_cut:
            return len(self.messages)
        for message in self.added:
            if message._traits & RESULTS:
                return len(self.messages) if self._has_late_result() else self._view.cut
        return self._view.cut

    def _has_late_result(self) -> bool:
        """Whether an added result answers a call that earlier prompts showed as interrupted."""
        added = [part for message in self.added for _, part in message._derived.links]
        waiting = {part.call_id for part in added if isinstance(part, ToolResult)}
        waiting -= {part.id for part in added if isinstance(part, ToolCall)}
        responded = False
        for message in reversed(self._view.messages) if waiting else ():
            if message._traits & RESPONSE:
                responded = True
                waiting.difference_update([call.id for call in message.tool_calls])
            elif responded:
                break
        return bool(waiting)

    def left_out(self) -> set[int]:
        """The indexes of the stored messages that the window does not have."""
        return set(range(len(self._view.messages))).difference(self.indexes())

    def indexes(self) -> list[int]:
        """The window, as indexes into the stored, added and derived messages."""
        if self._order is not None:
            return self._order
        return [index for index in range(len(self._pool)) if index not in self._gap]

    def as_stored(self) -> list[Message]:
        """The added messages. For a system prompt that was only repeated, the one that stands."""
        if not (self._ignored or self._repeated):
            return list(self.added)
        repeated = self._repeated or {index - len(self._view.messages) for index in self._ignored}
        standing = [message for message in self.messages if message._traits == SYSTEM]
        return [
            next((each for each in standing if each == message), message)
            if at in repeated
            else message
            for at, message in enumerate(self._given or self.added)
        ]

    def edit(self, history: bool, summarized: bool | None = None) -> Edit:
        """The edit that stores the window."""
        derived = self._pool[len(self._view.messages) + len(self.added) :]
        return Edit(
            self.added,
            self._order,
            self.cut,
            derived,
            self._ignored,
            history,
            self._gap,
            summarized,
        )
