"""A message's data is its own: it shares nothing with what a caller holds."""

from enum import StrEnum

import pytest

from chatkeep import ChatMemory, open_store
from chatkeep.dialects import NAMES, dump, load
from chatkeep.serializers import dumps, loads
from tests.dialects.conversations import spelled, spoil

SERIALIZERS = ("json", "msgpack", "pickle")


@pytest.mark.parametrize("dialect", NAMES)
def test_nothing_that_a_caller_holds_reaches_the_cache(dialect):
    with open_store("memory://") as store:
        memory = ChatMemory(store, "ada", dialect=dialect)
        memory.add(items := dump(dialect, spelled("U C:a T:a A U")))
        prompt = repr(memory.prompt())
        for own in (items, memory.prompt(), dump(dialect, memory.messages())):
            spoil(own)
        assert repr(memory.prompt()) == prompt
        assert dump(dialect, memory.messages()) == dump(dialect, spelled("U C:a T:a A U"))


@pytest.mark.parametrize("serializer", SERIALIZERS)
def test_keys_of_an_enum_are_stored_as_text(serializer):
    key = StrEnum("Key", ["role", "content"])
    messages = load("openai_chat", [{key.role: "user", key.content: "hello"}])
    assert loads(dumps(messages, serializer), serializer) == messages
