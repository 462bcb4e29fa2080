"""Importing other libraries' stores: Python ones as they wrote them, Java ones by their layouts."""

import json
import socket
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pymongo
import pytest
import redis
import sqlalchemy as sa
from bson import json_util

from chatkeep import ConfigError, UnavailableError, dialects
from chatkeep.transfer import import_from
from tests.transfer.memories import say, texts

DATA = Path(__file__).parents[1] / "data"
CASES = json.loads((DATA / "foreign" / "written.json").read_bytes())["cases"]
JAVA = {
    path.stem: path.read_text("utf-8")
    for path in (DATA / "langchain4j" / "messages").glob("*.json")
}
CLIENTS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


def dumped(store, dialect):
    return {key: dialects.dump(dialect, store.get_messages(key)) for key in store.memory_ids()}


@pytest.fixture
def database(server, tmp_path):
    """`database(backend)` gives a URL and an engine; the tables made in it are dropped after."""
    made = []

    def make(backend):
        url = f"sqlite:///{tmp_path}/theirs.db" if backend == "sqlite" else server(backend).url
        engine = sa.create_engine(url.replace(backend, CLIENTS[backend], 1), poolclass=sa.NullPool)
        made.append((engine, set(sa.inspect(engine).get_table_names())))
        return url, engine.execution_options(isolation_level="AUTOCOMMIT", no_parameters=True)

    yield make
    for engine, before in made:
        metadata = sa.MetaData()
        new = set(sa.inspect(engine).get_table_names()) - before
        metadata.reflect(engine, only=[name for name in new if not name.startswith("chatkeep")])
        metadata.drop_all(engine)


@pytest.fixture
def cache(server):
    """A Redis URL and client; the keys made outside chatkeep's own are deleted after."""
    url = server("redis").url
    with redis.Redis.from_url(url) as client:
        before = set(client.keys())
        yield url, client
        for key in set(client.keys()) - before:
            client.delete(key)


@pytest.fixture
def mongo(server):
    url, name = server("mongodb").url, f"theirs_{uuid.uuid4().hex}"
    with pymongo.MongoClient(url) as client:
        collection = client.get_default_database()[name]
        yield url, collection
        collection.drop()


def execute(engine, *statements):
    with engine.connect() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def insert(engine, table, rows):
    with engine.connect() as connection:
        values = ", ".join(f":{name}" for name in rows[0])
        connection.execute(sa.text(f"INSERT INTO {table} VALUES ({values})"), rows)


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['system']}-{c['backend']}-{c['name']}")
def test_python_stores_arrive_as_their_own_classes_read_them(case, request, tmp_path, target):
    backend, raw, name = case["backend"], case["raw"], None
    if backend == "redis":
        url, client = request.getfixturevalue("cache")
        for command in raw:
            client.execute_command(*command)

        def state():
            return {command[1]: client.dump(command[1]) for command in raw}
    elif backend == "mongodb":
        url, collection = request.getfixturevalue("mongo")
        name = collection.name
        collection.insert_many(map(json_util.loads, raw))

        def state():
            return list(collection.find()), collection.index_information()
    elif backend in ("file", "sqlite"):
        folder = tmp_path / "theirs"
        folder.mkdir()
        url = str(folder) if backend == "file" else f"sqlite+aiosqlite:///{folder}/chat.db"
        if backend == "file":
            for file, text in raw.items():
                (folder / file).write_text(text)
        else:
            with closing(sqlite3.connect(folder / "chat.db")) as connection:
                connection.executescript("".join(raw))

        def state():
            return {file: file.read_bytes() for file in folder.iterdir()}
    else:
        url, engine = request.getfixturevalue("database")(backend)
        execute(engine, *raw)
        table = "message_store" if case["system"] == "langchain" else "agent_messages"

        def state():
            with engine.connect() as connection:
                return connection.exec_driver_sql(f"SELECT * FROM {table}").all()

    before = state()
    assert import_from(case["system"], url, target, name=name).counts == {"written": 2}
    dialect = "langchain" if case["system"] == "langchain" else "openai_responses"
    assert dumped(target, dialect) == case["read"]
    assert import_from(case["system"], url, target, name=name).counts == {"unchanged": 2}
    assert state() == before


def java_expected():
    return {key: json.loads(text) for key, text in JAVA.items() if json.loads(text)}


@pytest.mark.parametrize("backend", CLIENTS)
def test_langchain4j_table(database, target, backend):
    url, engine = database(backend)
    content = "longtext not null" if backend == "mysql" else "text not null default ''"
    execute(
        engine,
        f"CREATE TABLE chat_memory (memory_id varchar(255) primary key, content {content})",
    )
    rows = {**JAVA, "blank": "", "null": "null", "broken": '[{"type":"USER"'}
    insert(engine, "chat_memory", [{"id": key, "content": text} for key, text in rows.items()])
    report = import_from("langchain4j", url, target)
    assert [problem.memory_id for problem in report.problems] == ["broken"]
    assert dumped(target, "langchain4j") == java_expected()


def test_langchain4j_collection_with_its_expiry(mongo, target):
    url, collection = mongo
    collection.create_index("updatedAt", expireAfterSeconds=3600)
    now = datetime.now(UTC)
    collection.insert_many({"_id": k, "messages": v, "updatedAt": now} for k, v in JAVA.items())
    assert import_from("langchain4j", url, target, name=collection.name).ok
    assert dumped(target, "langchain4j") == java_expected()
    assert 3000 < target.backup("audio").ttl <= 3600
    with pytest.raises(ConfigError, match="lacks SessionId"):
        import_from("langchain", url, target, name=collection.name)


@pytest.mark.parametrize("prefix", ["", "chat[1]*:"])
def test_langchain4j_keys_among_others(cache, target, prefix):
    url, client = cache
    for key, text in JAVA.items():
        client.set(prefix + key, text, ex=3600)
    client.mset({"counter": 7, "chat1x:decoy": '[{"type": "page"}]'})
    client.rpush("queue", "job")
    assert import_from("langchain4j", url, target, name=prefix or None).ok
    assert dumped(target, "langchain4j") == java_expected()
    assert 3000 < target.backup("audio").ttl <= 3600


def test_a_window_that_slid_is_caught_up_until_the_target_is_used(cache, target):
    url, client = cache

    def run(*said):
        window = [{"type": "AI", "text": text} for text in said]
        client.set("slide:a", json.dumps(window))
        return list(import_from("langchain4j", url, target, name="slide:").counts)

    assert run("1", "2", "3") + run("2", "3", "4") + run("8", "9") == [
        *("written", "updated", "conflict")
    ]
    say(target, "a", "live")
    assert run("3", "4", "5") == ["conflict"]
    assert texts(target, "a") == ["2", "3", "4", "live"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("backend", CLIENTS)
def test_spring_ai_table(database, target, backend, version):
    url, engine = database(backend)
    kind = "enum('USER','ASSISTANT','SYSTEM','TOOL')" if backend == "mysql" else "varchar(10)"
    time = {"sqlite": "timestamp integer", "mysql": "`timestamp` timestamp"}
    columns = ["conversation_id varchar(36)", "content text", f"type {kind}"]
    columns += [time.get(backend, '"timestamp" timestamp'), "sequence_id bigint"][:version]
    execute(engine, f"CREATE TABLE SPRING_AI_CHAT_MEMORY ({' NOT NULL, '.join(columns)} NOT NULL)")
    said = [("SYSTEM", "s"), ("USER", "天気"), ("ASSISTANT", ""), ("TOOL", ""), ("ASSISTANT", "a")]
    rows = []
    for key in "ada", "ADA":
        for position, (role, text) in enumerate(said):
            # From version 2 the time says nothing of the order.
            at = datetime(2026, 1, 1, 0, 0, position if version == 1 else 9 - position, tzinfo=UTC)
            stamp = int(at.timestamp() * 1000) if backend == "sqlite" else at.replace(tzinfo=None)
            row = {"id": key, "text": text and key + text, "type": role, "at": stamp}
            rows.append(row | {"position": position} if version == 2 else row)
    insert(engine, "SPRING_AI_CHAT_MEMORY", rows[::-1])
    assert import_from("spring-ai", url, target).counts == {"written": 2}
    for key in "ada", "ADA":
        messages = target.get_messages(key)
        assert [(m.role, m.text) for m in messages] == [
            *(("system", f"{key}s"), ("user", f"{key}天気"), ("assistant", f"{key}a"))
        ]
        second = 0 if version == 1 else 9
        assert messages[0].created_at == datetime(2026, 1, 1, 0, 0, second, tzinfo=UTC)


def test_a_bad_row_costs_its_whole_conversation_and_no_other(database, target):
    url, engine = database("sqlite")
    execute(engine, "CREATE TABLE history (id integer, session_id text, message text)")
    good = json.dumps({"type": "human", "data": {"content": "x"}})
    rows = [("a", good), ("b", good), ("b", "{"), ("c", None), (None, good), ("d", '{"type": 1}')]
    insert(engine, "history", [{"n": n, "id": k, "m": m} for n, (k, m) in enumerate(rows)])
    report = import_from("langchain", url, target, name="history")
    assert [problem.memory_id for problem in report.problems] == ["", "b", "c", "d"]
    assert report.problems[1].detail.startswith("record 2: not valid JSON")
    assert list(target.memory_ids()) == ["a"]


def test_a_bad_redis_document_costs_its_conversation_but_a_bad_time_does_not(cache, target):
    url, client = cache
    good = {"type": "human", "data": {"content": "x"}, "timestamp": 1}
    client.set("chat:a:1", json.dumps(good | {"session_id": "a", "timestamp": 1e30}))
    client.set("chat:b:1", json.dumps(good | {"session_id": "b"}))
    client.set("chat:b:2", json.dumps({"session_id": "b", "timestamp": 2}))
    client.set("chat:visits", 7)
    assert import_from("langchain", url, target).counts == {"written": 1, "failed": 1}
    assert list(target.memory_ids()) == ["a"]


def test_mistakes_are_named(database, cache, tmp_path, target):
    url, engine = database("sqlite")
    execute(engine, "CREATE TABLE message_stor (id integer)")
    for system, where, name, cause in [
        ("langchian", url, None, "did you mean 'langchain'"),
        ("spring-ai", cache[0], None, "unknown URL scheme for spring-ai"),
        ("langchain", url, None, "did you mean 'message_stor'"),
        ("langchain", url, "x; DROP TABLE message_stor", "unknown table"),
        ("langchain", url, "message_stor", "no column 'message'"),
        ("langchain", f"sqlite:///{tmp_path}/missing.db", None, "no SQLite file"),
        ("langchain", str(tmp_path / "missing"), None, "nor a file or folder"),
        ("langchain", str(tmp_path), None, "neither a file nor a folder"),
        ("langchain", str(tmp_path / "target.db"), None, "name it as sqlite:///"),
        ("openai-agents", cache[0], "nobody", "key prefix 'nobody'"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            import_from(system, where, target, name=name)
    assert not list(tmp_path.glob("missing*"))


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "redis", "mongodb"])
def test_a_source_that_is_down_is_an_error_without_its_password(target, scheme):
    path = {"redis": "0", "mongodb": "db?serverSelectionTimeoutMS=50"}.get(scheme, "db")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"{scheme}://app:hunter2@127.0.0.1:{unserved.getsockname()[1]}/{path}"
        with pytest.raises(UnavailableError) as caught:
            import_from("langchain", url, target)
    assert "hunter2" not in str(caught.value)
