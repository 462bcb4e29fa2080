import asyncio

import agents
import pytest
from agents import RunConfig, Runner, RunState, SessionSettings

from chatkeep import ChatMemory, InvalidInputError, Message, MessageWindow, ToolCall, open_store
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


async def test_runs_at_once_lose_nothing(store):
    questions = [f"Question {number}" for number in range(4)]
    sessions = [ChatkeepSession(store, "ada") for _ in questions]
    await asyncio.gather(
        *(
            Runner.run(agents_agent(), q, session=s)
            for q, s in zip(questions, sessions, strict=True)
        )
    )
    assert sorted(stored(store)) == questions + [f"You said: {q}" for q in questions]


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
