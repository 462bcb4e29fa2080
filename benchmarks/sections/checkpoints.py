"""A LangGraph turn on `ChatkeepSaver`, beside the official savers."""

import asyncio
import contextlib
import sqlite3
import uuid
from collections import defaultdict
from functools import partial
from itertools import count, product
from random import Random
from time import perf_counter
from typing import Annotated, TypedDict

import psycopg
import pymongo
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from benchmarks.setting import Record
from chatkeep import aio, open_store
from chatkeep.integrations.langgraph import ChatkeepSaver
from chatkeep_conformance.compare.timing import Timing

BACKENDS = ("postgresql", "sqlite", "mongodb")
OURS, THEIRS, THEIR_DELTA = "chatkeep", "official", "official, DeltaChannel"
# Like chatkeep, `THEIRS` waits for MongoDB's journal. By its own default it does not.
THEIR_UNJOURNALED = "official, unjournaled"
_TEXT_BYTES = 250  # of a question, and of a reply
_TURNS_PER_ROUND = 4
# Timed turns make a thread longer, so more samples of a short one need more threads.
_SHORT_THREADS = 4
_seeds = count()


def _add_batches(messages, batches):
    return add_messages(messages or [], [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_batches, snapshot_frequency=100)]


def checkpoints(setting):
    """A whole turn in a short and a long thread, warm and cold; and the bytes stored."""
    short, long, stored = (20, 300, 500) if setting.sizes.seconds_per_case else (2, 4, 6)
    rounds = setting.sizes.rounds
    for backend in (backend for backend in setting.backends if backend in BACKENDS):
        with setting.place(backend) as place:
            names = (OURS, THEIRS, THEIR_UNJOURNALED) if backend == "mongodb" else (OURS, THEIRS)
            sides = [Side(name, place) for name in names]
            yield from timed(sides, short, rounds, _SHORT_THREADS)
            yield from timed(sides, long, rounds)
            for turns in (short, long):
                yield from timed_under_asyncio(sides, turns, rounds)
                yield from timed_with_a_tool(sides, turns, rounds)
            for name in (OURS, THEIRS, THEIR_DELTA):
                yield weighed(Side(name, place), stored)


def timed(sides, turns, rounds, thread_count=1):
    """Interleaved turns on threads that are first filled, turn by turn.

    A cold turn is the first of a new saver that has just connected, as in a new process. Importing
    and connecting are left out, for all sides.
    """
    times, threads = defaultdict(list), [f"from {turns}, {n}" for n in range(thread_count)]
    for side, thread in product(sides, threads):
        side.fill(thread, turns)
        side.settle()
    with contextlib.ExitStack() as stack:
        graphs = {side: stack.enter_context(side.graph()) for side in sides}
        for side, thread in _interleaved(sides, threads * rounds):
            with side.graph() as graph:
                times[f"{turns} turns, cold", side].append(turn(graph, thread))
            times[f"{turns} turns", side] += _warm(partial(turn, graphs[side], thread))
    return _records(times)


def timed_under_asyncio(sides, turns, rounds):
    """Warm turns with `ainvoke`, each side on its asyncio saver."""
    times, thread = defaultdict(list), f"asyncio, from {turns}"
    for side in sides:
        with side.graph() as graph:
            _seed(graph, thread, "reply", turns, lambda: [HumanMessage(_text()), _reply()])
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        try:
            graphs = {side: runner.run(side.asyncio_graph(stack)) for side in sides}
            for side, _ in _interleaved(sides, range(rounds)):
                seconds = _warm(lambda side=side: runner.run(asyncio_turn(graphs[side], thread)))
                times[f"{turns} turns, ainvoke", side] += seconds
        finally:
            runner.run(stack.aclose())
    return _records(times)


def timed_with_a_tool(sides, turns, rounds):
    """Warm turns of `create_agent`, each with a tool call and its result."""
    times, thread = defaultdict(list), f"agent, from {turns}"
    with contextlib.ExitStack() as stack:
        agents = {side: side.agent(stack) for side in sides}
        for agent in agents.values():
            _seed(agent, thread, "model", turns, _agents_turn)
        for side, _ in _interleaved(sides, range(rounds)):
            times[f"{turns} turns, agent", side] += _warm(partial(turn, agents[side], thread))
    return _records(times)


def _interleaved(sides, rounds):
    for current in rounds:
        for side in sides:
            yield side, current
            side.settle()
        sides = sides[::-1]


def _warm(take_turn):
    take_turn()  # catches up with what another saver has stored
    return [take_turn() for _ in range(_TURNS_PER_ROUND)]


def _records(times):
    return [
        Record("checkpoints", side.backend, case, side.name, Timing.of(seconds), side.kind)
        for (case, side), seconds in times.items()
    ]


def _seed(graph, thread, node, turns, messages_of_turn):
    """Store the earlier turns in one step. Only a cold turn depends on how they came."""
    messages = [message for _ in range(turns) for message in messages_of_turn()]
    graph.update_state(_config(thread), {"messages": messages}, node)


def weighed(side, turns):
    """What one thread adds to a new database."""
    before = side.stored_bytes()
    seconds = side.fill("weighed", turns)
    contender = f"{side.name}: {(side.stored_bytes() - before) / 1e6:.3g} MB stored"
    case = f"all of {turns} turns"
    return Record("checkpoints", side.backend, case, contender, Timing.of(seconds), side.kind)


def turn(graph, thread):
    started = perf_counter()
    graph.invoke({"messages": [HumanMessage(_text())]}, _config(thread))
    return perf_counter() - started


async def asyncio_turn(graph, thread):
    started = perf_counter()
    await graph.ainvoke({"messages": [HumanMessage(_text())]}, _config(thread))
    return perf_counter() - started


def _config(thread):
    return {"configurable": {"thread_id": thread}}


def _text():
    """Random words, which compress less than prose does."""
    random = Random(next(_seeds))
    return "".join(random.choices("abcdefghijklmnopqrstuvwxyz     ", k=_TEXT_BYTES))


def _reply():
    return AIMessage(_text())


def look_up(query: str) -> str:
    """Look something up."""
    return _text()


def _models_reply(calls_tool):
    """A reply with the metadata that a provider's has."""
    call = {"name": "look_up", "args": {"query": "weather"}, "id": f"call_{uuid.uuid4().hex}"}
    tokens = {"prompt_tokens": 900, "completion_tokens": 60, "total_tokens": 960}
    return AIMessage(
        "" if calls_tool else _text(),
        tool_calls=[call] if calls_tool else [],
        additional_kwargs={"refusal": None},
        response_metadata={
            "token_usage": tokens | {"prompt_tokens_details": {"cached_tokens": 768}},
            "model_name": "scripted",
            "finish_reason": "tool_calls" if calls_tool else "stop",
        },
        usage_metadata={"input_tokens": 900, "output_tokens": 60, "total_tokens": 960},
    )


def _agents_turn():
    call = _models_reply(calls_tool=True)
    result = ToolMessage(_text(), name="look_up", tool_call_id=call.tool_calls[0]["id"])
    return [HumanMessage(_text()), call, result, _models_reply(calls_tool=False)]


class ScriptedModel(BaseChatModel):
    """Answers at once: a question with a tool call, and the tool's result with text."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        reply = _models_reply(calls_tool=messages[-1].type == "human")
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Side:
    """One saver, with a database of its own on the place's server."""

    def __init__(self, name, place):
        self.name, self.backend = name, place.backend
        self.kind = "chatkeep" if name == OURS else "peer"
        self._database = database = f"side_{uuid.uuid4().hex}"
        self._path = place.folder / f"{database}.db"
        if place.backend == "sqlite":
            self._url = f"sqlite:///{self._path}"
        else:
            address, mark, options = place.url.partition("?")
            self._url = f"{address.rpartition('/')[0]}/{database}{mark}{options}"
        if place.backend == "postgresql":
            with psycopg.connect(place.url, autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {database}")
        with self.graph():
            pass

    @contextlib.contextmanager
    def graph(self):
        """A one-node graph on a new saver."""
        with contextlib.ExitStack() as stack:
            yield self._builder().compile(checkpointer=self._saver(stack))

    async def asyncio_graph(self, stack):
        return self._builder().compile(checkpointer=await self._asyncio_saver(stack))

    def agent(self, stack):
        return create_agent(ScriptedModel(), [look_up], checkpointer=self._saver(stack))

    def settle(self):
        """Have the journal written, so that the next side does not wait for this one's writes."""
        if self.name == THEIR_UNJOURNALED:
            with pymongo.MongoClient(self._url, journal=True) as client:
                client[self._database].settled.insert_one({})

    def fill(self, thread, turns):
        with self.graph() as graph:
            return [turn(graph, thread) for _ in range(turns)]

    def stored_bytes(self):
        """Tables with their indexes. On MongoDB, documents before compression."""
        if self.backend == "sqlite":
            with contextlib.closing(sqlite3.connect(self._path)) as connection:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                return connection.execute(query).fetchone()[0]
        if self.backend == "postgresql":
            with psycopg.connect(self._url) as connection:
                query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
                return int(connection.execute(query).fetchone()[0])
        with pymongo.MongoClient(self._url) as client:
            return int(client[self._database].command("dbStats")["dataSize"])

    def _builder(self):
        builder = StateGraph(DeltaState if self.name == THEIR_DELTA else MessagesState)
        builder.add_node("reply", lambda _: {"messages": [_reply()]})
        return builder.add_edge(START, "reply")

    def _saver(self, stack):
        if self.name == OURS:
            return ChatkeepSaver(stack.enter_context(open_store(self._url)))
        if self.backend == "mongodb":
            options = {} if self.name == THEIR_UNJOURNALED else {"journal": True}
            client = stack.enter_context(pymongo.MongoClient(self._url, **options))
            return MongoDBSaver(client, self._database)
        if self.backend == "sqlite":
            saver = stack.enter_context(SqliteSaver.from_conn_string(str(self._path)))
        else:
            saver = stack.enter_context(PostgresSaver.from_conn_string(self._url))
        saver.setup()
        return saver

    async def _asyncio_saver(self, stack):
        enter = stack.enter_async_context
        if self.name == OURS:
            return ChatkeepSaver(await enter(aio.open_store(self._url)))
        if self.backend == "sqlite":
            return await enter(AsyncSqliteSaver.from_conn_string(str(self._path)))
        if self.backend == "postgresql":
            return await enter(AsyncPostgresSaver.from_conn_string(self._url))
        return self._saver(stack)  # MongoDB has one saver for both
