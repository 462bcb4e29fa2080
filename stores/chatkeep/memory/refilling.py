"""Bringing a window back in order after messages have been taken out of a conversation."""

from math import inf

from chatkeep.memory.eviction.plan import Arrangement, system_parts
from chatkeep.memory.eviction.policies import MessageWindow
from chatkeep.memory.eviction.rules import Rules
from chatkeep.memory.eviction.turns import is_pinned
from chatkeep.memory.summaries import is_summarized, new_summary
from chatkeep.messages import STARTS_TURN, SYSTEM, Message
from chatkeep.pairing import pair_results
from chatkeep.store.edits import Entry, View
from chatkeep.store.revision import Revision

_FEWEST_READ = 8
# How many messages back the call of a late result is looked for.
_FARTHEST_CALL = 512


async def settle(revision: Revision, rules: Rules, *, touches_archive: bool) -> None:
    """Take what was changed out of the summary; or, with none, refill the window."""
    view = revision.view
    kept = revision.revised(revision.window)
    summaries = [entry for entry in kept if entry.message.is_summary]
    if summaries and touches_archive:
        for summary in summaries:
            revision.remove(summary)
        await _go_back_to_earlier_summary(revision)
    elif summaries or rules.summarizing or is_summarized(view):
        return  # only the write that stores a summary may change what one covers
    elif view.has_transcript and revision.removed:
        await _refill(revision, rules)
    elif revision.reworded:
        _set_window(revision, _admitted(revision, kept, rules))


async def _go_back_to_earlier_summary(revision: Revision) -> None:
    """Use the newest summary that is still true, with the messages that it does not cover."""
    earlier = await revision.summary_before()
    start = earlier.uncovered_from if earlier else 0
    uncovered = [
        entry
        async for entry in revision.transcript(start, skip=_not_archived(revision))
        if not (earlier and earlier.covers(entry.place))
    ]
    if earlier:
        revision.window.append(revision.derive(new_summary(earlier.text)))
    revision.window = _merged(revision, uncovered)
    revision.cut = len(revision.window)


async def _refill(revision: Revision, rules: Rules) -> None:
    """Read back, twice as far each time, until reading further admits nothing more."""
    size = len(revision.view.messages)
    if not rules.members:  # no policy would admit the whole transcript
        rules = rules.under(MessageWindow(max(size, 1)))
    archived: list[Entry] = []
    wanted = max(size, _FEWEST_READ)
    previous: list[str] | None = None
    async for entry in revision.transcript(backwards=True, skip=_not_archived(revision)):
        archived.append(entry)
        if len(archived) >= wanted and entry.message._traits & STARTS_TURN:
            read = _merged(revision, archived)
            admitted = _admitted(revision, read, rules)
            ids = [each.message.id for each in admitted]
            if ids == previous and _is_enough([each.message for each in read], len(ids), rules):
                break
            previous, wanted = ids, 2 * len(archived)
    else:
        admitted = _admitted(revision, _merged(revision, archived), rules)
    _set_window(revision, admitted)


def _is_enough(read: list[Message], admitted: int, rules: Rules) -> bool:
    """Whether a policy has turned some of these away, and each result's turn is known."""
    oversized = {at for unit in rules.oversized(read) for at in unit.positions}
    if admitted + len(oversized) >= len(read):
        return False
    results = sum(len(message.tool_results) for message in read)
    return len(read) > _FARTHEST_CALL or len(pair_results(read)) == results


def _not_archived(revision: Revision) -> set[int]:
    """The places of the messages that are in the window, or have been removed."""
    return {entry.place for entry in revision.window} | revision.removed


def _merged(revision: Revision, archived: list[Entry]) -> list[Entry]:
    """The window with archived messages back in their places. Old system prompts stay out."""
    window = revision.revised(revision.window)
    pinned = [entry for entry in window if is_pinned(entry.message)]
    order: dict[Entry, float] = {}
    following = inf
    for entry in reversed(window):
        if not is_pinned(entry.message):  # what chatkeep derived has no place of its own
            following = order[entry] = following - 0.001 if entry.derived else entry.place
    derived = {entry.message.id: entry for entry in order if entry.derived}
    for entry in revision.revised(archived):
        message = entry.message
        if message.id in derived:
            order[derived[message.id]] = entry.place
        elif not message._traits & SYSTEM and not is_pinned(message):
            order[entry] = entry.place
        elif not is_pinned(message):
            order[revision.derive(system_parts(message, False))] = entry.place
    return pinned + sorted(order, key=order.__getitem__)


def _admitted(revision: Revision, entries: list[Entry], rules: Rules) -> list[Entry]:
    arrangement = Arrangement(View([entry.message for entry in entries], 0))
    arrangement.evict(rules, fills=True)
    return [
        entries[index] if index < len(entries) else revision.derive(message)
        for index, message in zip(arrangement.indexes(), arrangement.messages, strict=True)
    ]


def _set_window(revision: Revision, entries: list[Entry]) -> None:
    before = revision.revised(revision.window)
    if [entry.place for entry in entries] != [entry.place for entry in before]:
        revision.cut = len(entries)
    revision.window = entries
