"""Embedding each evicted turn once, and bringing the nearest ones back into a prompt."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable
from typing import TypeVar

from chatkeep._concurrency.locks import KeyLocks
from chatkeep.errors import ConflictError
from chatkeep.memory.eviction.plan import system_parts
from chatkeep.memory.eviction.policies import VectorRecall
from chatkeep.memory.eviction.turns import is_pinned
from chatkeep.memory.recall.embedding import Embedding
from chatkeep.memory.recall.index import RecallIndex, Vector
from chatkeep.memory.summaries import log
from chatkeep.messages import STARTS_TURN, SYSTEM, Message
from chatkeep.pairing import pair_results, stands_alone
from chatkeep.store.access import MemoryAccess, NewVectors
from chatkeep.store.edits import View

T = TypeVar("T")

_TURNS_PER_CALL = 64
_TURNS_FOR_A_RESULT = 16  # how far past a recalled turn a late result is looked for
_LOCK_SECONDS = 600.0
_INDEX_LOCKS = KeyLocks()


class Recall:
    """`VectorRecall` at work on one memory."""

    def __init__(self, access: MemoryAccess, policy: VectorRecall) -> None:
        self._access = access
        self._policy = policy

    async def store_vectors(self, view: View) -> None:
        """Embed the turns that have left the window, and store their vectors."""

        async def embed(index: RecallIndex, latest: View) -> None:
            await self._embed_evicted(index, latest, _places_in(latest))
            if index.unsaved:
                await self._save(index)

        if view.archived:
            await self._with_index(view, embed)

    async def recalled(self, stored: View, sent: list[Message]) -> list[Message]:
        """The turns nearest to the newest question that a prompt lacks, whole and in order.

        Raises:
            ConflictError: Messages have been taken out since `stored` was read.
        """
        question = next((m for m in reversed(sent) if m._traits & STARTS_TURN), None)
        if question is None or not question.text.strip() or not stored.has_transcript:
            return []
        sent_ids, entries = {m.id for m in sent if not is_pinned(m)}, stored.entries()
        shown = {e.place for e in entries if e.message.id in sent_ids or is_pinned(e.message)}
        hidden = {entry.place for entry in entries} - shown
        if not (stored.archived or hidden):
            return []

        async def search(index: RecallIndex, latest: View) -> list[list[Message]]:
            in_window = _places_in(latest) - hidden
            await self._embed_evicted(index, latest, in_window)
            if (vector := await self._embed_question(question, index)) is None:
                return []
            unseen = index.stored.starts_after(stored)
            turns = index.nearest(vector, self._policy.k, shown.union(unseen))
            return [await self._read_whole(index, latest, in_window, turn) for turn in turns]

        found = await self._with_index(stored, search)
        # A message that lost its system parts is in the transcript and, in part, in the window.
        halves = sent_ids.difference(
            entry.message.id for entry in entries if not entry.derived and entry.place in shown
        )
        return [message for turn in found if turn and turn[0].id not in halves for message in turn]

    async def _read_whole(
        self, index: RecallIndex, view: View, in_window: set[int], turn: int
    ) -> list[Message]:
        """A turn's messages, with results that came in the few turns after it."""
        (messages,) = await _read_turns(index, view, in_window, [turn])
        if stands_alone(messages):
            return messages
        starts = index.stored.starts
        following = bisect_right(starts, turn)
        later = await _read_turns(
            index, view, in_window, starts[following : following + _TURNS_FOR_A_RESULT]
        )
        both = [*messages, *(message for each in later for message in each)]
        late = {
            result
            for (result, _), (call, _) in pair_results(both).items()
            if call < len(messages) <= result
        }
        return [*messages, *(both[at] for at in sorted(late))]

    def _with_index(
        self, view: View, work: Callable[[RecallIndex, View], Awaitable[T]]
    ) -> Awaitable[T]:
        """Give `work` the index, up to date and for it alone. Other reads and writes go on."""
        access = self._access

        async def locked() -> T:
            index: RecallIndex | None = access.cached()
            latest = view
            if index and index.stored.is_ahead_of(view):
                latest = await access.read()
                if index.stored.was_undone_between(view, latest):
                    raise ConflictError("messages were taken out while turns were being recalled")
            if index is None or not await index.catch_up(latest):
                index = RecallIndex(access.vectors())
                await index.catch_up(latest)
            try:
                await self._embedding(index).recognise()
                return await work(index, latest)
            finally:
                access.cache(index, index.weight)

        refusal = "another call is still embedding this memory's turns"
        return _INDEX_LOCKS.run(
            repr(access.identity), access.runtime, _LOCK_SECONDS, locked, refusal
        )

    def _embedding(self, index: RecallIndex) -> Embedding:
        return Embedding(self._policy.embedder, self._access.runtime, index)

    async def _embed_question(self, question: Message, index: RecallIndex) -> Vector | None:
        """The question's vector, made once however many steps its turn takes."""
        known = question.__dict__.get("_question_vector")
        if known is None or known[0] is not index.probe:
            known = index.probe, (await self._embedding(index).of_all([question.text]))[0]
            if known[1] is None:
                log.warning("the embedder refuses a question, so nothing is recalled for it")
                return None
            question.__dict__["_question_vector"] = known
        vector: Vector | None = known[1]
        return vector

    async def _embed_evicted(self, index: RecallIndex, view: View, in_window: set[int]) -> None:
        waiting = [turn for turn in index.unembedded if turn not in in_window]
        for at in range(0, len(waiting), _TURNS_PER_CALL):
            batch = waiting[at : at + _TURNS_PER_CALL]
            turns = await _read_turns(index, view, in_window, batch)
            # Hosted embedders refuse an empty text.
            texts = [
                "\n".join(filter(None, (m.text for m in turn))) or "(no text)" for turn in turns
            ]
            for turn, vector in zip(batch, await self._embedding(index).of_all(texts), strict=True):
                if vector is None:  # nothing is stored for it, so another process tries again
                    log.warning("the embedder refuses a turn, which so cannot be recalled")
                    del index.unembedded[turn]
                else:
                    index.add(turn, vector)
                    index.unsaved[turn] = vector

    async def _save(self, index: RecallIndex) -> None:
        saved: list[int] = []

        async def choose(view: View) -> NewVectors | None:
            if not await index.catch_up(view):  # this also drops what another writer has stored
                return None
            # A turn in the stored window may yet be replaced, and its vector would outlive it.
            saved[:] = sorted(index.unsaved.keys() - _places_in(view))
            if not saved or index.probe is None:
                return None
            vectors = {turn: index.unsaved[turn].tobytes() for turn in saved}
            return NewVectors(vectors, None if index.is_current else index.probe.tobytes())

        if await index.stored.save(choose):
            for turn in saved:
                del index.unsaved[turn]


def _places_in(view: View) -> set[int]:
    return {entry.place for entry in view.entries()}


async def _read_turns(
    index: RecallIndex, view: View, in_window: set[int], turns: list[int]
) -> list[list[Message]]:
    """The evicted messages of each turn, with no instructions among them."""
    return [
        [
            system_parts(message, False) if message._traits & SYSTEM else message
            for message in turn
            if not (is_pinned(message) or message.is_note)
        ]
        for turn in await index.stored.read(view, turns, in_window)
    ]
