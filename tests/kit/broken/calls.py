"""Stores that get a get, an update or a delete wrong."""

import asyncio
import threading
from contextlib import suppress
from fnmatch import fnmatchcase

from chatkeep import CorruptDataError
from chatkeep.serializers import dumps, loads
from tests.kit.broken.registry import breaks
from tests.kit.correct_stores import Awaited, Blobs, Lists


@breaks("ids.types")
class KeysByType(Blobs):
    def key(self, memory_id):
        return memory_id


@breaks("ids.distinct")
class DeletesByPrefix(Blobs):
    def delete_messages(self, memory_id):
        super().delete_messages(memory_id)
        for key in [key for key in self.data if key.startswith(f"{memory_id}:")]:
            del self.data[key]


@breaks("ids.distinct")
class DeletesByPattern(Blobs):
    def delete_messages(self, memory_id):
        for key in [key for key in self.data if key == memory_id or fnmatchcase(key, memory_id)]:
            del self.data[key]


@breaks("ids.distinct")
class DraftsUnderASuffix(Blobs):
    def update_messages(self, memory_id, messages):
        self.data[f"{memory_id}.tmp"] = dumps(messages)
        self.data[str(memory_id)] = self.data.pop(f"{memory_id}.tmp")


@breaks("contract.unknown_id")
class GivesNoneForUnknownIds(Blobs):
    def get_messages(self, memory_id):
        return super().get_messages(memory_id) or None


@breaks("contract.replace")
class AppendsInsteadOfReplacing(Blobs):
    def update_messages(self, memory_id, messages):
        super().update_messages(memory_id, self.get_messages(memory_id) + messages)


@breaks("contract.replace")
class LeavesTheOldTail(Blobs):
    def update_messages(self, memory_id, messages):
        super().update_messages(memory_id, messages + self.get_messages(memory_id)[len(messages) :])


@breaks("contract.replace")
class SkipsEqualUpdates(Blobs):
    def update_messages(self, memory_id, messages):
        if messages != self.get_messages(memory_id):
            super().update_messages(memory_id, messages)


@breaks("contract.replace")
class NeverRewritesAKnownMessage(Blobs):
    def update_messages(self, memory_id, messages):
        known = {message.id: message for message in self.get_messages(memory_id)}
        super().update_messages(memory_id, [known.get(m.id, m) for m in messages])


@breaks("contract.replace")
class KeepsAnEqualPrefix(Blobs):
    def update_messages(self, memory_id, messages):
        old = self.get_messages(memory_id)
        grows = len(messages) > len(old) and messages[: len(old)] == old
        super().update_messages(memory_id, old + messages[len(old) :] if grows else messages)


@breaks("contract.delete")
class DeletesInATask(Awaited):
    async def delete_messages(self, memory_id):
        asyncio.get_running_loop().call_soon(self.inner.delete_messages, memory_id)

    async def get_messages(self, memory_id):
        return self.inner.get_messages(memory_id)


@breaks("contract.empty_update")
class IgnoresEmptyUpdates(Blobs):
    def update_messages(self, memory_id, messages):
        if messages:
            super().update_messages(memory_id, messages)


@breaks("contract.delete")
class RefusesToDeleteUnknownIds(Blobs):
    def delete_messages(self, memory_id):
        del self.data[str(memory_id)]


@breaks("contract.delete")
class DeletesOnePage(Blobs):
    def delete_messages(self, memory_id):
        self.update_messages(memory_id, self.get_messages(memory_id)[1000:])


@breaks("contract.own_lists")
class KeepsTheCallersList(Lists):
    def update_messages(self, memory_id, messages):
        self.data[str(memory_id)] = messages


@breaks("contract.own_lists")
class ReturnsItsOwnList(Lists):
    def get_messages(self, memory_id):
        return self.data.get(str(memory_id), [])


@breaks("contract.own_lists")
class SharesOneEmptyList(Lists):
    def get_messages(self, memory_id):
        return super().get_messages(memory_id) or self.data.setdefault(None, [])


@breaks("contract.second_handle")
class CachesInEachHandle(Blobs):
    def __init__(self, place):
        super().__init__(place)
        self.cache = {}

    def get_messages(self, memory_id):
        if not self.cache.get(memory_id):
            self.cache[memory_id] = super().get_messages(memory_id)
        return list(self.cache[memory_id])

    def update_messages(self, memory_id, messages):
        self.cache.pop(memory_id, None)
        super().update_messages(memory_id, messages)

    def delete_messages(self, memory_id):
        self.cache.pop(memory_id, None)
        super().delete_messages(memory_id)


@breaks("contract.second_handle")
class SkipsWhatItLastWrote(Blobs):
    last = None

    def update_messages(self, memory_id, messages):
        if self.last != (written := (memory_id, dumps(messages))):
            super().update_messages(memory_id, messages)
        self.last = written


@breaks("contract.second_handle")
class WritesBehind(Blobs):
    def update_messages(self, memory_id, messages):
        threading.Timer(0.5, super().update_messages, (memory_id, messages)).start()


@breaks("contract.second_handle")
class WritesInATask(Awaited):
    async def update_messages(self, memory_id, messages):
        asyncio.get_running_loop().call_soon(self.inner.update_messages, memory_id, messages)

    async def get_messages(self, memory_id):
        return self.inner.get_messages(memory_id)


@breaks("contract.reopen")
class StartsAfreshWhenOpened(Blobs):
    def __init__(self, place):
        super().__init__(place)
        self.data.clear()


@breaks("contract.lasting")
class DeletesTwice(Blobs):
    def delete_messages(self, memory_id):
        super().delete_messages(memory_id)
        threading.Timer(0.3, super().delete_messages, [memory_id]).start()


@breaks("contract.refused_write")
class DeletesBeforeEncoding(Blobs):
    def update_messages(self, memory_id, messages):
        self.delete_messages(memory_id)
        super().update_messages(memory_id, messages)


@breaks("contract.refused_write")
class SwallowsErrors(Blobs):
    def update_messages(self, memory_id, messages):
        with suppress(Exception):
            super().update_messages(memory_id, messages)


@breaks("contract.many_writes")
class LosesEveryHundredthWrite(Blobs):
    writes = 0

    def update_messages(self, memory_id, messages):
        self.writes += 1
        if self.writes % 100:
            super().update_messages(memory_id, messages)


@breaks("contract.many_memories")
class HoldsAThousandMemories(Blobs):
    def update_messages(self, memory_id, messages):
        super().update_messages(memory_id, messages)
        if len(self.data) > 1000:
            del self.data[next(iter(self.data))]


@breaks("eviction.oldest_turns")
class NeverForgetsTheFirstMessage(Blobs):
    def update_messages(self, memory_id, messages):
        first = self.get_messages(memory_id)[:1]
        super().update_messages(memory_id, [m for m in first if m not in messages] + messages)


@breaks("history.rewind")
class NeverShrinks(Blobs):
    def update_messages(self, memory_id, messages):
        if messages != self.get_messages(memory_id)[: len(messages)]:
            super().update_messages(memory_id, messages)


@breaks("content.large")
class RepeatsAFullLastChunk(Blobs):
    def encode(self, messages):
        blob = dumps(messages)
        whole, rest = divmod(len(blob), 8192)
        return blob[: whole * 8192] + blob[-rest:]


@breaks("damage.never_empty")
class TakesDamageForEmpty(Blobs):
    def get_messages(self, memory_id):
        try:
            return loads(self.data[self.key(memory_id)])
        except (KeyError, CorruptDataError):
            return []
