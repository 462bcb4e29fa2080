"""Stores that are wrong about when a memory is listed, or when it expires."""

from tests.kit.broken.registry import breaks
from tests.kit.correct_stores import Expiring, Locked


@breaks("listing.complete")
class PagesByOffset(Locked):
    def memory_ids(self):
        offset = 0
        while page := sorted(self.data)[offset : offset + 25]:
            yield from page
            offset += 25


@breaks("listing.complete")
class ListsItsLiveDict(Locked):
    def memory_ids(self):
        return iter(self.data)


@breaks("listing.spelling")
class ListsNumbersAsIntegers(Locked):
    def memory_ids(self):
        return (int(key) if key.isdecimal() else key for key in super().memory_ids())


@breaks("expiry.renewed")
class RenewsOnEachRead(Expiring):
    def get_messages(self, memory_id):
        if self.ttl and (row := self.data.get(self.key(memory_id))):
            self.data[self.key(memory_id)] = row[0], self.deadline()
        return super().get_messages(memory_id)


@breaks("expiry.renewed")
class TakesSecondsForMilliseconds(Expiring):
    def __init__(self, place, ttl=None):
        super().__init__(place, ttl=ttl and ttl / 1000)


@breaks("expiry.renewed")
class KeepsADeletedMemorysExpiry(Expiring):
    def delete_messages(self, memory_id):
        if row := self.data.get(self.key(memory_id)):
            self.data[self.key(memory_id)] = (), row[1]

    def update_messages(self, memory_id, messages):
        row = self.data.get(self.key(memory_id))
        deadline = row[1] if row and not row[0] else self.deadline()
        self.data[self.key(memory_id)] = tuple(messages), deadline
