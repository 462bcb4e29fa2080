"""Each framework with a scripted model, on chatkeep or on a store of its own."""

import asyncio
import sqlite3
import warnings
from abc import abstractmethod
from contextlib import closing
from functools import partial

import pydantic_ai
import pymongo
from agents import Agent, Model, ModelResponse, RunConfig, Runner, SessionSettings, Usage
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatResponse, MockLLM
from llama_index.core.memory import ChatMemoryBuffer
from openai.types.responses import ResponseOutputMessage
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelRequest, TextPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.contenders import agents_peers, langchain_peers, llamaindex_peers
from benchmarks.contenders.base import LIMIT, Connected, Contender
from benchmarks.contenders.peers import PEERS
from chatkeep import ChatMemory, aio, open_store
from chatkeep.integrations.langchain import ChatkeepHistory, ChatkeepMiddleware
from chatkeep.integrations.llamaindex import ChatkeepMemory
from chatkeep.integrations.openai_agents import ChatkeepSession
from chatkeep.integrations.pydantic_ai import ChatkeepCapability
from chatkeep_conformance.compare.workload import WINDOW


class _Framework(Contender):
    """Runs on `peer`, a kind of contender that holds the framework's store, or else on chatkeep."""

    # Some frameworks put the question on top of the window.
    window_sizes = range(LIMIT - 3, LIMIT + 3)
    dialect: str
    asynchronous = False

    def __init__(self, place, peer=None):
        super().__init__(place)
        self.name, self.kind = (peer.name, "peer") if peer else ("chatkeep", "chatkeep")
        self.peer = peer and peer(place)
        self.reply = self.seen = None

    async def open(self):
        if self.peer:
            await self.stack.enter_async_context(self.peer)
        elif self.asynchronous:
            self.store = await self.stack.enter_async_context(aio.open_store(self.place.url))
        else:
            self.store = self.stack.enter_context(open_store(self.place.url))
        self.build()

    async def seed(self, chat, messages):
        options = {"dialect": self.dialect, "history": True}
        if self.peer:
            await self.peer.seed(chat, messages)
        elif self.asynchronous:
            await aio.ChatMemory(self.store, chat, WINDOW, **options).add(*messages)
        else:
            ChatMemory(self.store, chat, WINDOW, **options).add(*messages)

    async def turn(self, chat, turn):
        (self.reply,) = turn.answered
        await self.run(chat, turn.asked[0])
        return self.seen

    def answer(self, messages):
        """The scripted model: it notes what it was sent, and gives this turn's reply."""
        self.seen = messages
        return self.reply

    @abstractmethod
    def build(self):
        """Make whatever an app would keep between requests."""

    @abstractmethod
    async def run(self, chat, question):
        """Have the framework answer the question."""


class AgentsRunner(_Framework):
    dialect, asynchronous = "openai_responses", True
    native = staticmethod(agents_peers.responses_item)

    def build(self):
        answer = self.answer

        class Scripted(Model):
            async def get_response(self, system_instructions, input, *args, **options):
                return ModelResponse([ResponseOutputMessage(**answer(input))], Usage(), None)

            def stream_response(self, *args, **options):
                raise NotImplementedError

        self.agent = Agent("assistant", model=Scripted())
        limit = SessionSettings(limit=LIMIT) if self.peer else None
        self.config = RunConfig(tracing_disabled=True, session_settings=limit)

    async def run(self, chat, question):
        if self.peer:
            session = self.peer.sessions[chat]
        else:
            session = ChatkeepSession(self.store, chat, WINDOW, history=True)
        await Runner.run(self.agent, question["content"], session=session, run_config=self.config)


class _LangChain(_Framework):
    dialect = "langchain"
    native = staticmethod(langchain_peers.langchain_message)

    def model(self):
        answer = self.answer

        class Scripted(BaseChatModel):
            _llm_type = "scripted"

            def _generate(self, messages, *args, **options):
                return ChatResult(generations=[ChatGeneration(message=answer(messages))])

        return Scripted()


class LangChainChain(_LangChain):
    def build(self):
        def history(session_id):
            if self.peer:
                return self.peer.histories[session_id]
            return ChatkeepHistory(self.store, session_id, WINDOW, history=True)

        # Both sides have the step that a peer needs, since a step costs more than its trimming.
        trimmed = RunnableLambda(lambda messages: messages[-LIMIT - 1 :])
        with warnings.catch_warnings(action="ignore"):  # it is deprecated, and still much used
            self.chain = RunnableWithMessageHistory(trimmed | self.model(), history)

    async def run(self, chat, question):
        self.chain.invoke([question], {"configurable": {"session_id": chat}})


class _Checkpointer(Connected):
    """LangGraph's own saver for the backend."""

    name = "LangGraph checkpointer"

    async def open(self):
        enter = self.stack.enter_context
        if self.place.backend == "sqlite":
            self.saver = enter(SqliteSaver.from_conn_string(self.own_path()))
        elif self.place.backend == "postgresql":
            self.saver = enter(PostgresSaver.from_conn_string(self.place.url))
            self.saver.setup()
        else:
            self.saver = MongoDBSaver(enter(pymongo.MongoClient(self.place.url, journal=True)))


class LangChainAgent(_LangChain):
    def build(self):
        @wrap_model_call
        def trimmed(request, handler):
            return handler(request.override(messages=request.messages[-LIMIT:]))

        if self.peer:
            options = {"middleware": [trimmed], "checkpointer": self.peer.saver}
        else:
            options = {"middleware": [ChatkeepMiddleware(self.store, WINDOW, history=True)]}
        self.agent = create_agent(self.model(), **options)

    async def seed(self, chat, messages):
        if self.peer:
            self.agent.update_state(_thread(chat), {"messages": messages}, "model")
        else:
            await super().seed(chat, messages)

    async def run(self, chat, question):
        self.agent.invoke({"messages": [question]}, _thread(chat))


class LlamaIndexEngine(_Framework):
    dialect = "llamaindex"
    native = staticmethod(llamaindex_peers.llamaindex_message)

    def build(self):
        answer = self.answer

        class Scripted(MockLLM):
            def chat(self, messages, **options):
                return ChatResponse(message=answer(messages))

        self.llm = Scripted()

    async def run(self, chat, question):
        if self.peer:
            # Its limit is in tokens. Counting words is cheaper, and these make a window of 19.
            memory = ChatMemoryBuffer(
                token_limit=LIMIT * 60,
                tokenizer_fn=str.split,
                chat_store=self.peer.store,
                chat_store_key=chat,
            )
        else:
            memory = ChatkeepMemory(self.store, chat, WINDOW, history=True)
        SimpleChatEngine(self.llm, memory, []).chat(question.content)


class _JsonRows(Connected):
    """pydantic-ai has no store, so this is the least that an app would write for itself."""

    name = "its messages as JSON, a row a turn"

    async def open(self):
        connection = sqlite3.connect(self.own_path(), isolation_level=None, check_same_thread=False)
        self.database = self.stack.enter_context(closing(connection))
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE turns (chat TEXT, messages BLOB); CREATE INDEX by_chat ON turns (chat)"
        )

    async def seed(self, chat, messages):
        self.database.execute("BEGIN")
        for start in range(0, len(messages), 2):
            self.add(chat, ModelMessagesTypeAdapter.dump_json(messages[start : start + 2]))
        self.database.execute("COMMIT")

    async def call(self, method, *args):
        """Block the event loop, which is the quickest way for one task alone."""
        return method(*args)

    def add(self, chat, data):
        self.database.execute("INSERT INTO turns VALUES (?, ?)", (chat, data))

    def read(self, chat):
        query = "SELECT messages FROM turns WHERE chat = ? ORDER BY rowid DESC LIMIT ?"
        rows = self.database.execute(query, (chat, LIMIT // 2)).fetchall()
        return [m for (data,) in rows[::-1] for m in ModelMessagesTypeAdapter.validate_json(data)]


class _JsonRowsInThread(_JsonRows):
    """The same for an app that keeps its event loop free, as chatkeep does."""

    name = "the same rows, in a thread"
    call = staticmethod(asyncio.to_thread)


class PydanticAgent(_Framework):
    dialect, asynchronous = "pydantic_ai", True

    def native(self, item):
        if item["role"] == "user":
            return ModelRequest([UserPromptPart(item["content"])])
        return pydantic_ai.ModelResponse([TextPart(item["content"])])

    def build(self):
        async def scripted(messages, info):
            return self.answer(list(messages))

        ours = [] if self.peer else [ChatkeepCapability(self.store, WINDOW, history=True)]
        self.agent = pydantic_ai.Agent(FunctionModel(scripted), capabilities=ours)

    async def run(self, chat, question):
        text = question.parts[0].content
        if rows := self.peer:
            result = await self.agent.run(text, message_history=await rows.call(rows.read, chat))
            await rows.call(rows.add, chat, result.new_messages_json())
        else:
            await self.agent.run(text, conversation_id=chat)


def rivals_on(backend):
    """For each framework with a store on this backend: the kinds of contender, chatkeep's first."""

    def peers_in(module):
        return [peer for peer in PEERS[backend] if peer.__module__ == module.__name__]

    has_saver = backend in ("sqlite", "postgresql", "mongodb")
    rows = [_JsonRows, _JsonRowsInThread] if backend == "sqlite" else []
    frameworks = {
        "Agents SDK runner": (AgentsRunner, peers_in(agents_peers)),
        "LangChain chain": (LangChainChain, peers_in(langchain_peers)),
        "LangChain agent": (LangChainAgent, [_Checkpointer] * has_saver),
        "LlamaIndex chat engine": (LlamaIndexEngine, peers_in(llamaindex_peers)),
        "pydantic-ai agent": (PydanticAgent, rows),
    }
    return {
        name: [kind, *(partial(kind, peer=peer) for peer in peers)]
        for name, (kind, peers) in frameworks.items()
        if peers
    }


def _thread(chat):
    return {"configurable": {"thread_id": chat}}
