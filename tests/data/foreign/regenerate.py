"""Write conversations with other libraries' own classes, and record their raw data.

Needs chatkeep[conformance], aiosqlite, asyncpg and the packages in PACKAGES.
"""

import asyncio
import json
import os
import sqlite3
import tempfile
import uuid
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false")

import langchain_mongodb
import langchain_postgres
import langchain_redis
import psycopg
import redis
import sqlalchemy as sa
from agents import SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession, RedisSession, SQLAlchemySession
from bson import json_util
from langchain_community import chat_message_histories as community
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)

from chatkeep_conformance.servers import provide

PACKAGES = [f"langchain-{name}" for name in ("community", "postgres", "mongodb", "redis")]
PACKAGES.append("openai-agents")
IDS = ["ada", "Ada:é *'1"]
UUIDS = [str(uuid.UUID(int=number)) for number in (1, 2)]


def langchain_messages(who):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/map.png"}}
    return [
        SystemMessage("Be brief."),
        HumanMessage([{"type": "text", "text": f"I am {who}. 天気は? 🌦"}, image]),
        AIMessage("", tool_calls=[{"id": "c1", "name": "weather", "args": {"city": "Zürich"}}]),
        ToolMessage('{"celsius": 21}', tool_call_id="c1"),
        AIMessage("21 °C.\nMild."),
    ]


def agents_items(who):
    answer = {"type": "output_text", "text": "21 °C.", "annotations": []}
    return [
        {"role": "user", "content": f"I am {who}. 天気は? 🌦"},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "21"},
        {"id": "msg_1", "type": "message", "role": "assistant", "content": [answer]},
        {"role": "user", "content": "Thanks."},
    ]


def write_langchain(make, ids=IDS):
    histories = {key: make(key) for key in ids}
    for position in range(5):  # interleaved, as a live application writes
        for key, history in histories.items():
            history.add_message(langchain_messages(key)[position])
    return {key: messages_to_dict(history.messages) for key, history in histories.items()}


async def write_agents(make):
    sessions = {key: make(key) for key in IDS}
    for position in range(5):
        for key, session in sessions.items():
            await session.add_items([agents_items(key)[position]])
    return {key: await session.get_items() for key, session in sessions.items()}


async def write_branches(path):
    session = AdvancedSQLiteSession(session_id="ada", db_path=path, create_tables=True)
    await session.add_items(agents_items("ada"))
    main = await session.get_items()
    await session.create_branch_from_turn(2, "other")
    await session.add_items([{"role": "user", "content": "And tomorrow?"}])
    return {"ada": main, "ada/other": await session.get_items()}


def take_tables(url):
    """The DDL and rows of every table, which are then dropped."""
    engine, metadata = sa.create_engine(url), sa.MetaData()
    metadata.reflect(engine)
    statements = []
    with engine.connect() as connection:
        for table in metadata.sorted_tables:
            ddl = str(sa.schema.CreateTable(table).compile(engine))
            statements.append(" ".join(ddl.split()))
            for row in connection.execute(sa.select(*(sa.cast(c, sa.Text) for c in table.c))):
                values = ", ".join(
                    str(sa.literal(value).compile(engine, compile_kwargs={"literal_binds": True}))
                    for value in row
                )
                statements.append(f"INSERT INTO {table.name} VALUES ({values})")
    metadata.drop_all(engine)
    return statements


def take_sqlite(path):
    return [
        s for s in sqlite3.connect(path).iterdump() if s not in ("BEGIN TRANSACTION;", "COMMIT;")
    ]


def take_redis(url):
    """The commands that make every key, which are then deleted."""
    client, commands = redis.Redis.from_url(url, decode_responses=True), []
    for key in sorted(client.keys()):
        if client.type(key) == "list":
            commands.append(["RPUSH", key, *client.lrange(key, 0, -1)])
        else:
            commands.append(["HSET", key, *sum(client.hgetall(key).items(), ())])
    client.flushdb()
    return commands


def redis_documents():
    """langchain-redis needs modules that the test server lacks, so only its entries are made."""
    build = langchain_redis.RedisChatMessageHistory._build_message_entry
    commands, read = [], {}
    for key in IDS:
        history = SimpleNamespace(session_id=key, _message_key=f"chat:{key}:".__add__)
        entries = [build(history, message) for message in langchain_messages(key)]
        commands += [["SET", name, json.dumps(document)] for document, name in entries]
        read[key] = [{"type": d["type"], "data": d["data"]} for d, _ in entries]
    return read, commands


def cases(folder, pg, mysql, mongodb, cache):
    """Each case's name, system, backend, what its class reads back, and its raw data."""
    pg_sync = pg.replace("postgresql", "postgresql+psycopg", 1)
    mysql = mysql.replace("mysql", "mysql+pymysql", 1)

    def sql_history(url):
        return write_langchain(lambda key: community.SQLChatMessageHistory(key, connection=url))

    path = folder / "1.db"
    yield "sql", "langchain", "sqlite", sql_history(f"sqlite:///{path}"), take_sqlite(path)
    yield "sql", "langchain", "postgresql", sql_history(pg_sync), take_tables(pg_sync)
    yield "sql", "langchain", "mysql", sql_history(mysql), take_tables(mysql)
    with psycopg.connect(pg) as connection:
        history = langchain_postgres.PostgresChatMessageHistory
        history.create_tables(connection, "message_store")
        read = write_langchain(
            lambda key: history("message_store", key, sync_connection=connection), UUIDS
        )
    yield "jsonb", "langchain", "postgresql", read, take_tables(pg_sync)
    read = write_langchain(lambda key: community.RedisChatMessageHistory(key, cache))
    yield "list", "langchain", "redis", read, take_redis(cache)
    yield "documents", "langchain", "redis", *redis_documents()
    read = write_langchain(lambda key: langchain_mongodb.MongoDBChatMessageHistory(mongodb, key))
    documents = langchain_mongodb.MongoDBChatMessageHistory(mongodb, "").collection.find()
    yield "documents", "langchain", "mongodb", read, [json_util.dumps(d) for d in documents]
    read = write_langchain(
        lambda key: community.FileChatMessageHistory(str(folder / f"{key}.json")), UUIDS
    )
    yield "files", "langchain", "file", read, {f.name: f.read_text() for f in folder.glob("*.json")}

    def agents(make):
        return asyncio.run(write_agents(make))

    def alchemy(url):
        return agents(lambda key: SQLAlchemySession.from_url(key, url=url, create_tables=True))

    read = agents(lambda key: SQLiteSession(key, folder / "2.db"))
    yield "plain", "openai-agents", "sqlite", read, take_sqlite(folder / "2.db")
    read = asyncio.run(write_branches(folder / "3.db"))
    yield "branches", "openai-agents", "sqlite", read, take_sqlite(folder / "3.db")
    read = alchemy(f"sqlite+aiosqlite:///{folder / '4.db'}")
    yield "sqlalchemy", "openai-agents", "sqlite", read, take_sqlite(folder / "4.db")
    read = alchemy(pg.replace("postgresql", "postgresql+asyncpg", 1))
    yield "sqlalchemy", "openai-agents", "postgresql", read, take_tables(pg_sync)
    read = agents(lambda key: RedisSession.from_url(key, url=cache))
    yield "list", "openai-agents", "redis", read, take_redis(cache)


def main():
    fields = "name", "system", "backend", "read", "raw"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        backends = "postgresql", "mysql", "mongodb", "redis"
        servers = [stack.enter_context(provide(backend)) for backend in backends]
        if not all(server.owned for server in servers):
            raise SystemExit("this empties its servers: unset CHATKEEP_TEST_*_URL")
        found = cases(folder, *(server.url for server in servers))
        written = {
            "versions": {package: version(package) for package in PACKAGES},
            "cases": [dict(zip(fields, case, strict=True)) for case in found],
        }
    text = json.dumps(written, ensure_ascii=False, indent=1)
    Path(__file__).with_name("written.json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    main()
