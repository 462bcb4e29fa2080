"""What `ChatkeepSaver` promises beyond LangGraph's own suite."""

import asyncio
import gc
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from random import Random

import numpy
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite
from langgraph.graph import START, StateGraph
from langgraph.types import Command

import chatkeep
from chatkeep import ChatMemory, aio, open_store, transfer
from chatkeep.encryption import new_key
from chatkeep.integrations.langchain import ChatkeepMiddleware
from chatkeep.integrations.langgraph import ChatkeepSaver
from tests.core.support import DictStore, ReplyLostError, stored_record, watched_store
from tests.langgraph.graphs import (
    STATES,
    Plain,
    chat,
    config,
    everything_stored,
    put,
    said,
    talk,
    text,
    transcript_of,
    values_at,
)


@pytest.mark.parametrize(
    "change",
    [
        lambda message: setattr(message, "content", "other"),
        lambda message: setattr(message, "unlisted", "field"),
        lambda message: message.artifact["rows"].append(2),
        lambda message: message.artifact["rows"].__setitem__(0, True),
        lambda message: message.artifact["rows"].__setitem__(0, 1.0),
        lambda message: message.artifact.update(rows=message.artifact.pop("rows")),
        lambda message: message.artifact.update(rows=numpy.arange(2)),
        lambda message: message.artifact.update(rows={3}),
    ],
)
def test_a_message_changed_in_place_is_a_new_value(store, change):
    def message():
        return ToolMessage("found", tool_call_id="1", id="m", artifact={"rows": [1], "more": None})

    saver, changed = ChatkeepSaver(store), message()
    change(changed)
    first = put(saver, messages=[message()])
    for _ in range(3):  # decoded, and then copied
        messages = values_at(saver, first)["messages"]
        assert repr(messages) == repr([message()])
        change(messages[0])
        second = put(saver, first, messages=messages)
        assert repr(values_at(saver, second)["messages"]) == repr([changed])


def test_a_copy_of_a_message_is_what_the_serializer_gives(store):
    saver = ChatkeepSaver(store)
    call = {"name": "find", "args": {"at": (1, 2)}, "id": "1"}
    messages = [HumanMessage("Hi", extra=1), AIMessage([{"type": "text"}], tool_calls=[call]), "x"]
    at = put(saver, messages=messages)
    decoded = saver.serde.loads_typed(saver.serde.dumps_typed(messages))
    for _ in range(2):
        read = values_at(saver, at)["messages"]
        assert read == decoded
        assert [m.__getstate__() for m in read] == [m.__getstate__() for m in decoded]


LIST_CHANGES = [
    lambda items, at, new: items.append(HumanMessage(new)),
    lambda items, at, new: items.extend(AIMessage(f"{new}{n}", id=f"{n}") for n in range(5)),
    lambda items, at, new: items.append(ToolMessage(new, tool_call_id="1", artifact=date.max)),
    lambda items, at, new: items.append(items[at]),
    lambda items, at, new: items.pop(at) if len(items) > 1 else None,
    lambda items, at, new: items.reverse(),
    lambda items, at, new: items.__setitem__(at, HumanMessage(items[at].content)),
    lambda items, at, new: setattr(items[at], "unlisted", new),
    lambda items, at, new: items[at].response_metadata.update(n=Random(new).choice([1, 1.0, True])),
    lambda items, at, new: items[at].response_metadata.setdefault("seen", []).append(new),
]


@pytest.mark.parametrize("seed", range(4))
def test_lists_that_change_in_any_way_read_back_as_they_were_put(memory_url, seed):
    random, savers = Random(seed), [ChatkeepSaver(open_store(memory_url)) for _ in range(2)]
    serde, at = savers[0].serde, put(savers[0], a=[HumanMessage("")], b=[HumanMessage("")])
    expected = []
    for step in range(25):
        saver = random.choice(savers)
        values = values_at(saver, at)
        for _ in range(2):  # as a run does, which reads once and puts at each step
            items = values[random.choice("ab")]
            random.choice(LIST_CHANGES)(items, random.randrange(len(items)), text(step, 120))
            if random.random() < 0.1:
                values = {"a": values["b"], "b": values["a"]}
            at = put(saver, at, **values)
            expected.append((at, serde.dumps_typed(values)))
    for at, values in random.sample(expected, len(expected)):
        assert serde.dumps_typed(values_at(random.choice(savers), at)) == values


def test_a_growing_list_goes_through_the_serializer_once(store):
    class Counting(JsonPlusSerializer):
        messages = 0

        def dumps_typed(self, value):
            self.messages += isinstance(value, HumanMessage)
            return super().dumps_typed(value)

        def loads_typed(self, blob):
            self.messages += isinstance(value := super().loads_typed(blob), HumanMessage)
            return value

    saver = ChatkeepSaver(store, serde=Counting())
    at = put(saver, messages=[HumanMessage("0")])
    for turn in range(1, 20):
        kept = values_at(saver, at)["messages"][turn == 12 :]  # once, the oldest goes
        at = put(saver, at, messages=[*kept, HumanMessage(f"{turn}")])
    assert [m.text for m in values_at(saver, at)["messages"]] == [f"{n}" for n in range(1, 20)]
    assert saver.serde.messages == 2 * 20


def test_a_long_text_may_become_a_list(store):
    saver, long = ChatkeepSaver(store), text(0, 40_000)
    first = put(saver, value=long)
    second = put(saver, first, value=[long, long])
    assert [values_at(saver, at)["value"] for at in (first, second)] == [long, [long, long]]


@pytest.mark.parametrize("others_go_on", [True, False])
def test_nothing_is_taken_from_steps_that_a_failover_lost(memory_url, others_go_on):
    store = open_store(memory_url)
    saver, other = ChatkeepSaver(store), ChatkeepSaver(open_store(memory_url))
    kept, lost, new = (HumanMessage(text(n)) for n in range(3))
    first = put(saver, messages=[kept])
    values_at(saver, first)
    cached, stored = store.records("t").cached(), stored_record(store, "t")
    head, frames, earlier = stored.head, dict(stored.frames), cached.thread
    values_at(saver, put(saver, first, messages=[kept, lost]))
    stored.head, stored.frames = head, frames
    cached.thread = earlier  # as a slow reader of that state leaves it
    assert values_at(saver, config())["messages"] == [kept]
    if others_go_on:
        assert values_at(saver, put(other, first, messages=[kept, new]))["messages"] == [kept, new]
    last = put(saver, first, messages=[kept, lost])
    assert values_at(saver, last) == values_at(other, last) == {"messages": [kept, lost]}


@dataclass
class Order:
    item: str


def test_the_allow_list_holds_whatever_another_saver_has_read(store):
    strict = ChatkeepSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    allowing = strict.with_allowlist([(Order.__module__, "Order")]).for_owner("ada")
    message = ToolMessage("", tool_call_id="1", artifact=Order("tea"))
    at = put(allowing, order=Order("tea"), messages=[message])
    for saver, expected in [(allowing, Order("tea")), (strict, {"item": "tea"})] * 2:
        assert values_at(saver, at)["order"] == expected


def test_langgraphs_own_encryption_hides_the_text_and_stores_no_list_twice(store):
    class Cipher:
        aes = AESGCM(bytes(32))

        def encrypt(self, plaintext):
            nonce = Random().randbytes(12)
            return "aes", nonce + self.aes.encrypt(nonce, plaintext, None)

        def decrypt(self, name, ciphertext):
            return self.aes.decrypt(ciphertext[:12], ciphertext[12:], None)

    for turn in range(20):
        graph = chat(ChatkeepSaver(store, serde=EncryptedSerializer(Cipher())), length=4000)
        talk(graph, [turn], length=4000)
    assert said(graph) == transcript_of(range(20), 4000)
    assert text(0).encode() not in everything_stored(store)
    assert len(everything_stored(store)) < 4 * 40 * 4000


@pytest.mark.parametrize("state", STATES)
def test_keep_bounds_what_is_shown_and_what_is_stored(store, small_packs, state):
    graph = chat(ChatkeepSaver(store, keep=4), state)
    talk(graph, [0])
    first = graph.get_state(config()).config
    talk(graph, range(1, 25))
    unbounded = ChatkeepSaver(store)
    assert (len(list(unbounded.list(config()))), unbounded.get_tuple(first)) == (4, None)
    assert said(graph) == transcript_of(range(25))
    assert everything_stored(store).count(b"versions_seen") <= 4 + 1 + 2 * 7  # of 75
    talk(chat(unbounded, state), [25])
    assert len(list(unbounded.list(config()))) == 4 + 3


def test_keep_takes_finished_subgraph_calls_too(store):
    builder = StateGraph(Plain).add_node("inner", chat(None)).add_edge(START, "inner")
    graph = builder.compile(checkpointer=ChatkeepSaver(store, keep=1))
    talk(graph, range(5))
    assert len(list(graph.checkpointer.list(config()))) == 1
    graph.invoke({"messages": [HumanMessage("ask")]}, config())
    graph.checkpointer.prune(["t"])
    assert graph.invoke(Command(resume="Yes"), config())["messages"][-1].text.startswith("Yes")


@pytest.mark.parametrize("state", [STATES[0], STATES[2]])
@pytest.mark.parametrize("length", [300, 40_000])
def test_pruning_erases_a_removed_message(store, small_packs, state, length):
    graph = chat(ChatkeepSaver(store), state, length)
    talk(graph, range(5), length=length)
    first = graph.get_state(config()).values["messages"][0]
    graph.update_state(config(), {"messages": [RemoveMessage(first.id)]})
    graph.checkpointer.prune(["t"])
    assert first.content.encode() not in everything_stored(store)
    talk(graph, [0], length=length)
    assert said(graph) == transcript_of([*range(5), 0], length)[1:]


@pytest.mark.parametrize("state", STATES)
def test_deleting_runs_takes_back_the_last_and_spares_later_ones(store, small_packs, state):
    graph = chat(ChatkeepSaver(store), state)
    for turn in range(3):
        run = config() | {"metadata": {"run_id": f"run {turn}"}}
        graph.invoke({"messages": [HumanMessage(text(turn))]}, run)
    graph.checkpointer.delete_for_runs(["run 0", "run 2"])
    assert len(list(graph.get_state_history(config()))) == 3
    assert text(2).encode() not in everything_stored(store)
    talk(graph, [3])
    assert said(graph) == transcript_of([0, 1, 3])


def test_a_transcript_refuses_what_langgraph_says_it_must(store):
    def write(name, base, *ids, **fork):
        entries = [_TranscriptEntry(seq, i, i.upper()) for seq, i in enumerate(ids, base + 1)]
        return _TranscriptWrite(name, base, base + len(ids), entries, **fork)

    saver = ChatkeepSaver(store)
    first = put(saver, log=write("x", 0, "a", "b"))
    put(saver, first, log=write("x", 2, "c"))
    with pytest.raises(TranscriptConflictError):
        put(saver, first, log=write("x", 2, "d"))
    for wrong in (
        write("x", 3, "d"),
        write("y", 1, "d"),
        write("y", 0, ""),
        write("y", 3, "d", parent_transcript_id="x", fork_seq=3),
        write("y", 1, "d", parent_transcript_id="x"),
    ):
        with pytest.raises(ValueError, match="transcript"):
            put(saver, first, log=wrong)
    put(saver, first, log=write("y", 1, "d", parent_transcript_id="x", fork_seq=1))
    fork = saver.get_transcript(config=config(), ref=_TranscriptRef("y", 2))
    assert [entry[:3] for entry in fork.entries] == [(1, "a", "A"), (2, "d", "D")]
    assert saver.get_transcript(config=config(), ref=_TranscriptRef("x", 2)).has_later_entries
    assert len(list(saver.list(config()))) == 3


def test_threads_have_owners_a_listing_and_a_ttl(memory_url):
    store = open_store(memory_url, ttl=3600)
    ada, bob = (chat(ChatkeepSaver(store, owner=owner)) for owner in ("ada", "bob"))
    for graph, thread_id in [(ada, "one"), (ada, "two"), (bob, "three"), (ada, "one")]:
        talk(graph, [0], thread_id)
    listed = store.conversations("ada").conversations
    assert [(info.id, bool(info.expires_at)) for info in listed] == [("one", True), ("two", True)]
    saver = bob.checkpointer
    assert {found.config["configurable"]["thread_id"] for found in saver.list(None)} == {"three"}
    for call in (
        lambda: said(bob, "one"),
        lambda: put(saver, config("one")),
        lambda: saver.delete_thread("one"),
        lambda: saver.prune(["one"]),
        lambda: saver.copy_thread("one", "four"),
    ):
        with pytest.raises(chatkeep.OwnerError):
            call()
    assert store.delete_owner("ada") == 2
    assert said(ada, "one") == []


def test_one_delete_erases_a_thread_beside_the_middleware(store, small_packs):
    model = GenericFakeChatModel(messages=iter(["One", "Two", "Three"]))
    saver = ChatkeepSaver(store)
    agent = create_agent(model, checkpointer=saver, middleware=[ChatkeepMiddleware(store)])
    for question in ("A", "B"):
        agent.invoke({"messages": question}, config())
    saver.copy_thread("t", "copy")
    agent.invoke({"messages": "C"}, config("copy"))
    expected = ["A", "One", "B", "Two", "C", "Three"]
    assert [m.text for m in store.get_messages("copy")] == said(agent, "copy") == expected
    with pytest.raises(chatkeep.ConflictError):
        saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    ChatMemory(store, "copy").clear()
    assert (said(agent), said(agent, "copy"), list(store.memory_ids())) == ([], [], [])


def test_a_paused_thread_goes_on_after_export_encryption_and_a_copy(
    store, url, tmp_path, small_packs
):
    graph = chat(ChatkeepSaver(store))
    talk(graph, range(4))
    graph.invoke({"messages": [HumanMessage("ask")]}, config())
    before = list(graph.checkpointer.list(config()))
    transfer.export(store, tmp_path / "all.jsonl")
    with open_store("memory://") as between, open_store(url, encryption_keys=new_key("k")) as last:
        transfer.import_file(tmp_path / "all.jsonl", between)
        transfer.copy(between, last)
        graph = chat(ChatkeepSaver(last))
        assert list(graph.checkpointer.list(config())) == before
        graph.invoke(Command(resume="Yes"), config())
        assert said(graph) == [*transcript_of(range(4)), "ask", "Yes" + text("ask")]


def test_lost_replies_change_nothing(memory_url, small_packs):
    def fail():
        raise ReplyLostError

    store, driver = watched_store(memory_url)
    graph = chat(ChatkeepSaver(store), STATES[2])
    for turn in range(6):
        driver.faults["commit"] = (None, fail) if turn % 2 else (fail, None)
        talk(graph, [turn])
    assert said(graph) == transcript_of(range(6))
    assert len(list(graph.get_state_history(config()))) == 18


@pytest.mark.parametrize("state", STATES)
def test_workers_that_race_on_a_thread_lose_no_checkpoint(memory_url, small_packs, state):
    graphs = [chat(ChatkeepSaver(open_store(memory_url)), state) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(talk, graphs, [range(5), range(5, 10), range(10, 15)]))
    history = list(graphs[0].get_state_history(config()))
    assert len(history) == 45
    contents = {m.content for snapshot in history for m in snapshot.values["messages"]}
    assert contents == set(transcript_of(range(15)))


def test_an_asyncio_store_runs_graphs_at_once(url):
    async def main():
        async with aio.open_store(url) as store:
            graph = chat(ChatkeepSaver(store))
            question = {"messages": [("user", "ask")]}
            await asyncio.gather(*(graph.ainvoke(question, config(n)) for n in range(3)))
            await graph.checkpointer.acopy_thread(0, 3)
            resumed = (graph.ainvoke(Command(resume=f"{n}"), config(n)) for n in range(4))
            return [result["messages"][-1].text for result in await asyncio.gather(*resumed)]

    assert asyncio.run(main()) == [f"{n}{text('ask')}" for n in range(4)]


KILLED_ONCE = """
import operator, os, signal, sys, time
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph
from chatkeep import open_store
from chatkeep.integrations.langgraph import ChatkeepSaver

url, is_first = sys.argv[1], sys.argv[2] == "first"
saver, config = ChatkeepSaver(open_store(url)), {"configurable": {"thread_id": "t"}}

class State(TypedDict):
    done: Annotated[list, operator.add]

def quick(state):
    print("quick ran", flush=True)
    return {"done": ["quick"]}

def slow(state):
    while is_first:
        if ("done", ["quick"]) in [w[1:] for w in saver.get_tuple(config).pending_writes]:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
    return {"done": ["slow"]}

builder = StateGraph(State).add_node(quick).add_node(slow)
graph = builder.add_edge(START, "quick").add_edge(START, "slow").compile(checkpointer=saver)
print(graph.invoke({"done": ["input"]} if is_first else None, config, durability="sync")["done"])
"""


def test_a_killed_run_resumes_in_another_process(fresh_url):
    command = [sys.executable, "-c", KILLED_ONCE, fresh_url("sqlite")]
    first, second = (
        subprocess.run([*command, which], capture_output=True, text=True)
        for which in ("first", "second")
    )
    assert (first.returncode, first.stdout) == (-9, "quick ran\n"), first.stderr
    assert second.stdout == "['input', 'quick', 'slow']\n", second.stderr


def test_the_process_keeps_no_more_than_cache_bytes(fresh_url):
    with open_store(fresh_url("sqlite"), cache_bytes=1_000_000) as store:
        graph = chat(ChatkeepSaver(store), length=5000)
        talk(graph, range(2), "warm-up", 5000)
        tracemalloc.start()
        try:
            for thread_id in range(8):
                talk(graph, range(6), thread_id, 5000)
            gc.collect()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert 200_000 < held < 1_000_000


def test_a_value_larger_than_any_record_is_stored_and_copied(store):
    saver, large = ChatkeepSaver(store), Random(0).randbytes(34_000_000)
    put(saver, file=large)
    saver.copy_thread("t", "copy")
    assert values_at(saver, config("copy")) == {"file": large}


def test_a_message_of_small_texts_may_be_larger_than_any_record(memory_url):
    rows = [Random(row).randbytes(12_000) for row in range(3000)]
    messages = [ToolMessage("", tool_call_id="1", artifact=rows)]
    put(ChatkeepSaver(open_store(memory_url)), messages=messages)
    assert values_at(ChatkeepSaver(open_store(memory_url)), config()) == {"messages": messages}


def test_mistakes_are_named(store):
    saver = ChatkeepSaver(store)
    for call, error, words in [
        (lambda: ChatkeepSaver(DictStore()), chatkeep.ConfigError, "ChatkeepSaver"),
        (lambda: ChatkeepSaver("sqlite:///x.db"), chatkeep.ConfigError, "not str"),
        (lambda: ChatkeepSaver(store, keep=0), chatkeep.ConfigError, "keep"),
        (lambda: saver.get_tuple({"configurable": {}}), chatkeep.ConfigError, "thread_id"),
        (lambda: saver.prune("thread"), chatkeep.InvalidInputError, "list of ids"),
        (lambda: saver.prune(["t"], strategy="oldest"), ValueError, "keep_latest"),
        (
            lambda: ChatkeepSaver(aio.open_store("memory://")).get_tuple(config()),
            chatkeep.ConfigError,
            "asyncio store",
        ),
    ]:
        with pytest.raises(error, match=words):
            call()
