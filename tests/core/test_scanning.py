"""Search and finding by id pass over most records. They must give what decoding them all would."""

import json
import zlib
from base64 import b64decode, b64encode

import pytest

from chatkeep import (
    ChatMemory,
    InvalidInputError,
    Message,
    MessageWindow,
    Text,
    VectorRecall,
    dialects,
    open_store,
)
from chatkeep.encryption import new_key
from chatkeep.serializers import Serializer
from tests.core.support import chat, script, watched_store
from tests.dialects.conversations import FILES, loaded


class Squeezed(Serializer):
    """Leaves no text as it was."""

    name = "squeezed"

    def encode(self, record):
        text = json.dumps(record, default=lambda data: {"$b": b64encode(data).decode()})
        return zlib.compress(text.encode())

    def decode(self, data):
        return json.loads(
            zlib.decompress(data), object_hook=lambda d: b64decode(d["$b"]) if "$b" in d else d
        )


@pytest.fixture(params=["json", "msgpack", "pickle", "squeezed", "encrypted"])
def any_encoding(request, memory_url):
    options = {
        "squeezed": {"serializer": Squeezed()},
        "encrypted": {"encryption_keys": new_key("k")},
    }.get(request.param, {"serializer": request.param})
    with open_store(memory_url, **options) as store:
        yield store


def archive(store, messages, memory_id="id"):
    """A memory that has these messages in its transcript alone."""
    memory = ChatMemory(store, memory_id, MessageWindow(2), history=True, owner="ada")
    memory.add(*messages, *chat("U A U A"))
    return memory


def test_search_finds_the_text_of_every_dialect(any_encoding):
    for name in FILES:
        messages = loaded(name)
        texts = {m.id: m.text for m in archive(any_encoding, messages, name).history()}
        for text in [text for text in texts.values() if text.strip()][:12]:
            hits = any_encoding.search("ada", text, 10_000)
            expected = {key for key, said in texts.items() if text in said}
            assert expected <= {hit.message.id for hit in hits}, name
        any_encoding.delete_owner("ada")


def test_search_goes_by_the_text_and_not_by_its_stored_form(any_encoding):
    blocks = [{"type": "text", "text": "cafe"}, {"type": "text", "text": "\u0301 noir"}]
    approval = {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}
    result = {"functionResponse": {"name": "f", "response": {"depth": 1500}}}
    cases = {
        "ZEBRA": Message.user([Text("a zeb"), Text("ra")]),
        "CAFÉ": dialects.load("openai_chat", [{"role": "user", "content": blocks}])[0],
        'c:\\new\\"x"\x01': Message.user('see C:\\new\\"x"\x01\n'),
        "approved.": dialects.load("openai_responses", [approval])[0],
        '"depth":1500': dialects.load("gemini", [{"role": "user", "parts": [result]}])[0],
        "office": Message.user("ＯﬃＣＥ"),
        "οδος 東京": Message.user("ΟΔΟΣ 東京"),
    }
    archive(any_encoding, [*cases.values(), Message.user("other", metadata={"hidden": "zebra"})])
    for searched, message in cases.items():
        assert [hit.message.id for hit in any_encoding.search("ada", searched)] == [message.id]
    assert any_encoding.search("ada", "role") == any_encoding.search("ada", "hidden") == []


def test_search_reaches_every_conversation_once_and_in_order(store):
    for number in range(140):
        ChatMemory(store, f"{number:03}", owner="ada").add(Message.user("tide"))
    found = [hit.memory_id for hit in store.search("ada", "tide", 1000)]
    assert found == [f"{number:03}" for number in reversed(range(140))]


def test_any_id_is_found_in_the_transcript(any_encoding):
    ids = ["plain", 'a"b', "a\\b", "é東", "</x>&'", "id", "lain"]
    named = [Message.user(f"U{at}", id=name) for at, name in enumerate(ids)]
    memory = archive(any_encoding, [Message.user("old", id="id"), *named, Message.user(str(ids))])
    assert [memory.get(name) for name in ids] == named
    assert memory.get("pla") is None
    with pytest.raises(InvalidInputError, match="'pla'"):
        memory.remove(*ids, "pla")
    memory.remove(*ids)
    assert [m.text for m in memory.history()] == ["old", str(ids), "U", "A", "U", "A"]


def test_an_edit_reads_the_transcript_once(memory_url):
    store, driver = watched_store(memory_url)
    old = chat("U A " * 2000)
    memory = archive(store, old)

    def pages_read(call, *args):
        driver.forget()
        call(*args)
        return driver.calls.count("frames")

    once = pages_read(memory.get, old[0].id)
    assert once > 8
    assert pages_read(memory.replace, old[0].id, "U9") <= once + 2
    assert pages_read(memory.remove, *[message.id for message in old[1:20]]) < 2 * once


@pytest.mark.parametrize("later", [0, 3, 40, 300])
def test_an_old_turns_vector_goes_however_many_turns_without_one_follow(store, later):
    def embedder(texts):
        return [[float("secret" in text), 1.0] for text in texts]

    recalling = ChatMemory(store, "id", VectorRecall(embedder, 1, MessageWindow(2)))
    secret = recalling.add(*chat("U1 Asecret"))[1]
    recalling.add(*chat("U2 A2 U3 A3"))
    vectors = set(store.backup("id").vectors.values())
    plain = ChatMemory(store, "id", MessageWindow(2), history=True)
    plain.add(*chat("U A " * later))
    plain.replace(secret.id, "A1")
    assert script(list(plain.history())[:2]) == "U1 A1"
    assert len(vectors - set(store.backup("id").vectors.values())) == 1


def test_a_backup_of_a_window_alone_is_one_read(memory_url):
    with open_store(memory_url, ttl=1000) as writer:
        ChatMemory(writer, "id", history=True).add(*chat("U1 A1"))
        store, driver = watched_store(memory_url)
        driver.forget()
        cold = store.backup("id")
        assert driver.calls == ["load"]
        for backup in (cold, store.backup("id")):
            assert (script(backup.messages), backup.history) == ("U1 A1", True)
            assert 800 < backup.ttl <= 1000


def test_the_newest_messages_are_read_without_the_moves_of_old_ones(memory_url):
    store, driver = watched_store(memory_url)
    memory = ChatMemory(store, "id", MessageWindow(2), history=True)
    for number in range(150):
        memory.annotate(memory.add(*chat("U A"))[1].id, rating=number)
    for message in list(memory.history())[::40]:
        memory.annotate(message.id, seen=True)
    said = list(memory.history())
    assert [m.metadata["rating"] for m in said[1::2]] == list(range(150))
    assert sum("seen" in message.metadata for message in said) == 8
    page, backwards = memory.history_page(7, newest_first=True), []
    while page.cursor:
        backwards += page.messages
        page = memory.history_page(7, page.cursor, newest_first=True)
    assert backwards + page.messages == said[::-1]
    memory.add(*chat("U A " * 20))
    driver.forget()
    memory.history_page(7, newest_first=True)
    assert driver.calls.count("frames") == 1
