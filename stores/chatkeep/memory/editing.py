"""Finding, replacing, removing and annotating one message by its id."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace as with_fields

from chatkeep.errors import InvalidInputError
from chatkeep.memory.eviction.rules import Rules
from chatkeep.memory.eviction.turns import is_pinned, split_steps
from chatkeep.memory.prompt.selection import check_sendable
from chatkeep.memory.refilling import settle
from chatkeep.messages import CALLS, RESULTS, STARTS_TURN, SYSTEM, Message
from chatkeep.store.edits import Entry
from chatkeep.store.revision import Revision

# How far from a call in the transcript a late result is looked for.
_TURNS_FOR_A_RESULT = 16


async def find(revision: Revision, message_id: str) -> Entry | None:
    """The newest message with this id, in the window or else in the transcript."""
    return (await _find_all(revision, [message_id])).get(message_id)


async def _find_all(revision: Revision, message_ids: Sequence[str]) -> dict[str, Entry]:
    """Messages by id, with one pass over the transcript for all that the window lacks."""
    for message_id in message_ids:
        if not isinstance(message_id, str):
            raise InvalidInputError(f"a message's id is text, not {type(message_id).__name__}")
    found = {entry.message.id: entry for entry in revision.window}
    missing = [each for each in message_ids if each not in found and each.isprintable()]
    return found | await revision.find_archived(missing)


async def locate(revision: Revision, message_id: str) -> Entry:
    """The message with an id that must be there."""
    return (await _locate_all(revision, [message_id]))[0]


async def _locate_all(revision: Revision, message_ids: Sequence[str]) -> list[Entry]:
    found = await _find_all(revision, message_ids)
    for each in message_ids:
        if each not in found:
            raise InvalidInputError(f"the conversation has no message with the id {each[:80]!r}")
    return [found[each] for each in message_ids]


async def _with_original(revision: Revision, entry: Entry) -> list[Entry]:
    """The entry and, if it is what chatkeep left of a message, that message in the transcript."""
    is_half = entry.derived and not is_pinned(entry.message)
    originals = await revision.find_archived([entry.message.id]) if is_half else {}
    return [entry, *originals.values()]


async def take_out(revision: Revision, entry: Entry) -> None:
    """Remove one message wherever it is kept."""
    for each in await _with_original(revision, entry):
        revision.remove(each)


async def remove(revision: Revision, rules: Rules, message_ids: Sequence[str]) -> bool:
    """Remove messages. One that calls tools or holds results takes its whole step along."""
    in_window = {entry.place for entry in revision.window}
    touches_archive = False
    for target in await _locate_all(revision, message_ids):
        has_tools = target.message._traits & (CALLS | RESULTS)
        for entry in await _step_of(revision, target, in_window) if has_tools else [target]:
            await take_out(revision, entry)
            touches_archive |= entry.place not in in_window and not is_pinned(entry.message)
    _cut_if_changed(revision, revision.removed)
    await settle(revision, rules, touches_archive=touches_archive)
    return True


async def _step_of(revision: Revision, target: Entry, in_window: set[int]) -> list[Entry]:
    around = revision.window
    if target.place not in in_window:
        earlier = await _some_turns(revision.transcript(0, target.place, backwards=True))
        around = earlier[::-1] + await _some_turns(revision.transcript(target.place))
    position = [entry.place for entry in around].index(target.place)
    steps = (step for _, steps in split_steps([e.message for e in around]) for step in steps)
    return [around[at] for at in next(s for s in steps if position in s.positions).positions]


async def _some_turns(entries: AsyncIterator[Entry]) -> list[Entry]:
    found, turns = [], 0
    async for entry in entries:
        found.append(entry)
        turns += bool(entry.message._traits & STARTS_TURN)
        if turns > _TURNS_FOR_A_RESULT:
            break
    return found


async def replace(revision: Revision, rules: Rules, message_id: str, new: Message | str) -> Message:
    """Put a message, or text, in another's place."""
    target = await locate(revision, message_id)
    old = target.message
    message = old.replace(text=new) if isinstance(new, str) else _in_place_of(old, new)
    in_window = any(entry.place == target.place for entry in revision.window)
    if in_window:
        others = [entry.message for entry in revision.window if entry.place != target.place]
        check_sendable(others, [message], rules)
    for entry in await _with_original(revision, target):
        revision.replace(entry, message)
    _cut_if_changed(revision, revision.reworded)
    touches_archive = not in_window and not is_pinned(old) and bool(revision.reworded)
    await settle(revision, rules, touches_archive=touches_archive)
    return message


def _in_place_of(old: Message, new: Message) -> Message:
    message = with_fields(
        new,
        id=old.id,
        created_at=old.created_at,
        is_summary=old.is_summary,
        is_note=old.is_note,
        request_id=old.request_id,
    )
    shape = STARTS_TURN | CALLS | RESULTS | SYSTEM
    if (message._traits ^ old._traits) & shape or (
        message.role != old.role and not old.tool_results
    ):
        raise InvalidInputError(
            "a replacement must have the same role, and tool calls or results only if the old "
            "message has; otherwise remove that message, or rewind before it"
        )
    if _call_ids(message) != _call_ids(old):
        raise InvalidInputError("a replacement must keep the ids of its tool calls or results")
    return message


def _call_ids(message: Message) -> list[str]:
    return sorted([*(c.id for c in message.tool_calls), *(r.call_id for r in message.tool_results)])


def _cut_if_changed(revision: Revision, changed: set[int]) -> None:
    """Note a cut if any message that stays follows one that has changed."""
    places = [entry.place for entry in revision.window]
    first = next((at for at, place in enumerate(places) if place in changed), len(places))
    if not revision.removed.issuperset(places[first:]):
        revision.cut = len(places)


async def annotate(revision: Revision, message_id: str, metadata: Mapping[str, Any]) -> Message:
    """Merge metadata into a message's. A value of None removes its key."""
    annotated = []
    for entry in await _with_original(revision, await locate(revision, message_id)):
        kept = {k: v for k, v in entry.message.metadata.items() if k not in metadata}
        given = {key: value for key, value in metadata.items() if value is not None}
        annotated.append(entry.message.replace(metadata=kept | given))
        revision.replace(entry, annotated[-1])
    return annotated[0]


async def remove_earlier_copies(message_ids: Sequence[str], revision: Revision) -> bool:
    """Of evicted messages that have been added again, keep only the newer copies."""
    waiting, seen = set(message_ids), set[str]()
    async for entry in revision.transcript(backwards=True):
        if (message_id := entry.message.id) in waiting and message_id in seen:
            revision.remove(entry)
            waiting.remove(message_id)
            if not waiting:
                break
        elif message_id in waiting:
            seen.add(message_id)
    return bool(revision.removed)
