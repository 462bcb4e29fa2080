"""What is particular to SQLite: its files, their locks, and damage to them."""

import contextlib
import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from sqlalchemy import create_engine

from chatkeep import (
    ChatMemory,
    ConfigError,
    CorruptDataError,
    MessageWindow,
    UnavailableError,
    open_store,
)
from chatkeep.drivers.sql.sqlite import client
from chatkeep.encryption import new_key
from chatkeep.transfer import rewrite
from tests.drivers.raw import commit_after, open_raw
from tests.drivers.sql_places import administer, say


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def everything_in(folder):
    """Read by another process, since closing a file here would drop our locks on it."""
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


def test_missing_folders_and_all_files_are_made_for_the_owner_alone(tmp_path):
    umask = os.umask(0)
    try:
        with open_store(f"sqlite:///{tmp_path}/a/b/chat.db") as store:
            store.append_messages("k", say("a"))
            modes = {found.name: found.stat().st_mode & 0o777 for found in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    files = dict.fromkeys(["chat.db", "chat.db-wal", "chat.db-shm"], 0o600)
    assert modes == {"a": 0o700, "b": 0o700, **files}


def test_a_relative_path_with_odd_characters_stays_where_it_was_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store("sqlite:///é #%3F%2541.db") as store:
        monkeypatch.chdir(tmp_path.parent)
        store.append_messages("k", say("a"))
        store.delete_messages("k")
    assert os.listdir(tmp_path) == ["é #?%41.db"]


def test_an_unusable_path_is_a_config_error(tmp_path, path, url):
    with pytest.raises(ConfigError, match="not a file"):
        open_store(f"sqlite:///{tmp_path}")
    with pytest.raises(ConfigError, match="create_schema"):
        open_store(url, create_schema=False)
    assert not path.exists()
    path.touch()
    with pytest.raises(ConfigError, match="cannot create"):
        open_store(f"{url}/inside.db")


def test_an_apps_own_database_is_shared(url):
    administer(
        url, "CREATE TABLE users (id)", "INSERT INTO users VALUES (7)", "PRAGMA user_version=9"
    )
    with open_store(url) as store:
        store.append_messages("k", say("a"))
        store.delete_messages("k")
        assert store.describe()["durability"] == "journal_mode=wal, synchronous=full"
    assert administer(url, "SELECT * FROM users, pragma_user_version") == [(7, 9)]


@pytest.mark.parametrize("size", [1, 5000])
def test_deleted_and_evicted_text_leaves_the_files(tmp_path, url, size):
    with open_store(url) as store:
        memory = ChatMemory(store, "kept", MessageWindow(1))
        memory.add(*say("evicted!" * size))
        memory.add(*say("remains!"))
        store.append_messages("gone", say("deleted!" * size))
        store.delete_messages("gone")
        found = everything_in(tmp_path)
    assert [word in found for word in (b"evicted!", b"deleted!", b"remains!")] == [0, 0, 1]


ERASURES = {
    "rewind": lambda memory: memory.rewind(),
    "pop": lambda memory: memory.pop(),
    "set": lambda memory: memory.set(say("remains!")),
    "clear": lambda memory: memory.clear(),
}


@pytest.mark.parametrize("own_engine", [False, True])
@pytest.mark.parametrize("how", ERASURES)
def test_text_that_a_user_erases_leaves_the_files(tmp_path, url, how, own_engine):
    administer(url, "PRAGMA journal_mode = WAL")
    engine = create_engine(url)
    with open_store(client=engine) if own_engine else open_store(url) as store:
        store.append_messages("other", say("remains!"))
        for size in (1, 5000):
            memory = ChatMemory(store, size)
            memory.add(*say("remains!"))
            memory.add(*say("erased!!" * size))
            assert b"erased!!" in everything_in(tmp_path)
            ERASURES[how](memory)
            found = everything_in(tmp_path)
            assert (b"erased!!" in found, b"remains!" in found) == (False, True)
    engine.dispose()


def test_an_encrypting_rewrite_leaves_no_plain_text(tmp_path, url):
    keys = f"{new_key('first')},plain"
    with open_store(url) as plain, open_store(url, encryption_keys=keys) as secret:
        for size in (1, 5000):
            plain.append_messages(size, say("plain!!!" * size))
        assert rewrite(secret).ok
        assert b"plain!!!" not in everything_in(tmp_path)


def test_erased_text_leaves_no_copy_where_rows_have_moved(tmp_path, url):
    chance, heads, erased = random.Random(1), {}, []
    with open_raw(url) as driver:
        for turn in range(12):
            commits = [
                (key, commit_after(heads.get(key), [f"<{key}:{turn}>".encode() * size]))
                for key, size in ((str(n), chance.randint(1, 200)) for n in range(60))
            ]
            assert all(driver.commit_all(commits))
            heads = {key: commit.head for key, commit in commits}
        for key in chance.sample(sorted(heads), 50):
            commit = commit_after(heads[key], drop=[(0, 12)], start=12)
            assert driver.commit(key, replace(commit, erases=True)) is True
            erased.append(f"<{key}:".encode())
        found = everything_in(tmp_path)
    assert [mark for mark in erased if mark in found] == []


def test_erasing_outlasts_readers(tmp_path, path, url, monkeypatch):
    patience = "chatkeep.drivers.sql.sqlite.client._SECONDS_FOR_READERS"

    def begin_reading():
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM chatkeep_heads").fetchall()

    reader = sqlite3.connect(path, check_same_thread=False)
    with open_store(url) as store, contextlib.closing(reader):
        store.append_messages("brief", say("first!!!"))
        store.append_messages("long", say("second!!"))
        begin_reading()
        monkeypatch.setattr(patience, 10)
        (finish := threading.Timer(0.01, reader.rollback)).start()
        store.delete_messages("brief")
        finish.join()
        assert b"first!!!" not in everything_in(tmp_path)
        store.append_messages("k", say("a"))
        begin_reading()
        monkeypatch.setattr(patience, 0.01)
        store.delete_messages("long")
        assert b"second!!" in everything_in(tmp_path)  # which the reader may still ask for
        reader.rollback()
        store.append_messages("k", say("b"))
        assert b"second!!" not in everything_in(tmp_path)


def test_durability_on_macos_is_claimed_only_with_fullfsync(url, monkeypatch):
    engine = create_engine(url)
    with open_store(url) as own, open_store(client=engine) as borrowed:
        monkeypatch.setattr(sys, "platform", "darwin")
        assert (own.describe()["durable"], borrowed.describe()["durable"]) == (True, False)
    engine.dispose()


def test_the_log_stays_small(path, url):
    with open_store(url) as store:
        for _ in range(60):
            store.update_messages("k", say("x" * 200_000))
            assert os.stat(f"{path}-wal").st_size < 3_000_000


def test_a_long_reader_holds_up_no_write_or_delete(path, url):
    with open_store(url, timeout=1.5) as store, contextlib.closing(sqlite3.connect(path)) as reader:
        store.append_messages("k", say("a"))
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM chatkeep_heads").fetchall()
        store.append_messages("large", say("x" * 3_000_000))
        store.delete_messages("k")
        assert list(store.memory_ids()) == ["large"]


def test_someone_elses_write_lock_stops_writes_only_while_it_is_held(path, url):
    with open_store(url, timeout=0.3) as store, contextlib.closing(sqlite3.connect(path)) as other:
        store.append_messages("k", say("a"))
        other.execute("BEGIN IMMEDIATE")
        assert store.get_messages("k") == say("a")
        with pytest.raises(UnavailableError, match="locked"):
            store.append_messages("k", say("b"))
        other.rollback()
        store.append_messages("k", say("c"))
        assert store.get_messages("k") == say("a", "c")


def test_a_write_to_a_deleted_file_is_not_acknowledged(path, url):
    with open_store(url) as store:
        store.append_messages("k", say("a"))
        path.unlink()
        with pytest.raises(ConfigError, match="unable to open"):
            store.append_messages("k", say("b"))


def test_a_childs_writes_outlive_the_parents_close(url):
    context = multiprocessing.get_context("fork")
    turn = context.Barrier(2, timeout=60)
    store = open_store(url)
    store.append_messages("k", say("parent"))

    def child():
        store.append_messages("k", say("before"))
        turn.wait()
        turn.wait()
        store.append_messages("k", say("after"))

    process = context.Process(target=child)
    process.start()
    turn.wait()
    store.close()
    turn.wait()
    process.join()
    with open_store(url) as store:
        assert store.get_messages("k") == say("parent", "before", "after")


@pytest.mark.parametrize("content", [b"{}", b'{"messages": []}\n' * 100, bytes(8192)], ids=len)
def test_a_file_that_is_no_database_is_refused_and_left_alone(path, url, content):
    path.write_bytes(content)
    with pytest.raises(CorruptDataError, match="not a database"):
        open_store(url)
    assert path.read_bytes() == content


def test_a_damaged_file_gives_the_messages_or_says_so(path, url):
    messages = say(*(f"{number} " * 200 for number in range(30)))
    with open_store(url) as store:
        store.update_messages("k", messages)
    whole = path.read_bytes()
    noise = random.Random(1).randbytes(4096)
    pages = range(0, len(whole), 4096)
    copies = [whole[:cut] for cut in (50, *pages[1:], len(whole) - 700)]
    copies += [
        whole[:at] + fill + whole[at + 4096 :] for at in pages for fill in (noise, bytes(4096))
    ]
    refused = 0
    for copy in copies:
        path.write_bytes(copy)
        try:
            with open_store(url) as store:
                assert store.get_messages("k") == messages
        except CorruptDataError:
            refused += 1
    assert refused > len(copies) // 2


@pytest.mark.parametrize(
    "damage",
    [
        "frames SET data = 'text'",
        "frames SET data = 7",
        "frames SET data = CAST(X'ff' AS TEXT)",
        "frames SET number = 0.5",
        "heads SET meta = 'text'",
        "heads SET revision = 7",
        "heads SET revision = X'ff'",
        "heads SET revision = X''",
        "heads SET start_number = 'text'",
        "heads SET end_number = X'00'",
        "heads SET expires_ms = 'text'",
        "heads SET expires_ms = X'00'",
    ],
)
def test_a_value_of_the_wrong_type_is_damage_until_deleted(url, damage):
    with open_store(url) as store:
        store.append_messages("k", say("a"))
    administer(url, f"UPDATE chatkeep_{damage}")
    with open_store(url) as store:
        with pytest.raises(CorruptDataError):
            store.get_messages("k")
        with pytest.raises(CorruptDataError):
            store.append_messages("k", say("b"))
        store.delete_messages("k")
        assert store.get_messages("k") == []


def test_the_pauses_of_a_wait_for_the_write_lock_do_not_grow(tmp_path, monkeypatch):
    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 200:
            other.rollback()

    path, pauses = tmp_path / "chat.db", []
    with (
        open_raw(f"sqlite:///{path}") as driver,
        contextlib.closing(sqlite3.connect(path)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr("chatkeep.drivers.disk.time", SimpleNamespace(sleep=sleep))
        head = driver.write("k", None, [b"a"])
        assert driver.read("k") == (head, {0: b"a"})
    assert len(pauses) == 200
    assert max(pauses) <= 0.003


@pytest.fixture
def statements_run(monkeypatch):
    run, original = [], client._SqliteConnection._run

    def noting(connection, sql, cells=()):
        run.append(sql)
        return original(connection, sql, cells)

    monkeypatch.setattr(client._SqliteConnection, "_run", noting)
    return run


def test_adding_a_frame_is_one_statement_that_leaves_nothing_in_the_schema(
    path, url, statements_run
):
    with open_raw(url) as driver:
        old = driver.write("k", None, [b"a"])
        statements_run.clear()
        head = driver.write("k", old, [b"b"], ttl=60)
        assert driver.commit("k", commit_after(old, [b"late"])) is False
        assert len(statements_run) == 2
        assert driver.read("k") == (head, {0: b"a", 1: b"b"})
        assert 50 < driver.load("k", None, 0).ttl <= 60
        with contextlib.closing(sqlite3.connect(path)) as other:
            kinds = other.execute("SELECT DISTINCT type FROM sqlite_master").fetchall()
    assert sorted(kinds) == [("index",), ("table",)]


def test_a_frame_that_cannot_be_added_leaves_the_head_where_it_was(url):
    with open_raw(url) as driver:
        head = driver.write("k", None, [b"a"])
        stray = "SELECT namespace, memory_id, 1, data FROM chatkeep_frames"
        administer(url, f"INSERT INTO chatkeep_frames {stray}")
        with pytest.raises(sqlite3.IntegrityError):
            driver.commit("k", commit_after(head, [b"b"]))
        assert driver.load("k", None, 0).head == head


def test_the_log_stays_small_when_frames_are_only_added(path, url):
    with open_raw(url) as driver:
        head = driver.write("k", None, [b"a"])
        for _ in range(30):
            head = driver.write("k", head, [bytes(200_000)])
            assert os.stat(f"{path}-wal").st_size < 3_000_000
