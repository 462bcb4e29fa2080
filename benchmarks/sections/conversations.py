"""Owners, pages, edits and search, each in something large against something small."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import count
from time import perf_counter

from benchmarks.filling import Watched, crowd, driver_of, filled, give_conversations
from benchmarks.sections.growth import pair
from benchmarks.setting import Record
from chatkeep import ChatMemory, aio, open_store
from chatkeep_conformance.compare.timing import Timing
from chatkeep_conformance.compare.workload import WINDOW, take_turn

_SECTION = "conversations"
_FEW, _SOME, _PAGE = 100, 1000, 50
_SHORT = 200
_CHATS = ("short", "long")  # each is its own owner's only one
_VERSIONS = count(10**6)
# What "costs the same" allows for noise.
_SAME = 1.1


def conversations(setting):
    """Namespaces share their tables, so the crowd has a server of its own."""
    sizes = _within_crowd(setting.sizes)
    for backend in setting.backends:
        with (
            setting.place(backend) as quiet_place,
            setting.place(backend) as crowded_place,
            open_store(quiet_place.url) as quiet,
            open_store(crowded_place.url) as crowded,
        ):
            timed = partial(_alternating, backend, sizes)
            yield from _owned_turn(backend, quiet, sizes)
            yield from _among_others(timed, quiet, crowded, sizes)
            _fill(quiet, sizes)
            for way in (_warm, _cold, _under_asyncio):
                yield from way(timed, quiet_place.url, sizes)


def _within_crowd(sizes):
    """A smaller crowd makes the other large cases smaller too."""
    return replace(
        sizes,
        owned=min(sizes.owned, max(sizes.crowd // 10, 2 * _FEW)),
        transcript=min(sizes.transcript, max(sizes.crowd, 2 * _SHORT)),
    )


def _owned_turn(backend, store, sizes):
    sides = []
    for chat, owner in (("unowned", None), ("owned", "ada")):
        filled(store, chat, WINDOW, _SHORT, owner)
        sides.append(partial(take_turn, store, chat, owner=owner))
    small, large = pair(_SECTION, backend, "turn, owned against not", *sides, sizes.pairs)
    return small, replace(large, at_most=1.1)


def _among_others(timed, quiet, crowded, sizes):
    for store, others in ((quiet, _FEW), (crowded, sizes.crowd)):
        crowd(store, others, owned=True)
        give_conversations(store, "few", _FEW)
    case = f"page of {_PAGE}, among {sizes.crowd:,} of other owners against {_FEW}"
    return timed(case, partial(_page, quiet, "few"), partial(_page, crowded, "few"), at_most=_SAME)


def _fill(store, sizes):
    give_conversations(store, "some", min(sizes.owned, _SOME))
    give_conversations(store, "many", sizes.owned)
    for chat, size in zip(_CHATS, (_SHORT, sizes.transcript), strict=True):
        filled(store, chat, WINDOW, size, owner=chat)


def _large_owner(timed, store, sizes, way=""):
    against = f"an owner with {sizes.owned:,} against {_FEW}{way}"
    pages = (partial(_page, store, owner) for owner in ("few", "many"))
    yield from timed(f"page of {_PAGE}, {against}", *pages, at_most=2)
    searches = (partial(_search, store, owner, "café", 20) for owner in ("few", "many"))
    yield from timed(f"search with 20 hits, {against}", *searches)
    scans = (partial(_search, store, owner, "zebra", 0) for owner in ("few", "some"))
    against = f"an owner with {min(sizes.owned, _SOME):,} against {_FEW}{way}"
    yield from timed(f"search with no hit, {against}", *scans)


def _whole_transcript(timed, store, memories, sizes):
    against = f"transcript of {sizes.transcript:,} against {_SHORT}"
    scans = (partial(_search, store, owner, "zebra", 0) for owner in _CHATS)
    yield from timed(f"search with no hit, {against}", *scans)
    edits = [partial(_edit, memory, next(iter(memory.history())).id) for memory in memories]
    yield from timed(f"replace the oldest message, {against}", *edits, watched=driver_of(store))


def _recent_edit(timed, memories, sizes, way="", watched=None):
    edits = [
        partial(_edit, memory, memory.history_page(50, newest_first=True).messages[-1].id)
        for memory in memories
    ]
    case = f"replace a message 50 back, transcript of {sizes.transcript:,} against {_SHORT}{way}"
    return timed(case, *edits, watched=watched)


def _warm(timed, url, sizes):
    with open_store(url, driver=Watched) as store:
        memories = [ChatMemory(store, chat, WINDOW, history=True) for chat in _CHATS]
        yield from _large_owner(timed, store, sizes)
        yield from _recent_edit(timed, memories, sizes, watched=driver_of(store))
        yield from _whole_transcript(timed, store, memories, sizes)


def _cold(timed, url, sizes):
    with open_store(url, cache_bytes=0) as store:
        memories = [ChatMemory(store, chat, WINDOW, history=True) for chat in _CHATS]
        yield from _large_owner(timed, store, sizes, ", no cache")
        yield from _recent_edit(timed, memories, sizes, ", no cache")


def _under_asyncio(timed, url, sizes):
    with asyncio.Runner() as runner:
        awaited, store = partial(_Awaited, runner.get_loop()), aio.open_store(url)
        try:
            memories = [aio.ChatMemory(store, chat, WINDOW, history=True) for chat in _CHATS]
            yield from _large_owner(timed, awaited(store), sizes, ", asyncio")
            yield from _recent_edit(timed, map(awaited, memories), sizes, ", asyncio")
        finally:
            runner.run(store.close())


class _Awaited:
    """An asyncio store or memory, each of whose calls is run to its end."""

    def __init__(self, loop, target):
        self._run, self._target = loop.run_until_complete, target

    def __getattr__(self, name):
        return lambda *args, **options: self._run(getattr(self._target, name)(*args, **options))


def _edit(memory, message_id):
    memory.replace(message_id, f"Version {next(_VERSIONS)} of the question")


def _page(store, owner):
    if len(store.conversations(owner, _PAGE).conversations) != _PAGE:
        raise RuntimeError("a page was not full")


def _search(store, owner, text, expected):
    if len(store.search(owner, text)) != expected:
        raise RuntimeError(f"a search did not have {expected} hits")


def _alternating(backend, sizes, case, small, large, at_most=None, watched=None):
    """Call the sides in turn, three times at least, and then until time or the count runs out."""
    sides = [("small", small), ("large", large)]
    times, sent = {"small": [], "large": []}, {"small": [], "large": []}
    deadline = perf_counter() + 5 * sizes.seconds_per_case
    for done in range(sizes.pairs):
        if done >= 3 and perf_counter() > deadline:
            break
        for side, call in sides:
            before, started = watched and watched.bytes_sent, perf_counter()
            call()
            times[side].append(perf_counter() - started)
            if watched:
                sent[side].append(watched.bytes_sent - before)
        sides.reverse()
    for side, taken in times.items():
        most = max(sent[side], default=None)
        target = at_most if side == "large" else None
        yield Record(
            _SECTION, backend, case, side, Timing.of(taken), bytes_sent=most, at_most=target
        )
