import pytest
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage, ImageBlock
from llama_index.core.workflow import Context

from chatkeep import ConfigError, TokenWindow, TurnWindow, WindowOverflowError, aio
from chatkeep.integrations.llamaindex import ChatkeepMemory
from tests.integrations.clients import llama_agent, llama_llm
from tests.integrations.support import stored, transcript, weather_turn

IMAGE = ImageBlock(image=bytes(range(256)), image_mimetype="image/png")
MESSAGES = [
    ChatMessage(blocks=[IMAGE], additional_kwargs={"n": 1}),
    ChatMessage("Hello", role="assistant"),
]


def test_a_chat_engine_keeps_its_history(store, model):
    def engine():
        memory = ChatkeepMemory(store, "ada", TurnWindow(2), history=True)
        return SimpleChatEngine.from_defaults(llm=llama_llm(), memory=memory)

    engine().chat("one")
    engine().chat("two")
    streamed = engine().stream_chat("three")
    assert "".join(streamed.response_gen) == "You said: three"
    assert model.heard() == ["two", "three"]
    assert transcript(store)[:5:2] == ["one", "two", "three"]


def test_the_sync_methods(store):
    memory = ChatkeepMemory.from_defaults(store=store, memory_id="ada")
    memory.put(ChatMessage("Replaced"))
    memory.set(MESSAGES)
    assert memory.get() == memory.get_all() == MESSAGES
    memory.reset()
    assert memory.get_all() == []


@pytest.mark.anyio
async def test_the_async_methods_on_an_asyncio_store():
    async with aio.open_store("memory://") as store:
        memory = ChatkeepMemory(store, "ada")
        await memory.aput(ChatMessage("Replaced"))
        await memory.aset(MESSAGES)
        assert await memory.aget() == await memory.aget_all() == MESSAGES
        with pytest.raises(ConfigError, match="asyncio store"):
            memory.get()
        await memory.areset()
        assert await memory.aget_all() == []


def test_there_is_no_default_conversation(store):
    with pytest.raises(ConfigError, match="memory_id"):
        ChatkeepMemory.from_defaults(store=store)


def test_a_question_over_the_budget_raises_and_a_long_reply_does_not(store):
    memory = ChatkeepMemory(store, "ada", TokenWindow(100))
    memory.put(ChatMessage("word " * 500))
    with pytest.raises(WindowOverflowError):
        memory.get()
    memory.put_messages([ChatMessage("Hi"), ChatMessage("word " * 500, role="assistant")])
    assert memory.get() == []


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore:.*memory")
async def test_a_context_is_saved_without_the_memory(store):
    agent = llama_agent()
    context = Context(agent)
    await agent.run("Weather in Oslo?", ctx=context, memory=ChatkeepMemory(store, "ada"))
    restored = Context.from_dict(agent, context.to_dict())
    await agent.run("Weather in Rome?", ctx=restored, memory=ChatkeepMemory(store, "ada"))
    assert stored(store) == weather_turn("Oslo") + weather_turn("Rome")
