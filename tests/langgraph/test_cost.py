"""What a thread stores, sends and fetches."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph

from chatkeep import Message, open_store
from chatkeep.integrations.langgraph import ChatkeepSaver
from chatkeep.store.checkpoints import layout, packing
from tests.core.support import watched_store
from tests.langgraph.graphs import (
    STATES,
    Plain,
    chat,
    config,
    everything_stored,
    put,
    said,
    stored_bytes,
    talk,
    text,
    transcript_of,
    values_at,
)

# Otherwise threads' timing decides how many commits there are, and so how the packs lie.
ONE_COMMIT_A_TURN = {"durability": "exit"}


def packs_of_messages(store):
    index, _ = layout.decode(store.records("t").get(layout.INDEX), layout.Index)
    return [pack for pack in index.packs if "messages" in pack.pools]


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("length", [1000, 40_000])
def test_each_message_is_stored_once(store, small_packs, state, durability, length):
    graph = chat(ChatkeepSaver(store), state, length)
    talk(graph, range(9), length=length, durability=durability)
    assert said(graph) == transcript_of(range(9), length)
    stored = everything_stored(store)
    assert {stored.count(content.encode()) for content in said(graph)} == {1}


def test_a_subgraph_shares_its_parents_messages(store, small_packs):
    builder = StateGraph(Plain).add_node("inner", chat(None)).add_edge(START, "inner")
    graph = builder.compile(checkpointer=ChatkeepSaver(store))
    talk(graph, range(8))
    stored = everything_stored(store)
    assert {stored.count(content.encode()) for content in transcript_of(range(8))} == {1}


def test_a_warm_turn_reads_once_and_sends_only_what_is_new(memory_url):
    store, driver = watched_store(memory_url)
    graph = chat(ChatkeepSaver(store))
    talk(graph, range(32), durability="exit")
    driver.forget()
    talk(graph, [32])
    assert [call for call in driver.calls if call != "commit"] == ["load"]
    assert (driver.received, driver.sent < 10_000) == (0, True)


def test_a_short_thread_is_read_cold_in_two_requests(memory_url, small_packs):
    talk(chat(ChatkeepSaver(open_store(memory_url))), range(12))
    store, driver = watched_store(memory_url)
    assert said(chat(ChatkeepSaver(store))) == transcript_of(range(12))
    assert driver.calls == ["load", "frames"]


def test_a_long_threads_packs_are_read_together(memory_url, small_packs, monkeypatch):
    monkeypatch.setattr(packing, "_SHORT_POOL_BYTES", 0)
    talk(chat(ChatkeepSaver(open_store(memory_url))), range(92), **ONE_COMMIT_A_TURN)
    store, driver = watched_store(memory_url)
    assert said(chat(ChatkeepSaver(store))) == transcript_of(range(92))
    assert driver.calls == ["load", "frames", "frames"]
    assert len(packs_of_messages(store)) > 3


def test_messages_between_the_packs_add_no_request(memory_url, small_packs, monkeypatch):
    monkeypatch.setattr(packing, "_SHORT_POOL_BYTES", 0)
    writer = open_store(memory_url)
    for turn in range(92):
        talk(chat(ChatkeepSaver(writer)), [turn], **ONE_COMMIT_A_TURN)
        writer.append_messages("t", [Message.user("Hi")])
    store, driver = watched_store(memory_url)
    store.get_messages("t")
    store.records("t").get("absent")  # finds the directory
    driver.forget()
    assert said(chat(ChatkeepSaver(store))) == transcript_of(range(92))
    assert 1 < driver.calls.count("frames") <= len(packs_of_messages(store))


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_packed_messages_text_serves_other_values_and_outlives_it(
    memory_url, small_packs, is_pruned
):
    store = open_store(memory_url)
    talk(chat(ChatkeepSaver(store)), range(6))
    saver = ChatkeepSaver(open_store(memory_url))
    newest = saver.get_tuple(config())
    first, second, *rest = newest.checkpoint["channel_values"]["messages"]
    values = {"messages": [AIMessage(first.content), *rest], "quote": second.content}
    put(saver, newest.config, **values)
    if is_pruned:
        saver.prune(["t"])
    assert values_at(ChatkeepSaver(open_store(memory_url)), config()) == values
    stored = everything_stored(store)
    assert [stored.count(message.content.encode()) for message in (first, second)] == [1, 1]
    assert (first.id.encode() in stored) is not is_pruned


def test_a_cold_read_leaves_the_history_where_it_is(memory_url):
    graph = chat(ChatkeepSaver(open_store(memory_url)))
    for turn in range(70):
        draft = {"text": text(f"draft {turn}", 200_000 if turn % 2 else 8000)}
        graph.invoke({"messages": [HumanMessage(text(turn))], "draft": draft}, config())
    store, driver = watched_store(memory_url)
    assert said(chat(ChatkeepSaver(store))) == transcript_of(range(70))
    assert driver.received < stored_bytes(open_store(memory_url)) / 6
