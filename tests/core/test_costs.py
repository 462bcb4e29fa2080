"""What a call sends, fetches, counts and keeps does not grow with what it has no need of."""

import gc
import os
import tracemalloc
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatkeep import (
    ChatMemory,
    CorruptDataError,
    Image,
    Message,
    MessageWindow,
    Policy,
    TimeWindow,
    TokenWindow,
    ToolCall,
    TrimToolResults,
    TurnWindow,
    open_store,
)
from chatkeep.memory.eviction import policies
from chatkeep.serializers import dumps, loads
from tests.core.support import add_each, chat, script, stored_record, watched_store, weight

PHOTO = 100_000
ROOM_FOR_A_FEW_PHOTOS = 20 * PHOTO


def photo_turn(number):
    """A question with a photo, and a screenshot from a tool."""
    call, photo = f"call{number}", Image(os.urandom(PHOTO), "image/png")
    return [
        Message.user([f"U{number}", photo]),
        Message.assistant(tool_calls=[ToolCall(call, "look")]),
        Message.tool(call, ["seen", photo]),
        Message.assistant(f"A{number}"),
    ]


@pytest.mark.parametrize(
    "policy",
    [
        None,
        MessageWindow(41),
        TurnWindow(10) & TimeWindow(3600),
        TokenWindow(33_000),
        TokenWindow(17_000) & TrimToolResults(),
    ],
    ids=repr,
)
def test_an_add_downloads_nothing_of_a_window_that_outweighs_the_cache(memory_url, policy):
    store, driver = watched_store(memory_url, cache_bytes=ROOM_FOR_A_FEW_PHOTOS)
    small, roomy = (ChatMemory(s, "id", policy) for s in (store, open_store("memory://")))
    for number in range(14):
        if number == 1:
            driver.forget()
        for message in [Message.system(f"S{number // 5}"), *photo_turn(number)]:
            assert small.add(message) == roomy.add(message)
            assert store.engine.cache.weight <= ROOM_FOR_A_FEW_PHOTOS
    assert set(driver.calls) == {"commit"}
    assert small.prompt() == roomy.prompt()
    stored = stored_record(open_store(memory_url), "id").frames.values()
    assert 0 < driver.received < sum(map(len, stored))
    assert small.messages() == roomy.messages() == open_store(memory_url).get_messages("id")


def test_a_window_of_very_many_messages_is_cached_too(memory_url):
    store, driver = watched_store(memory_url, cache_bytes=1_000_000)
    store.update_messages("id", messages := chat("U A " * 500))
    driver.forget()
    add_each(ChatMemory(store, "id"), "U A " * 5)
    assert driver.calls == ["commit"] * 10
    assert store.get_messages("id") == messages + chat("U A " * 5)


def test_a_turn_reads_a_heavy_window_once(memory_url):
    store, driver = watched_store(memory_url, cache_bytes=ROOM_FOR_A_FEW_PHOTOS)
    memory = ChatMemory(store, "id")
    memory.add(messages := [message for n in range(10) for message in photo_turn(n)])
    turn = memory.ask("U")
    driver.forget()
    turn.add("A")
    assert driver.calls == ["commit"]
    assert turn.stored == messages + chat("U A")


def test_whatever_needs_the_content_of_a_heavy_window_gets_it(memory_url):
    class Reading(Policy):
        def evict(self, window):
            assert all(type(message) is Message for message in window.messages)
            return []

    def counter(message):
        assert type(message) is Message
        return 1

    store = open_store(memory_url, cache_bytes=ROOM_FOR_A_FEW_PHOTOS)
    first = ChatMemory(store, "id").add(photo_turn(0), request_id="first")
    ChatMemory(store, "id").add([message for n in range(1, 10) for message in photo_turn(n)])
    assert ChatMemory(store, "id").add(photo_turn(0), request_id="first") == first
    for policy in (Reading(), TokenWindow(100, counter)):
        add_each(ChatMemory(store, "id", policy), "U A")
    ChatMemory(open_store(memory_url), "id").remove(first[3].id)
    ChatMemory(store, "id").add(Message.user("U"))
    assert store.get_messages("id") == open_store(memory_url).get_messages("id")
    assert store.get_messages("id")[:3] == first[:3]
    assert len(store.get_messages("id")) == 44


def test_a_token_window_counts_no_further_back_than_it_reaches(store):
    counted = []

    def counter(message):
        counted.append(message)
        return 1

    store.update_messages("id", chat("S " + "U C(a) T(a) A " * 2500))
    memory = ChatMemory(store, "id", TokenWindow(21, counter))
    assert script(memory.messages()) == "S" + " U C(a) T(a) A" * 5
    assert len(memory.prompt()["messages"]) == 21
    assert len(counted) < 50


_WORDS = ["U", "U", "A", "A", "U!", "A!", "C(a)", "C(a,b)", "T(a)", "T(b)", "T(a)!", "D"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_WORDS), max_size=40), st.integers(2, 12), st.booleans())
def test_counting_less_evicts_the_same(words, limit, keeps_less):
    windows = []
    for worth_sparing in (0, 10**6):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(policies, "_WORTH_SPARING", worth_sparing)
            store = open_store("memory://")
            store.update_messages("id", chat(" ".join(["S", *words])))
            policy = TokenWindow(limit, weight, keep=limit // 2 if keeps_less else None)
            windows.append(script(ChatMemory(store, "id", policy).messages()))
    assert windows[0] == windows[1]


@pytest.mark.parametrize("history", [False, True])
def test_a_prompt_that_changes_with_each_turn_does_not_grow_the_head(memory_url, history):
    store, driver = watched_store(memory_url)
    sent, follower = [], open_store(memory_url)
    for number in range(200):
        driver.forget()
        memory = ChatMemory(store, "id", history=history)
        memory.add(chat(f"S{number} U"))
        memory.add(chat("A"))
        sent.append(driver.sent)
        if number % 7 == 0:
            assert follower.get_messages("id") == memory.messages()
    assert sent[199] < sent[40] * 1.05
    cold, driver = watched_store(memory_url)
    assert script(cold.get_messages("id")) == "S199" + " U A" * 200
    assert driver.calls == ["load"]


_CHANGES = ["turn"] * 6 + ["pop", "rewind", "remove", "replace", "append", "evict", "big"]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(_CHANGES), st.integers(0, 99))), st.booleans())
def test_a_window_among_replaced_prompts_reads_the_same_everywhere(changes, history):
    url = f"memory://{os.urandom(8).hex()}"
    stores = [open_store(url), open_store(url)]
    for number, (change, pick) in enumerate([("turn", 0)] * 36 + changes):
        store = stores[pick % 2]
        memory = ChatMemory(store, "id", history=history)
        said = [message for message in memory.messages() if message.role != "system"]
        if change in ("turn", "big") or not said:
            padding = "x" * 1_100_000 * (change == "big")
            memory.add(Message.system(f"S{number}{padding}"), *chat(f"U{number} A{number}"))
        elif change == "remove":
            memory.remove(said[pick % len(said)].id)
        elif change == "replace":
            memory.replace(said[pick % len(said)].id, "new")
        elif change == "append":
            store.append_messages("id", chat(f"S{number} U"))
        elif change == "evict":
            add_each(ChatMemory(store, "id", MessageWindow(len(said))), "U")
        else:
            getattr(memory, change)()
        wanted = [message.id for message in store.get_messages("id")]
        assert [message.id for message in open_store(url).get_messages("id")] == wanted
    assert stores[0].get_messages("id") == stores[1].get_messages("id")
    stores[0].delete_messages("id")


def test_a_message_lost_among_replaced_prompts_is_noticed(store, memory_url):
    for number in range(60):
        ChatMemory(store, "id").add(chat(f"S{number} U A"))
    del stored_record(store, "id").frames[3 * 50 + 2]
    with pytest.raises(CorruptDataError, match="missing"):
        open_store(memory_url).get_messages("id")


def memory_used_by(work):
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dialect", ["anthropic", "gemini", "langchain", "openai_responses"])
@pytest.mark.parametrize("rows", [[{"id": n} for n in range(100)], [{}] * 100, "word " * 500])
def test_what_prompts_keep_is_within_the_cache(memory_url, dialect, rows):
    writer, reader = open_store(memory_url), open_store(memory_url, cache_bytes=500_000)
    call = ToolCall("a", "save", {"rows": rows})
    for number in range(60):
        turn = [Message.user("U"), Message.assistant(None, [call]), Message.tool("a", "saved")]
        writer.update_messages(number, turn)
    ChatMemory(writer, 0).prompt(dialect)  # loads the dialect

    def work():
        for number in range(60):
            ChatMemory(reader, number).prompt(dialect)

    assert 50_000 < memory_used_by(work)[0] < 500_000


def test_empty_containers_take_no_memory_of_their_own():
    size, kept = 200_000, []
    given = {"rows": [{} for _ in range(size)]}
    used, peak = memory_used_by(lambda: kept.append(Message.user("U", metadata=given)))
    assert used < 10 * size
    assert peak < 40 * size
    assert loads(dumps(kept)) == kept


def test_a_writer_stands_back_only_for_a_while_after_it_met_others(memory_url, monkeypatch):
    store, driver = watched_store(memory_url)
    memory, rival = (ChatMemory(each, "id") for each in (store, open_store(memory_url)))
    rivals_left, pauses, clock = [3], [], count(step=0.001)

    def interfere():
        add_each(rival, "U")
        rivals_left[0] -= 1
        if rivals_left[0]:
            driver.faults["commit"] = interfere, None

    monkeypatch.setattr("chatkeep._concurrency.runtime.time.sleep", pauses.append)
    monkeypatch.setattr("chatkeep.store._engine.engine.monotonic", lambda: next(clock))
    add_each(memory, "U A")
    assert not pauses
    driver.faults["commit"] = interfere, None
    add_each(memory, "U")
    retries = len(pauses)
    add_each(memory, "A " * 50)
    assert retries == 2
    assert 0 < len(pauses) - retries < 30
    assert len(memory.messages()) == 56
