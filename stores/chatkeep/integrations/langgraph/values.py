"""A graph's values to and from bytes, through LangGraph's serializer.

A graph hands over all its messages at every step, and serializing them is most of a saver's work.
So each is serialized once, and recognised afterwards by a fingerprint of all that it holds. A node
may change a message in place, so its identity is never relied on, and every read gives new objects.
"""

from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from chatkeep.integrations.langgraph.fingerprints import (
    EMPTY_LIST,
    Fingerprint,
    ListFingerprint,
    copy_from,
    fingerprint_of,
)
from chatkeep.store.checkpoints.layout import Blob, Payload

# High estimates of what Python's objects add to the bytes that they hold.
_BYTES_PER_MESSAGE = 1200
_BYTES_PER_LISTED_MESSAGE = 600


class _ReadList(NamedTuple):
    """A channel's messages as the serializer gave them."""

    blobs: list[Blob]
    fingerprint: ListFingerprint

    @property
    def weight(self) -> int:
        # The blobs are about as large as the fingerprint.
        return _BYTES_PER_LISTED_MESSAGE * len(self.blobs) + 2 * len(self.fingerprint.data)


_NOTHING_READ = _ReadList([], EMPTY_LIST)


class ValueCodec:
    """One thread's use of one serializer. What it remembers is true whatever is stored.

    As a rule a list only grows, so the one that was last read is recognised as a whole. Where that
    fails, its messages are recognised one by one.
    """

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._lists: dict[str, _ReadList] = {}  # by channel
        self._blobs: dict[Fingerprint, Blob] = {}
        self._decoded: dict[Blob, tuple[Fingerprint, frozenset[str]]] = {}
        self._message_weight = self._list_weight = 0

    @property
    def weight(self) -> int:
        """A high estimate of the bytes that this takes in memory."""
        return self._message_weight + self._list_weight

    def dump(self, value: Any) -> Blob:
        """Serialize a value whole."""
        kind, data = self.serde.dumps_typed(value)
        return kind, bytes(data)

    def dump_channel(self, channel: str, value: Any) -> Payload:
        """Serialize a channel's value; a list of messages one by one."""
        if not (type(value) is list and value and isinstance(value[0], BaseMessage)):
            return self.dump(value)
        items, read = value.copy(), self._lists.get(channel)
        if read and read.fingerprint.matches(items[: len(read.blobs)]):
            return read.blobs + self.dump_items(items[len(read.blobs) :])
        for other in self._lists.copy().values():  # a message may come from another channel
            self._learn_each_of(other)
        return self.dump_items(items)

    def dump_items(self, items: list[Any]) -> list[Blob]:
        """Serialize each item."""
        return list(map(self._dump_item, items))

    def load(self, payload: Payload) -> Any:
        """Make a new object of what was serialized."""
        if not isinstance(payload, list):
            return self.serde.loads_typed(payload)
        items = self._load_items(payload)
        self._learn_each(payload, items)
        return items

    def load_channel(self, channel: str, payload: Payload) -> Any:
        """The same for a channel's value."""
        if not isinstance(payload, list):
            return self.load(payload)
        read = self._lists.get(channel, _NOTHING_READ)
        if payload[: len(read.blobs)] != read.blobs:
            self._learn_each_of(read)
            read = _NOTHING_READ
        blobs = payload[len(read.blobs) :]
        added = self._load_items(blobs)
        if fingerprint := read.fingerprint.extended(added) if added else read.fingerprint:
            # These blobs, since the next write is compared with them, and identity is quickest.
            self._lists[channel] = _ReadList(payload, fingerprint)
            self._list_weight = sum(each.weight for each in self._lists.copy().values())
        else:
            self._learn_each(blobs, added)
        return read.fingerprint.copies() + added

    def _dump_item(self, item: Any) -> Blob:
        if (before := fingerprint_of(item)) and (blob := self._blobs.get(before)):
            return blob
        blob = self.dump(item)
        # The graph runs on meanwhile, and may have changed it.
        if before and before == fingerprint_of(item):
            self._remember(before, blob)
        return blob

    def _load_items(self, blobs: list[Blob]) -> list[Any]:
        load, known = self.serde.loads_typed, self._decoded
        return [copy_from(*known[blob]) if blob in known else load(blob) for blob in blobs]

    def _learn_each_of(self, read: _ReadList) -> None:
        if not all(map(self._decoded.__contains__, read.blobs)):
            self._learn_each(read.blobs, read.fingerprint.copies())

    def _learn_each(self, blobs: list[Blob], items: list[Any]) -> None:
        """Remember what the blobs were decoded to, before anyone can change it."""
        for blob, item in zip(blobs, items, strict=True):
            if blob not in self._decoded and (fingerprint := fingerprint_of(item)):
                self._decoded[blob] = fingerprint, frozenset(item.model_fields_set)
                self._remember(fingerprint, blob)

    def _remember(self, fingerprint: Fingerprint, blob: Blob) -> None:
        self._blobs[fingerprint] = blob
        self._message_weight += _BYTES_PER_MESSAGE + len(fingerprint[1]) + len(blob[1])
