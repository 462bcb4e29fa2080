"""Stores whose three methods are right, and whose own append is not."""

from msgspec.structs import replace

from chatkeep import Message
from tests.kit.broken.registry import breaks
from tests.kit.correct_stores import Expiring


@breaks("contract.append")
class UsesUpAnIterator(Expiring):
    def append_messages(self, memory_id, messages):
        if not all(isinstance(message, Message) for message in messages):
            raise TypeError("not a message")
        super().append_messages(memory_id, messages)


@breaks("contract.own_lists")
class EmptiesTheAppendedList(Expiring):
    def append_messages(self, memory_id, messages):
        super().append_messages(memory_id, messages)
        messages.clear()


@breaks("contract.refused_write")
class KeepsHalfARefusedAppend(Expiring):
    def append_messages(self, memory_id, messages):
        with self.lock:
            for message in messages:
                super().append_messages(memory_id, [replace(message)])


@breaks("ids.types")
class AppendsUnderTheRawId(Expiring):
    def append_messages(self, memory_id, messages):
        with self.lock:
            whole = (*self.get_messages(memory_id), *messages)
            self.data[self.namespace, memory_id] = whole, self.deadline()


@breaks("ids.distinct")
class AppendsToAnIdOfAnyCase(Expiring):
    def append_messages(self, memory_id, messages):
        alike = (key for key in self.memory_ids() if key.lower() == str(memory_id).lower())
        super().append_messages(next(alike, memory_id), messages)


@breaks("content.metadata")
class AppendsWithoutNulls(Expiring):
    def append_messages(self, memory_id, messages):
        def pruned(message):
            kept = {key: value for key, value in message.metadata.items() if value is not None}
            return replace(message, metadata=kept)

        super().append_messages(memory_id, map(pruned, messages))


@breaks("namespaces.apart")
class AppendsInTheDefaultNamespace(Expiring):
    def __init__(self, place, namespace=""):
        super().__init__(place, namespace)
        self.appender = Expiring(place)

    def append_messages(self, memory_id, messages):
        self.appender.append_messages(memory_id, messages)
