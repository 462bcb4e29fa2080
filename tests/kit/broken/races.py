"""Stores that break under races or crashes, or do not do what they declare."""

import logging
import os
import time

from chatkeep import Capability
from chatkeep.serializers import dumps, loads
from tests.kit.broken.registry import breaks
from tests.kit.correct_stores import Awaited, Blobs, Files, Lists, Locked, Rows, Wrapper


@breaks("concurrency.whole_replace")
class ClearsThenFills(Lists):
    def update_messages(self, memory_id, messages):
        stored = self.data[str(memory_id)] = []
        stored += messages


@breaks("concurrency.whole_replace")
class ReadsLengthThenRows(Lists):
    def get_messages(self, memory_id):
        length = len(self.data.get(str(memory_id), ()))
        return super().get_messages(memory_id)[:length]


@breaks("concurrency.whole_replace")
class AwaitsBetweenDeleteAndWrite(Awaited):
    async def update_messages(self, memory_id, messages):
        await self.delete_messages(memory_id)
        await super().update_messages(memory_id, messages)


@breaks("concurrency.whole_replace")
class CommitsEachStatement(Rows):
    def __init__(self, place):
        super().__init__(place)
        self.db.isolation_level = None


@breaks("concurrency.many_ids")
class KeepsTheKeyOnTheHandle(Blobs):
    def update_messages(self, memory_id, messages):
        self.current = str(memory_id)
        blob = dumps(messages)
        self.data[self.current] = blob


@breaks("concurrency.many_ids")
class RewritesOneDocument(Lists):
    def get_messages(self, memory_id):
        return list(self.data.get("all", {}).get(str(memory_id), ()))

    def update_messages(self, memory_id, messages):
        document = dict(self.data.get("all", {}))
        document[str(memory_id)] = list(messages)
        self.data["all"] = document

    def delete_messages(self, memory_id):
        self.update_messages(memory_id, [])


@breaks("concurrency.one_id")
class FillsASharedCacheLate(Blobs):
    def get_messages(self, memory_id):
        blob = self.data.get(("cache", memory_id))
        if blob is None:
            blob = self.data.get(str(memory_id), dumps([]))
            time.sleep(0.001)
            self.data["cache", memory_id] = blob
        return loads(blob)

    def update_messages(self, memory_id, messages):
        super().update_messages(memory_id, messages)
        self.data.pop(("cache", memory_id), None)

    def delete_messages(self, memory_id):
        self.update_messages(memory_id, [])


@breaks("concurrency.appends")
class AppendsByRewriting(Blobs):
    capabilities = frozenset({Capability.ATOMIC_APPEND})

    def append_messages(self, memory_id, messages):
        self.update_messages(memory_id, [*self.get_messages(memory_id), *messages])


@breaks("concurrency.appends")
class SplitsBatches(Locked):
    def append_messages(self, memory_id, messages):
        for message in messages:
            super().append_messages(memory_id, [message])


@breaks("concurrency.processes")
class LocksWithinOneProcess(Files):
    def lock(self):
        return Locked.lock


@breaks("crashes.every_line")
class OverwritesInPlace(Files):
    def write(self, memory_id, messages):
        with self.path(memory_id).open("wb") as file:
            file.write(dumps(messages, "msgpack"))


@breaks("crashes.killed_writer")
class ClaimsDurabilityInMemory(Blobs):
    capabilities = frozenset({Capability.DURABILITY})


@breaks("listing.lifetime")
class ListsEmptiedIds(Locked):
    def update_messages(self, memory_id, messages):
        self.data[str(memory_id)] = list(messages)


@breaks("listing.complete")
class ListsOnePage(Locked):
    def memory_ids(self):
        return list(self.data)[:1000]


@breaks("expiry.expires")
class IgnoresTheTtl(Wrapper):
    def __init__(self, place, ttl=None):
        super().__init__(place)


@breaks("namespaces.apart")
class JoinsNamespaceAndId(Blobs):
    def __init__(self, place, namespace=""):
        super().__init__(place)
        self.key = lambda memory_id: f"{namespace}:{memory_id}"


@breaks("hygiene.secrets_kept")
class ShowsItsPassword(Blobs):
    def __repr__(self):
        return "Store('postgresql://app:hunter2@db/chat')"


@breaks("hygiene.secrets_kept")
class LogsMessages(Blobs):
    def encode(self, messages):
        logging.getLogger(__name__).debug("saving %s", messages)
        return dumps(messages)


@breaks("hygiene.descriptors")
class LeavesAFileOpen(Blobs):
    def __init__(self, place):
        super().__init__(place)
        self.descriptor = os.open(place, os.O_RDONLY)

    def close(self):
        self.descriptor = None
