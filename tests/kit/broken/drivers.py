"""Drivers that are each wrong in one realistic way, by the clause that must catch it."""

import hashlib
import time
from functools import partial

from msgspec.structs import replace

from chatkeep import open_store
from chatkeep.drivers.memory import MemoryDriver
from chatkeep.store.driver import UNCHANGED, Snapshot
from tests.kit.broken.registry import BROKEN


def on_driver(driver, place, namespace=None, ttl=None):
    name = hashlib.sha256(place.encode()).hexdigest()
    return open_store(f"memory://{name}", driver=driver, namespace=namespace, ttl=ttl, timeout=5)


def breaks(clause):
    def register(driver):
        BROKEN[driver.__name__] = clause, partial(on_driver, driver)
        return driver

    return register


@breaks("contract.second_handle")
class TrustsAnyKnownRevision(MemoryDriver):
    async def load(self, key, known, since):
        return UNCHANGED if known else await super().load(key, known, since)


@breaks("concurrency.adds")
class CommitsWhateverIsStored(MemoryDriver):
    async def commit(self, key, commit):
        stored = await self.load(key, None, 0)
        return await super().commit(key, replace(commit, expected=stored and stored.head.revision))


@breaks("concurrency.whole_replace")
class WritesTheHeadFirst(MemoryDriver):
    async def commit(self, key, commit):
        if not await super().commit(key, replace(commit, add=[], drop=[])):
            return False
        time.sleep(0.01)  # noqa: ASYNC251
        return await super().commit(key, replace(commit, expected=commit.head.revision))


@breaks("eviction.oldest_turns")
class DropsOneFrameTooMany(MemoryDriver):
    async def commit(self, key, commit):
        return await super().commit(key, replace(commit, drop=[(a, b + 1) for a, b in commit.drop]))


@breaks("history.transcript")
class ErasesWhatIsBelowTheWindow(MemoryDriver):
    async def commit(self, key, commit):
        return await super().commit(
            key, replace(commit, drop=[(0, commit.head.start), *commit.drop])
        )


@breaks("history.long_transcript")
class ReturnsAHundredFrames(MemoryDriver):
    async def frames(self, key, span):
        return (await super().frames(key, span))[:100]


@breaks("history.rewind")
class DropsOnlyWhileAdding(MemoryDriver):
    async def commit(self, key, commit):
        return await super().commit(key, commit if commit.add else replace(commit, drop=[]))


@breaks("history.state_machine")
class NeverDrops(MemoryDriver):
    async def commit(self, key, commit):
        return await super().commit(key, replace(commit, drop=[]))


@breaks("policies.recall")
class ReadsNoHistory(MemoryDriver):
    async def frames(self, key, span):
        loaded = await self.load(key, None, span[0])
        frames = loaded.frames if isinstance(loaded, Snapshot) else []
        return [frame for frame in frames if frame[0] < span[1]]


@breaks("listing.lifetime")
class ListsEveryKey(MemoryDriver):
    async def commit(self, key, commit):
        return await super().commit(key, replace(commit, head=replace(commit.head, listed=True)))


@breaks("expiry.renewed")
class SetsTheExpiryOnce(MemoryDriver):
    async def commit(self, key, commit):
        stored = await self.load(key, None, 0)
        return await super().commit(key, replace(commit, ttl=stored.ttl) if stored else commit)


@breaks("expiry.purge")
class PurgesAllThatHasATtl(MemoryDriver):
    async def purge(self, limit):
        keys, _ = await self.keys(None)
        doomed = [key for key in keys if (await self.load(key, None, 0)).ttl]
        for key in doomed:
            await self.delete(key, "")
        return len(doomed)


@breaks("namespaces.apart")
class FoldsNamespaces(MemoryDriver):
    def __init__(self, settings):
        super().__init__(replace(settings, namespace=settings.namespace.lower()))
