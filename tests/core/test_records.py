"""Named records beside a memory's messages."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from chatkeep import (
    ChatMemory,
    CorruptDataError,
    InvalidInputError,
    LimitError,
    Message,
    MessageWindow,
    OwnerError,
    aio,
    open_store,
    transfer,
)
from chatkeep.encryption import new_key
from chatkeep.store.record_set import MAX_RECORD_BYTES
from tests.backends import SERIALIZERS
from tests.core.support import ReplyLostError, add_each, script, stored_record, watched_store


def fill(records, count, size=100):
    for number in range(count):
        records.write({f"n{number}": Random(number).randbytes(size)})


def test_records_are_kept_in_order_on_every_backend(url):
    large = Random(0).randbytes(1_200_000)
    with open_store(url, cache_bytes=0) as store:
        records = store.records("id")
        records.write({"a": b"1", "b/é\0": b"", "large": large})
        records.write({"a": b"2"}, remove=["b/é\0", "unknown"])
        records.write({"c": b"3"})
        assert list(records.items().items()) == [("large", large), ("a", b"2"), ("c", b"3")]
        assert (records.get("a"), records.get("b/é\0")) == (b"2", None)
        assert list(store.memory_ids()) == ["id"]
        records.write(remove=["a", "c", "large"])
        assert (records.items(), list(store.memory_ids())) == ({}, [])


@pytest.mark.parametrize("serializer", SERIALIZERS)
@pytest.mark.parametrize("seed", range(3))
def test_records_act_as_a_dict_through_turns_copies_and_rewrites(memory_url, serializer, seed):
    random = Random(seed)
    stores = [open_store(memory_url, serializer=serializer) for _ in range(2)]
    fill(stores[0].records("id"), 420 * (seed == 0))  # more than a rewrite moves at once
    expected = stores[0].records("id").items()
    for step in range(120):
        store, draw, name = random.choice(stores), random.random(), f"k{random.randrange(40)}"
        if draw < 0.6:
            expected.pop(name, None)
            expected[name] = random.randbytes(random.choice([1, 100, 100_000]))
            store.records("id").write({name: expected[name]})
        elif draw < 0.7:
            expected.pop(name, None)
            store.records("id").write(remove=[name])
        elif draw < 0.92:
            add_each(ChatMemory(store, "id", MessageWindow(4), history=seed != 1), f"U{step} A")
        elif draw < 0.96:
            transfer.rewrite(store)
        elif backup := store.backup("id"):
            store.restore("id", backup, expected_revision=None)
        assert list(random.choice(stores).records("id").items().items()) == list(expected.items())
    ChatMemory(stores[0], "id").fork("copy")
    assert stores[1].records("copy").items() == expected


def test_a_warm_reader_fetches_only_what_is_new(memory_url):
    store, driver = watched_store(memory_url)
    records, other = store.records("id"), open_store(memory_url).records("id")
    fill(records, 20)
    driver.forget()
    assert records.get("n19") == other.get("n19")
    assert (driver.calls, driver.received) == (["load"], 0)
    other.write({"new": b"x"})
    assert records.get("new") == b"x"
    assert len(driver.frames_read) == 1


@pytest.mark.parametrize("at_once", [True, False])
def test_a_warm_reader_sees_that_every_record_was_replaced(memory_url, at_once):
    mine, other = (open_store(memory_url).records("id") for _ in range(2))
    mine.write({"a": b"1"})
    if not at_once:
        other.write(remove=["a"])
    other.write({"b": b"2"}, remove=["a"])
    assert mine.items() == {"b": b"2"}


def test_the_directory_comes_with_the_records_of_its_commit(memory_url):
    other = open_store(memory_url).records("id")
    fill(other, 3)
    other.write({"large": bytes(200_000), "small": b"1"}, remove=["n0"])
    other.write({"later": b"2"})
    store, driver = watched_store(memory_url)
    assert (store.records("id").get("small"), store.records("id").get("later")) == (b"1", b"2")
    assert (driver.calls.count("frames"), driver.received < 2000) == (1, True)
    assert list(store.records("id").items()) == ["n1", "n2", "large", "small", "later"]


def test_a_cold_reader_fetches_little_else_even_after_a_copy(memory_url):
    source = open_store(memory_url)
    fill(source.records("id"), 100, 50_000)
    ChatMemory(source, "id").fork("copy")
    source.records("copy").write({"new": b""})
    for key in ("id", "copy"):
        store, driver = watched_store(memory_url)
        assert store.records(key).get("n7") == Random(7).randbytes(50_000)
        assert driver.received < 500_000


@pytest.mark.parametrize("between", ["removed records", "a record", "a message"])
def test_records_are_fetched_together_only_if_nothing_lies_between(memory_url, between):
    writer = open_store(memory_url)
    records, large = writer.records("id"), bytes(50_000)
    records.write({"first": b"1"})
    if between == "a message":
        writer.append_messages("id", [Message.user("x" * 50_000)])
    records.write({"gone": large, "kept": large} if between == "a record" else {"gone": large})
    records.write({"second": b"2"})
    records.write(remove=["gone"])
    store, driver = watched_store(memory_url)
    store.records("id").get("absent")  # finds the directory
    driver.forget()
    data = store.records("id").read(lambda stored: stored.get_all(["second", "first"]))
    assert (data, driver.received < 1000) == ([b"2", b"1"], True)
    assert driver.calls.count("frames") == (1 if between == "removed records" else 2)


def test_a_json_store_keeps_a_records_bytes_as_they_are(memory_url):
    store, data = open_store(memory_url, serializer="json"), Random(0).randbytes(1000)
    store.records("id").write({"name": data})
    ChatMemory(store, "id").fork("copy")
    for key in ("id", "copy"):
        assert any(data in frame for frame in stored_record(store, key).frames.values())


def test_a_turn_reads_no_record(memory_url):
    store, driver = watched_store(memory_url)
    other = open_store(memory_url)
    add_each(ChatMemory(other, "id"), "U1")
    fill(other.records("id"), 5, 10_000)
    add_each(ChatMemory(other, "id"), "A1")
    assert script(store.get_messages("id")) == "U1 A1"
    assert driver.received < 1000


def test_racing_updates_lose_nothing(memory_url):
    async def increment(records):
        records.put("count", b"%d" % (int(await records.get("count") or 0) + 1))

    handles = [open_store(memory_url).records("id") for _ in range(2)] * 100
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda records: records.update(increment), handles))
    assert handles[0].get("count") == b"200"


def test_an_error_counts_only_for_the_stored_state_and_stores_nothing(memory_url):
    async def needs_b(records):
        records.put("c", b"")
        await records.get_all(["b"])

    mine, other = (open_store(memory_url).records("id") for _ in range(2))
    mine.write({"a": b""})
    with pytest.raises(KeyError):
        mine.update(needs_b)
    assert list(mine.items()) == ["a"]
    other.write({"b": b""})
    mine.update(needs_b)
    assert list(other.items()) == ["a", "b", "c"]


@pytest.mark.parametrize("landed", [True, False])
def test_a_write_whose_reply_is_lost_lands_once(memory_url, landed):
    async def append(records):
        records.put(str(len(records.versions)), b"")

    def fail():
        raise ReplyLostError

    store, driver = watched_store(memory_url)
    store.records("id").update(append)
    driver.faults["commit"] = (None, fail) if landed else (fail, None)
    store.records("id").update(append)
    assert list(store.records("id").items()) == ["0", "1"]


@pytest.mark.parametrize("read", ["items", "backup"])
def test_a_read_starts_over_if_records_move_meanwhile(memory_url, read):
    store, driver = watched_store(memory_url)
    other = open_store(memory_url).records("id")
    other.write({"a": b"1", "b": b"2"})
    driver.faults["frames"] = (lambda: other.write({"c": b"1"}, remove=["a"]), None)
    if read == "items":
        assert store.records("id").items() == {"b": b"2", "c": b"1"}
    else:
        assert [record["name"] for _, record in store.backup("id").records] == ["b", "c"]


def test_a_missing_record_is_damage(memory_url):
    store = open_store(memory_url, cache_bytes=0)
    fill(store.records("id"), 3)
    del stored_record(store, "id").frames[1]
    for read in (store.records("id").items, lambda: store.backup("id")):
        with pytest.raises(CorruptDataError, match="'id' cannot be read"):
            read()
    store.records("id").delete()
    assert store.records("id").items() == {}


def test_owners_reach_only_their_own(store):
    async def label(records):
        records.metadata["kind"] = "notes"

    store.records("id", "ada").write({"a": b"1"})
    store.records("id", "ada").update(label)
    theirs = store.records("id", "bob")
    for call in (theirs.items, theirs.delete, lambda: theirs.write({"a": b"2"})):
        with pytest.raises(OwnerError):
            call()
    [info] = store.conversations("ada").conversations
    assert (info.id, info.metadata) == ("id", {"kind": "notes"})
    assert store.delete_owner("ada") == 1
    assert store.records("id").items() == {}


def test_names_and_data_are_encrypted_and_follow_a_new_key(memory_url):
    old, new = new_key("old"), new_key("new")
    store = open_store(memory_url, serializer="msgpack", encryption_keys=old)
    store.records("id").write({"secret name": b"secret data"})
    store.records("id").write({"secret name": b"secret data"})
    assert b"secret" not in b"".join(stored_record(open_store(memory_url), "id").frames.values())
    transfer.rewrite(open_store(memory_url, encryption_keys=f"{new},{old}"))
    records = open_store(memory_url, encryption_keys=new).records("id")
    assert records.items() == {"secret name": b"secret data"}


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("", b"", InvalidInputError),
        (1, b"", InvalidInputError),
        ("\ud800", b"", InvalidInputError),
        ("a", "text", InvalidInputError),
        ("a" * 3000, b"", LimitError),
        ("a", None, LimitError),
    ],
    ids=range(6),
)
def test_bad_records_are_refused_whole(store, name, data, error):
    data = bytes(MAX_RECORD_BYTES + 1) if data is None else data
    with pytest.raises(error):
        store.records("id").write({"good": b"", name: data})
    assert store.records("id").items() == {}


def test_asyncio_has_the_same_calls(memory_url):
    async def main():
        async with aio.open_store(memory_url) as store:
            records = store.records("id")
            await records.write({"a/1": b"1", "b/1": b"2"})
            assert (await records.items("a/"), await records.get("b/1")) == ({"a/1": b"1"}, b"2")
            await records.delete()
            assert await records.items() == {}

    asyncio.run(main())
