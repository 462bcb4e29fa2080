"""Three-method stores, each wrong in one realistic way, by the clause that must catch it."""

import asyncio
import logging
import os
import re
import threading
import time
import unicodedata
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from msgspec.structs import replace

from chatkeep import Capability, Message, Reasoning, Text, ToolCall, ToolResult
from chatkeep.serializers import dumps, loads
from tests.kit.correct_stores import Awaited, Blobs, Files, Lists, Locked, Rows, Wrapper

BROKEN = {}


def breaks(clause):
    def register(store):
        BROKEN[store.__name__] = clause, store
        return store

    return register


def keyed(name, clause, key):
    """A store that files memories under `key(id)`."""
    breaks(clause)(type(name, (Blobs,), {"key": lambda _, memory_id: key(str(memory_id))}))


def rewriting(name, clause, rewrite):
    """A store that saves `rewrite(messages)`."""
    breaks(clause)(type(name, (Blobs,), {"encode": lambda _, messages: dumps(rewrite(messages))}))


def altering(name, clause, changes):
    """A store that saves each message with the fields `changes(message)`."""
    rewriting(name, clause, lambda messages: [replace(m, **changes(m)) for m in messages])


def altering_parts(name, clause, kind, changes):
    def parts(message):
        return tuple(replace(p, **changes(p)) if isinstance(p, kind) else p for p in message.parts)

    altering(name, clause, lambda message: {"parts": parts(message)})


def editing_text(name, clause, edit):
    altering_parts(name, clause, Text, lambda part: {"text": edit(part.text)})


def editing_values(name, kind, edit):
    def changes(message):
        return {
            "metadata": {k: edit(v) if type(v) is kind else v for k, v in message.metadata.items()}
        }

    altering(name, "content.metadata", changes)


keyed("FoldsCase", "ids.distinct", str.lower)
keyed("IgnoresTrailingSpace", "ids.distinct", str.rstrip)
keyed("NormalisesAccents", "ids.distinct", lambda key: unicodedata.normalize("NFC", key))
keyed("StopsAtNul", "ids.distinct", lambda key: key.partition("\0")[0])
keyed("ReplacesSlashes", "ids.distinct", lambda key: key.replace("/", "_"))
keyed("TreatsIdsAsPaths", "ids.distinct", os.path.normpath)
keyed("DecodesPercentSigns", "ids.distinct", unquote)
keyed(
    "EquatesEmoji", "ids.distinct", lambda key: re.sub("[\U00010000-\U0010ffff]", "\U0001f600", key)
)
keyed("ParsesNumbers", "ids.distinct", lambda key: int(key) if re.fullmatch("[0-9]+", key) else key)
keyed("UsesAShortHash", "ids.distinct", lambda key: zlib.crc32(key.encode()))
keyed("TruncatesIds", "ids.long", lambda key: key[:768])

rewriting("KeepsAThousand", "contract.order", lambda messages: messages[-1000:])
rewriting("LosesAFullLastBatch", "contract.order", lambda ms: ms if len(ms) % 500 else ms[:-500])
rewriting("KeepsTenThousand", "contract.order", lambda messages: messages[:10_000])
rewriting(
    "SortsPositionsAsText",
    "contract.order",
    lambda messages: [messages[at] for at in sorted(range(len(messages)), key=str)],
)
rewriting("DropsEqualMessages", "contract.repeats", lambda messages: list(dict.fromkeys(messages)))
rewriting("OneRowPerMessageId", "contract.repeats", lambda ms: list({m.id: m for m in ms}.values()))
rewriting("SortsByTime", "content.identity", lambda ms: sorted(ms, key=lambda m: m.created_at))
rewriting(
    "PutsSystemFirst", "content.as_given", lambda ms: sorted(ms, key=lambda m: m.role != "system")
)
rewriting("DropsEmptyMessages", "content.as_given", lambda ms: [m for m in ms if m.parts])
rewriting("DropsOpenCalls", "content.tools", lambda ms: ms[:-1] if ms and ms[-1].tool_calls else ms)

altering("MakesNewIds", "content.identity", lambda _: {"id": os.urandom(8).hex()})
altering(
    "RoundsTimesToMilliseconds",
    "content.identity",
    lambda m: {
        "created_at": m.created_at.replace(microsecond=m.created_at.microsecond // 1000 * 1000)
    },
)
altering(
    "DropsToolMetadata", "content.metadata", lambda m: {"metadata": {}} if m.role == "tool" else {}
)
altering("ForgetsSummaryMarks", "policies.summaries", lambda _: {"is_summary": False})
altering("ForgetsNativeBodies", "content.dialects", lambda _: {"native": None})
altering(
    "KeepsOnlyTheFirstCall",
    "pairing.parallel_calls",
    lambda m: {"parts": m.tool_calls[:1]} if m.tool_calls else {},
)
altering_parts("DropsErrorFlags", "content.tools", ToolResult, lambda _: {"is_error": False})
altering_parts("FillsEmptyCallIds", "pairing.unusable_ids", ToolCall, lambda p: {"id": p.id or "1"})
altering_parts(
    "ReformatsArguments",
    "content.tools",
    ToolCall,
    lambda p: {"arguments": p.arguments.replace(": ", ":")},
)
altering_parts(
    "TurnsSignaturesIntoText",
    "content.parts",
    Reasoning,
    lambda p: {"signature": p.signature.decode("latin-1")} if type(p.signature) is bytes else {},
)
editing_text("StripsNul", "content.text", lambda text: text.replace("\0", ""))
editing_text("TranslatesLineEnds", "content.text", lambda text: text.replace("\r\n", "\n"))
editing_text("TruncatesAt64Kilobytes", "content.large", lambda text: text[:65_535])
editing_text("TruncatesAt16Mebibytes", "content.large", lambda text: text[: 16 * 1024 * 1024])
editing_values("KeepsIntegersAsDoubles", int, lambda value: int(float(value)))
editing_values("KeepsBooleansAsIntegers", bool, int)
editing_values(
    "KeepsWholeFloatsAsIntegers", float, lambda value: int(value) if value == 1 else value
)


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


altering("RestampsOnWrite", "policies.time", lambda _: {"created_at": Message.user("").created_at})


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
