"""The kit, tried on other projects' stores: it must find the faults that they are known to have.

Run by `nox -s peers`. Each wrapper keeps one of our messages, whole, as the text of one of theirs,
so that only their storage is judged. Where a store has no replace, the wrapper makes one from a
clear and an add, and no clause that would blame it for that is listed here.
"""

import hashlib
from functools import partial
from pathlib import Path

import pytest
from langchain_community.chat_message_histories import FileChatMessageHistory, SQLChatMessageHistory
from langchain_core.messages import HumanMessage
from llama_index.core.llms import ChatMessage
from llama_index.storage.chat_store.redis import RedisChatStore
from llama_index.storage.chat_store.sqlite import SQLiteChatStore
from sqlalchemy import create_engine

from chatkeep import Capability, ChatMemoryStore, Message
from chatkeep.serializers import dumps, loads
from chatkeep_conformance import check

SHARED = frozenset({Capability.ATOMIC_APPEND, Capability.PROCESSES, Capability.DURABILITY})


def as_text(message):
    """What is not a message is passed on, for the store itself to refuse."""
    return dumps([message]).decode() if isinstance(message, Message) else message


class LangChain(ChatMemoryStore):
    capabilities = SHARED

    def get_messages(self, memory_id):
        return [loads(m.content.encode())[0] for m in self.history(str(memory_id)).messages]

    def append_messages(self, memory_id, messages):
        self.history(str(memory_id)).add_messages([HumanMessage(as_text(m)) for m in messages])

    def update_messages(self, memory_id, messages):
        theirs, history = [HumanMessage(as_text(m)) for m in messages], self.history(str(memory_id))
        history.clear()
        history.add_messages(theirs)

    def delete_messages(self, memory_id):
        self.history(str(memory_id)).clear()


class LangChainSql(LangChain):
    def __init__(self, url):
        self.engine = create_engine(url)

    def history(self, memory_id):
        return SQLChatMessageHistory(memory_id, connection=self.engine)

    def close(self):
        self.engine.dispose()


class LangChainFile(LangChain):
    def __init__(self, folder):
        self.folder = Path(folder)

    def history(self, memory_id):
        name = hashlib.sha256(memory_id.encode()).hexdigest()
        return FileChatMessageHistory(str(self.folder / name))


class LlamaIndex(ChatMemoryStore):
    capabilities = frozenset({Capability.PROCESSES, Capability.DURABILITY})

    def get_messages(self, memory_id):
        return [loads(m.content.encode())[0] for m in self.theirs.get_messages(str(memory_id))]

    def update_messages(self, memory_id, messages):
        wrapped = [
            ChatMessage(content=as_text(m)) if isinstance(m, Message) else m for m in messages
        ]
        self.theirs.set_messages(str(memory_id), wrapped)

    def delete_messages(self, memory_id):
        self.theirs.delete_messages(str(memory_id))


class LlamaIndexRedis(LlamaIndex):
    def __init__(self, url):
        self.theirs = RedisChatStore(redis_url=url)


class LlamaIndexSqlite(LlamaIndex):
    def __init__(self, url):
        self.theirs = SQLiteChatStore.from_uri(url)


@pytest.fixture
def factory(peer, server, tmp_path):
    sqlite = f"sqlite:///{tmp_path}/chat.db"
    return {
        "langchain sqlite": lambda: partial(LangChainSql, url=sqlite),
        "langchain mysql": lambda: partial(
            LangChainSql, url=server("mysql").url.replace("mysql:", "mysql+pymysql:", 1)
        ),
        "langchain file": lambda: partial(LangChainFile, tmp_path),
        "llamaindex redis": lambda: partial(LlamaIndexRedis, url=server("redis").url),
        "llamaindex sqlite": lambda: partial(LlamaIndexSqlite, url=sqlite),
    }[peer]()


@pytest.mark.parametrize(
    ("peer", "clause", "status"),
    [
        ("langchain mysql", "ids.distinct", "fail"),
        ("langchain mysql", "content.large", "fail"),
        ("langchain mysql", "faults.dropped_idle", "fail"),
        ("langchain mysql", "contract.replace", "pass"),
        ("langchain sqlite", "concurrency.first_open", "fail"),
        ("langchain sqlite", "ids.distinct", "pass"),
        ("langchain sqlite", "content.text", "pass"),
        ("langchain file", "concurrency.appends", "fail"),
        ("langchain file", "crashes.killed_writer", "fail"),
        ("langchain file", "contract.read_back", "pass"),
        ("llamaindex redis", "concurrency.whole_replace", "fail"),
        ("llamaindex redis", "contract.refused_write", "fail"),
        ("llamaindex redis", "crashes.killed_writer", "fail"),
        ("llamaindex redis", "faults.dropped_idle", "pass"),
        ("llamaindex redis", "ids.distinct", "pass"),
        ("llamaindex sqlite", "contract.replace", "fail"),
        ("llamaindex sqlite", "concurrency.first_open", "fail"),
        ("llamaindex sqlite", "contract.read_back", "pass"),
    ],
)
def test_the_kit_finds_what_is_known_of_a_peer(factory, clause, status):
    (result,) = check(factory, only=[clause]).results
    print(result.explain())
    assert result.status == status
