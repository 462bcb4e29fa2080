"""The turn beside the peers: one at a time, with a cold cache, and from many tasks."""

import asyncio
import contextlib
import gc
import statistics
from collections import defaultdict
from itertools import islice
from time import perf_counter

from benchmarks.contenders.bare import Bare
from benchmarks.contenders.ours import Chatkeep, ChatkeepAsync, Stale, Unseen
from benchmarks.contenders.peers import ASYNC_PEERS, PEERS
from benchmarks.setting import Record
from chatkeep_conformance.compare.timing import Timing
from chatkeep_conformance.compare.workload import invented_turns

# Conversations are replaced after this many timed turns, so that they stay near the stated length.
_TURNS = 3


def turn(setting):
    """One turn from 200 earlier messages and from 20, beside the peers and the bare client."""
    for backend in setting.backends:
        kinds = [Chatkeep, *PEERS[backend], Bare]
        yield from _contest(setting, backend, kinds, _one_at_a_time, "turn", (200, 20))


def cold(setting):
    """One turn from 200 earlier messages, when another process served the last."""
    for backend in setting.backends:
        kinds = [Stale, Unseen, *PEERS[backend]]
        yield from _contest(setting, backend, kinds, _one_at_a_time, "cold", (200,))


def tasks(setting):
    """asyncio, from 200 earlier messages, with one task and with many."""
    for backend in setting.backends:
        kinds = [ChatkeepAsync, *ASYNC_PEERS[backend]]
        yield from _contest(setting, backend, kinds, _in_tasks, "asyncio", (1, setting.sizes.tasks))


def _contest(setting, backend, kinds, measure, section, cases):
    async def run(place):
        records = []
        async with contextlib.AsyncExitStack() as stack:
            contenders = [await stack.enter_async_context(kind(place)) for kind in kinds]
            # Otherwise each full collection walks all the frameworks, at some contender's cost.
            gc.collect()
            gc.freeze()
            for case in cases:
                label, times, rates = await measure(contenders, case, setting.sizes)
                for each in contenders:
                    rate = statistics.median(rates[each]) if rates else None
                    timing = Timing.of(times[each])
                    records.append(
                        Record(section, backend, label, each.name, timing, each.kind, rate)
                    )
        return records

    with setting.place(backend) as place:
        return asyncio.run(run(place))


async def _one_at_a_time(contenders, earlier, sizes):
    times = defaultdict(list)
    turns = invented_turns()
    for round_ in range(sizes.rounds):
        chats = {
            each: [await each.begin(earlier) for _ in range(sizes.conversations)]
            for each in contenders
        }
        for lap in range(_TURNS):
            batch = list(islice(turns, sizes.conversations))
            for each in _rotated(contenders, round_ * _TURNS + lap):
                await _timed(each, zip(chats[each], batch, strict=True), times[each])
    return f"from {earlier}", times, None


async def _in_tasks(contenders, count, sizes):
    times, rates = defaultdict(list), defaultdict(list)
    conversations = max(count, sizes.conversations)
    chats = {each: [await each.begin(200) for _ in range(conversations)] for each in contenders}
    turns = invented_turns()
    for lap in range(sizes.rounds + 1):
        batch = list(islice(turns, conversations))
        for each in _rotated(contenders, lap):
            work, taken = list(zip(chats[each], batch, strict=True)), []
            started = perf_counter()
            await asyncio.gather(*(_timed(each, work[n::count], taken) for n in range(count)))
            if lap:  # the first fills the pools
                rates[each].append(conversations / (perf_counter() - started))
                times[each] += taken
    return f"{count} task{'s' * (count > 1)}", times, rates


async def _timed(contender, work, times):
    for chat, turn in work:
        started = perf_counter()
        await contender.turn(chat, turn)
        times.append(perf_counter() - started)


def _rotated(contenders, places):
    """Nobody always goes first, or always follows the same rival."""
    ordered = contenders[::-1] if places // len(contenders) % 2 else contenders
    places %= len(contenders)
    return ordered[places:] + ordered[:places]
