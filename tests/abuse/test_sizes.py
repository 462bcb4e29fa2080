"""Input at and past each limit, and ten times the usual sizes, under a cap on memory and time."""

import multiprocessing
import os

import pytest

from chatkeep import ChatMemory, Image, LimitError, Message, MessageWindow, TokenWindow, open_store
from chatkeep.limits import MAX_ID_BYTES, MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES, MAX_NESTING
from tests.core.support import chat

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.slow

GIB = 1024**3


def capped(job, url, gibibytes, seconds):
    resource.setrlimit(resource.RLIMIT_DATA, (int(gibibytes * GIB),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
    with open_store(url) as store, open_store(url, cache_bytes=0) as cold:
        job(store, cold)
        for memory_id in list(store.memory_ids()):
            store.delete_messages(memory_id)


def run_capped(job, url, *, gibibytes, seconds):
    process = multiprocessing.get_context("spawn").Process(
        target=capped, args=(job, url, gibibytes, seconds)
    )
    process.start()
    process.join()
    assert process.exitcode == 0


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"k": value}
    return value


def at_the_limits(store, cold):
    memory_id = os.urandom(MAX_ID_BYTES // 2).hex()
    messages = [
        Message.user(Image(os.urandom(MAX_MESSAGE_BYTES))),
        Message.assistant("\0" * MAX_MESSAGE_BYTES),  # six times as large in JSON
        Message.user("", metadata=nested(MAX_NESTING)),
        Message.user("", metadata={"values": [0] * (MAX_MESSAGE_VALUES - 1)}),
    ]
    for message in messages:
        store.update_messages(memory_id, [message])
        assert cold.get_messages(memory_id) == [message]


def past_the_limits(store, cold):
    memory = ChatMemory(store, "id")
    memory.add(*chat("U A"))
    doubling = []
    for _ in range(90):
        doubling = [doubling, doubling]
    for extra in (
        "x" * (10 * MAX_MESSAGE_BYTES),
        ["x" * 1024 * 1024] * 100_000,
        nested(100_000),
        doubling,
        1 << 100_000_000,
    ):
        with pytest.raises(LimitError):
            memory.add(
                {"role": "user", "content": "fine"}, {"role": "user", "content": "", "x": extra}
            )
    with pytest.raises(LimitError):
        store.update_messages("x" * 100_000_000, [])
    assert cold.get_messages("id") == chat("U A")


def ten_times_the_usual(store, cold):
    messages = chat("U C(a,b) T(a) T(b) A ") * 20_000
    store.update_messages("long", messages)
    assert cold.get_messages("long") == messages
    memory = ChatMemory(store, "long", MessageWindow(200) & TokenWindow(40_000), history=True)
    memory.add(Message.user("U"))
    assert len(memory.prompt()["messages"]) == 196
    assert sum(1 for _ in ChatMemory(cold, "long").history()) == 100_001

    ids = [f"call_{number}" for number in range(10_000)]
    memory = ChatMemory(store, "wide", MessageWindow(20))
    memory.add(*chat(f"U C({','.join(ids)}) " + " ".join(f"T({id_})" for id_ in reversed(ids))))
    assert len(memory.prompt("anthropic")["messages"][-1]["content"]) == 10_000

    heavy = [Message.user(Image(os.urandom(1_000_000))) for _ in range(200)]
    store.update_messages("heavy", heavy)
    assert cold.get_messages("heavy") == heavy


def test_input_at_each_limit_round_trips(url):
    run_capped(at_the_limits, url, gibibytes=3, seconds=120)


def test_input_past_each_limit_is_refused_cheaply(fresh_url):
    run_capped(past_the_limits, fresh_url("sqlite"), gibibytes=1, seconds=30)


def test_ten_times_the_usual_sizes(url):
    run_capped(ten_times_the_usual, url, gibibytes=3, seconds=120)
