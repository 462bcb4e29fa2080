import asyncio

import agents
import openai
import pytest
from agents import RunConfig, Runner, RunState, SessionSettings
from agents.extensions.memory import EncryptedSession

from chatkeep import (
    ChatMemory,
    ConfigError,
    InvalidInputError,
    Message,
    MessageWindow,
    ToolCall,
    open_store,
)
from chatkeep.integrations.openai_agents import ChatkeepSession
from tests.integrations.clients import agents_agent
from tests.integrations.support import stored, transcript, weather_turn

pytestmark = pytest.mark.anyio

APIS = [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel]


async def only_rome(context, arguments, call_id):
    return arguments["city"] == "Rome"


def test_it_is_a_session_and_needs_an_id(store):
    assert isinstance(ChatkeepSession(store, 7), agents.Session)
    assert ChatkeepSession(store, 7).session_id == "7"
    with pytest.raises(InvalidInputError):
        ChatkeepSession(store, None)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streamed", [False, True])
async def test_an_approval_waits_across_a_restart(api, streamed, fresh_url):
    url, agent = fresh_url("sqlite"), agents_agent(api, needs_approval=only_rome)

    async def run(given):
        with open_store(url) as store:
            session = ChatkeepSession(store, "ada", MessageWindow(3), history=True)
            if not streamed:
                return await Runner.run(agent, given, session=session), transcript(store)
            result = Runner.run_streamed(agent, given, session=session)
            assert [event async for event in result.stream_events()]
            return result, transcript(store)

    paused, _ = await run("Weather in Oslo and Rome?")
    state = await RunState.from_string(agent, paused.to_state().to_string())
    state.approve(state.get_interruptions()[0])
    result, _ = await run(state)
    assert result.final_output == "Report: Oslo is sunny; Rome is sunny"
    _, lines = await run("Bye")
    assert lines[1:5] == ["call Oslo", "call Rome", "Oslo is sunny", "Rome is sunny"]
    assert lines[5:] == [result.final_output, "Bye", "You said: Bye"]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("cities", ["Rome", "Rome and Oslo", "Oslo and Rome"])
async def test_an_abandoned_approval_does_not_block_the_conversation(api, cities, store, model):
    agent, session = agents_agent(api, needs_approval=only_rome), ChatkeepSession(store, "ada")
    assert (await Runner.run(agent, f"Weather in {cities}?", session=session)).interruptions
    for question in ("Never mind", "Bye"):
        await Runner.run(agent, question, session=session)
    assert model.heard() == [f"Weather in {cities}?", "Never mind", "Bye"]


async def test_a_result_may_be_the_input_of_a_later_run(store, model):
    agent, session = agents_agent(needs_approval=True), ChatkeepSession(store, "ada")
    await Runner.run(agent, "Weather in Oslo?", session=session)
    call = (await session.get_items())[-1]
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "Oslo is sunny"}
    await Runner.run(agent, [output], session=session)
    assert stored(store) == weather_turn("Oslo")


@pytest.mark.parametrize("api", APIS)
async def test_items_come_back_as_the_sdks_own_session_gives_them(api, store):
    session, reference = ChatkeepSession(store, "ada"), agents.SQLiteSession("ada")
    await Runner.run(agents_agent(api), "Weather in Oslo and Rome?", session=reference)
    items = await reference.get_items()
    reference.close()
    await session.add_items(items)
    assert await session.get_items() == items
    for limit in range(1, len(items) + 2):
        assert await session.get_items(limit) == items[-limit:]
    assert await session.get_items(0) == await session.get_items(-1) == []
    assert [await session.pop_item() for _ in items] == items[::-1]
    assert await session.pop_item() is None


@pytest.mark.parametrize("limit", range(9))
@pytest.mark.parametrize("on_run", [False, True])
async def test_the_sdks_limit_keeps_whole_turns(limit, on_run, store, model):
    agent, settings = agents_agent(), SessionSettings(limit=limit)
    await Runner.run(agent, "Weather in Oslo and Rome?", session=ChatkeepSession(store, "ada"))
    session = ChatkeepSession(store, "ada", session_settings=None if on_run else settings)
    config = RunConfig(session_settings=settings if on_run else None)
    await Runner.run(agent, "Bye", session=session, run_config=config)
    assert len(model.heard()) == (2 if limit >= 7 else 1)


async def test_popping_and_clearing_reach_the_transcript(store):
    call = ToolCall("a", "get_weather", '{"city":"Oslo"}')
    ChatMemory(store, "ada", history=True).add(Message.user("Hi"), Message.assistant("So", [call]))
    session = ChatkeepSession(store, "ada")
    assert (await session.pop_item())["call_id"] == "a"
    assert transcript(store) == ["Hi"]
    await session.clear_session()
    assert transcript(store) == []


async def test_runs_at_once_keep_each_question_beside_its_answer(store):
    questions = [f"Question {number}" for number in range(4)]
    sessions = [ChatkeepSession(store, "ada")] * len(questions)
    await asyncio.gather(
        *(
            Runner.run(agents_agent(), q, session=s)
            for q, s in zip(questions, sessions, strict=True)
        )
    )
    lines = stored(store)
    assert sorted(lines[::2]) == questions
    assert lines[1::2] == [f"You said: {question}" for question in lines[::2]]


@pytest.mark.parametrize("lands", [False, True])
async def test_a_resume_whose_write_failed_is_settled_by_the_runner(lands, store):
    class Failing(ChatkeepSession):
        async def add_items(self, items):
            if lands:
                await super().add_items(items)
            raise ConnectionError

    agent, session = agents_agent(needs_approval=True), ChatkeepSession(store, "ada")
    state = (await Runner.run(agent, "Weather in Oslo?", session=session)).to_state()
    state.approve(state.get_interruptions()[0])
    with pytest.raises(ConnectionError):
        await Runner.run(agent, state, session=Failing(store, "ada"))
    await Runner.run(agent, state, session=session)
    assert stored(store) == weather_turn("Oslo")


async def test_a_question_that_is_added_directly_is_stored_at_once(store):
    question = {"role": "user", "content": "Hello"}
    await ChatkeepSession(store, "ada").add_items([question])
    assert await ChatkeepSession(store, "ada").get_items() == [question]


async def test_a_streamed_run_that_failed_may_be_resumed_or_left(store, model):
    agent, session = agents_agent(), ChatkeepSession(store, "ada")
    model.before_reply = lambda request: len(model.requests) < 3 and "down"
    for question in ("Left", "Hello"):
        result = Runner.run_streamed(agent, question, session=session)
        with pytest.raises(openai.BadRequestError):
            [event async for event in result.stream_events()]
    state = await RunState.from_string(agent, result.to_state().to_string())
    await Runner.run(agent, state, session=ChatkeepSession(store, "ada"))
    assert stored(store) == ["Hello", "You said: Hello"]


@pytest.mark.parametrize("meanwhile", ["question", "clear", "guardrail"])
async def test_an_approval_finds_its_turn_again(meanwhile, store):
    agent = agents_agent(needs_approval=True)
    if meanwhile == "guardrail":  # the runner then adds nothing of the step before the pause
        allow = agents.GuardrailFunctionOutput(None, False)
        agent.output_guardrails = [agents.OutputGuardrail(lambda *_: allow)]
    paused = await Runner.run(agent, "Weather in Oslo?", session=ChatkeepSession(store, "ada"))
    state = await RunState.from_string(agent, paused.to_state().to_string())
    state.approve(state.get_interruptions()[0])
    if meanwhile == "question":
        await Runner.run(agent, "Hi", session=ChatkeepSession(store, "ada"))
    elif meanwhile == "clear":
        store.delete_messages("ada")
    await Runner.run(agent, state, session=ChatkeepSession(store, "ada"))
    earlier = ["Hi", "You said: Hi"] if meanwhile == "question" else []
    assert stored(store) == ([] if meanwhile == "clear" else earlier + weather_turn("Oslo"))


async def test_a_tool_is_stored_though_another_of_its_step_fails(store):
    has_run = asyncio.Event()

    @agents.function_tool(failure_error_function=None)
    async def get_weather(city: str):
        if city == "Atlantis":
            await has_run.wait()
            raise LookupError
        return f"{city} is sunny"

    class Signal(agents.AgentHooks):
        async def on_tool_end(self, *arguments):
            has_run.set()

    agent = agents_agent().clone(tools=[get_weather], hooks=Signal())
    session = ChatkeepSession(store, "ada")
    with pytest.raises(agents.UserError):
        await Runner.run(agent, "Weather in Oslo and Atlantis?", session=session)
    assert stored(store) == ["Weather in Oslo and Atlantis?", "call Oslo", "Oslo is sunny"]


async def test_a_wrapped_session_takes_back_its_own_question(store):
    class Wrapped(ChatkeepSession):
        async def add_items(self, items):
            await super().add_items(items)

    session = Wrapped(store, "ada")
    with pytest.raises(openai.BadRequestError):
        await Runner.run(agents_agent(), "POISON", session=session)
    ChatMemory(store, "ada").add(Message.user("Other tab"), Message.assistant("Ok"))
    await session.take_back()
    assert stored(store) == ["Other tab", "Ok"]


async def test_an_encrypted_session_is_pointed_to_the_stores_own_encryption(store, model):
    session = EncryptedSession("ada", ChatkeepSession(store, "ada"), "a key")
    with pytest.raises(ConfigError, match="encryption_keys"):
        await Runner.run(agents_agent(), "Hello", session=session)
    assert model.requests == []


async def test_items_with_placeholder_ids_are_the_callers_own(store):
    content = [{"type": "output_text", "text": "Hello", "annotations": []}]
    reply = {"id": "__fake_id__", "type": "message", "role": "assistant", "content": content}
    session = ChatkeepSession(store, "ada")
    await session.add_items([{"role": "user", "content": "Hi"}, reply])
    (await session.get_items())[1]["content"][0]["annotations"].append("changed")
    assert (await session.get_items())[1] == reply
