"""What holds for every SDK and framework."""

import asyncio
import contextlib
import inspect
import subprocess
import sys
import threading
import typing
from datetime import timedelta

import pytest

from chatkeep import (
    ChatMemory,
    ChatMemoryStore,
    Message,
    MessageWindow,
    Summary,
    SummaryBuffer,
    TimeWindow,
    TokenWindow,
    ToolCall,
    TurnWindow,
    VectorRecall,
    aio,
    open_store,
)
from chatkeep.integrations import langchain, llamaindex, openai_agents, pydantic_ai, remember
from tests.integrations.clients import ASKERS, DIALECTS, FRAMEWORKS, SYSTEM
from tests.integrations.support import stored, transcript, watched_store, weather_turn

CLIENTS = [*DIALECTS, *FRAMEWORKS]


def without_system(lines):
    return [line for line in lines if line != SYSTEM]


@pytest.mark.parametrize("name", ASKERS)
def test_a_conversation_with_tools_and_a_small_window_survives_restarts(name, model, fresh_url):
    url = fresh_url("sqlite")
    questions = ["I am Ada", "Weather in Oslo and Rome?", "Weather in Bern then Riga?", "Bye"]
    heard = []
    for question in questions:
        with open_store(url) as store:
            ASKERS[name](store, question, MessageWindow(7), history=True)
            assert len(store.get_messages("ada")) <= 7
            lines = without_system(transcript(store))
        heard.append(model.heard())
        assert model.heard("system") == [SYSTEM]
    assert model.requests[1][1:3] == [("user", "I am Ada"), ("assistant", "You said: I am Ada")]
    assert "I am Ada" not in heard[-1]
    assert lines[:5] == ["I am Ada", "You said: I am Ada", questions[1], "call Oslo", "call Rome"]
    assert sorted(lines[5:7]) == ["Oslo is sunny", "Rome is sunny"]
    assert lines[7:] == [
        "Report: Oslo is sunny; Rome is sunny",
        questions[2],
        *["call Bern", "Bern is sunny", "call Riga", "Riga is sunny", "Report: Riga is sunny"],
        *["Bye", "You said: Bye"],
    ]


@pytest.mark.parametrize("name", CLIENTS)
def test_a_turn_that_is_larger_than_the_window_keeps_its_question(name, model, store):
    ASKERS[name](store, "Weather in Oslo then Rome then Bern?", MessageWindow(2), history=True)
    assert model.heard() == ["Weather in Oslo then Rome then Bern?"]
    assert len(without_system(transcript(store))) == 8
    assert without_system(stored(store))[1:] == ["Report: Bern is sunny"]


def test_one_conversation_passes_through_every_client_twice(model, store):
    names = [*CLIENTS, *reversed(CLIENTS)]
    for number, name in enumerate(names):
        ASKERS[name](store, f"Weather in Town{number}?")
        assert model.heard("result") == [f"Town{n} is sunny" for n in range(number + 1)], name
    expected = [line for n in range(len(names)) for line in weather_turn(f"Town{n}")]
    assert without_system(stored(store)) == expected


def test_a_conversation_starts_in_langchain_on_redis_and_goes_on_with_anthropic(model, fresh_url):
    url = fresh_url("redis")
    with open_store(url) as store:
        for question in ("I am Ada", "Weather in Oslo and Rome?"):
            ASKERS["langchain"](store, question, TurnWindow(2))
    with open_store(url) as store:
        ASKERS["anthropic"](store, "Weather in Bern?", TurnWindow(2))
        assert stored(store)[-4:] == weather_turn("Bern")
    assert model.heard() == ["Weather in Oslo and Rome?", "Weather in Bern?"]
    *at_once, last = model.heard("result")  # tools that run at once are stored as they finish
    assert (sorted(at_once), last) == (["Oslo is sunny", "Rome is sunny"], "Bern is sunny")


@pytest.mark.parametrize("name", CLIENTS)
def test_a_history_left_by_crashes_is_sent_in_a_valid_form(name, model, store):
    def calls(*ids):
        return Message.assistant(tool_calls=[ToolCall(i, "get_weather", '{"a":"b"}') for i in ids])

    ChatMemory(store, "ada").add(
        *[Message.user("one"), Message.tool("lost", "no call"), calls("a", "b")],
        *[Message.tool("a", "A"), Message.user("two"), Message.user("three"), calls("a", "c")],
        Message.tool("c", "C"),
    )
    ASKERS[name](store, "four")
    assert model.heard() == ["one", "two", "three", "four"]
    assert {"A", "C"} < set(model.heard("result"))
    assert stored(store)[-2:] == ["four", "You said: four"]


@pytest.mark.parametrize("name", CLIENTS)
def test_the_turn_after_a_tool_that_raised_works(name, model, store):
    # Some frameworks wrap the error, and LlamaIndex shows it to the model.
    with contextlib.suppress(Exception):
        ASKERS[name](store, "Weather in Oslo and Atlantis?")
    ASKERS[name](store, "Weather in Rome?")
    assert model.heard() == ["Weather in Oslo and Atlantis?", "Weather in Rome?"]
    assert stored(store)[-4:] == weather_turn("Rome")


@pytest.mark.parametrize("name", CLIENTS)
def test_a_reply_over_the_token_budget_does_not_block_later_questions(name, model, store):
    ChatMemory(store, "ada").add(Message.user("Tell all"), Message.assistant("word " * 2000))
    ASKERS[name](store, "Shorter", TokenWindow(200))
    assert model.heard() == ["Tell all", "Shorter"]


def _summarise(previous, messages):
    return " ".join([previous or "", *(m.text for m in messages if m.role == "user")])


POLICIES = {
    "tokens": TokenWindow(150),
    "time": TimeWindow(timedelta(hours=1)),
    "summary": Summary(_summarise),
    "buffer": SummaryBuffer(_summarise, 150),
    "recall": VectorRecall(lambda texts: [[1.0, len(text)] for text in texts], 1, TurnWindow(1)),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", ["anthropic", *FRAMEWORKS])
def test_any_policy_stores_each_message_once(name, policy, model, store):
    cities = ["Oslo", "Rome", "Bern"]
    for city in cities:
        ASKERS[name](store, f"Weather in {city}?", POLICIES[policy], history=True)
    expected = [line for city in cities for line in weather_turn(city)]
    assert without_system(transcript(store)) == expected
    if policy in ("summary", "buffer"):
        assert "Oslo" in model.heard()[0]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_an_asyncio_store_serves_async_calls(name, fresh_url):
    url = fresh_url("sqlite")

    async def talk():
        async with aio.open_store(url) as store:
            for city in ("Oslo", "Rome"):
                await FRAMEWORKS[name](store, f"Weather in {city}?")

    asyncio.run(talk())
    with open_store(url) as store:
        assert stored(store) == weather_turn("Oslo") + weather_turn("Rome")


@pytest.mark.parametrize("name", ["openai_chat", *FRAMEWORKS])
def test_a_store_of_three_methods_is_enough(name):
    class DictStore(ChatMemoryStore):
        def __init__(self):
            self.lists = {}

        def get_messages(self, memory_id):
            return self.lists.get(memory_id, [])

        def update_messages(self, memory_id, messages):
            self.lists[memory_id] = list(messages)

        def delete_messages(self, memory_id):
            self.lists.pop(memory_id, None)

    store = DictStore()
    for city in ("Oslo", "Rome"):
        ASKERS[name](store, f"Weather in {city}?", TurnWindow(1))
    assert without_system(stored(store)) == weather_turn("Rome")


@pytest.mark.parametrize(
    ("name", "plain", "with_tool"),
    [("openai_agents", 2, 3), ("langchain", 2, 4), ("llamaindex", 2, 3), ("pydantic_ai", 2, 3)],
)
def test_round_trips_are_few_fixed_and_off_the_loop(name, plain, with_tool):
    store, trips = watched_store()
    ASKERS[name](store, "Hello")
    for question, count in [("Hello", plain), ("Weather in Oslo?", with_tool)] * 2:
        trips.clear()
        ASKERS[name](store, question, MessageWindow(5))
        assert len(trips) == count
        assert threading.current_thread() not in trips


def test_a_missing_framework_names_its_extra():
    program = """
import importlib, sys
from chatkeep import ConfigError
for name in ("agents", "langchain", "langchain_core", "llama_index", "pydantic_ai", "openai"):
    sys.modules[name] = None
from chatkeep.integrations import remember
for module in ("openai_agents", "langchain", "llamaindex", "pydantic_ai"):
    try:
        importlib.import_module("chatkeep.integrations." + module)
    except ConfigError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    extras = ["agents", "langchain", "llamaindex", "pydantic-ai"]
    for extra, line in zip(extras, done.stdout.splitlines(), strict=True):
        assert f"chatkeep[{extra}]" in line


def test_the_type_hints_of_every_public_name_resolve():
    kinds = [langchain.ChatkeepHistory, langchain.ChatkeepMiddleware, llamaindex.ChatkeepMemory]
    kinds += [openai_agents.ChatkeepSession, pydantic_ai.ChatkeepCapability]
    assert "store" in typing.get_type_hints(remember)
    for kind in kinds:
        for name, method in vars(kind).items():
            is_ours = inspect.isfunction(method) and method.__module__.startswith("chatkeep")
            if is_ours and name != "model_post_init":  # which pydantic writes
                assert "return" in typing.get_type_hints(method)
