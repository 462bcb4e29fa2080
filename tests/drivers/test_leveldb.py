"""What is particular to LevelDB: one process, one shared database, and damage to its files."""

import gc
import multiprocessing
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import plyvel
import pytest

from chatkeep import (
    ChatMemory,
    ConfigError,
    CorruptDataError,
    Message,
    MessageWindow,
    UnavailableError,
    open_store,
)
from chatkeep.drivers.leveldb.database import COUNT_FILE
from tests.drivers.raw import open_raw

HELLO = [Message.user("hello")]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "db"


@pytest.fixture
def url(folder):
    return f"leveldb://{folder}"


def test_handles_share_a_database_until_the_last_closes(url, folder, tmp_path):
    first = open_store(url)
    (tmp_path / "link").symlink_to(folder)
    with open_store(f"leveldb://{tmp_path}/link") as same, open_store(url, namespace="b") as apart:
        first.update_messages("k", HELLO)
        first.close()
        assert (same.get_messages("k"), apart.get_messages("k")) == (HELLO, [])
        with pytest.raises(plyvel.IOError):
            plyvel.DB(str(folder))
    plyvel.DB(str(folder)).close()


def test_a_dropped_handle_lets_go(url, folder):
    open_store(url).update_messages("k", HELLO)
    gc.collect()
    plyvel.DB(str(folder)).close()
    with open_store(url) as store:
        assert store.get_messages("k") == HELLO


def expect_one_process(url, inherited=None):
    with pytest.raises(UnavailableError, match="LevelDB admits one process"):
        open_store(url)
    if inherited:
        for call in (inherited.get_messages, inherited.delete_messages):
            with pytest.raises(UnavailableError, match="LevelDB admits one process"):
                call("k")
        inherited.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_second_process_is_told_why_it_is_refused(url, method):
    with open_store(url) as store:
        store.update_messages("k", HELLO)
        args = (url, store if method == "fork" else None)
        child = multiprocessing.get_context(method).Process(target=expect_one_process, args=args)
        child.start()
        child.join()
        assert child.exitcode == 0
        store.append_messages("k", HELLO)
    with open_store(url) as store:
        assert store.get_messages("k") == HELLO * 2


def test_closing_while_threads_work_loses_no_acknowledged_write(url):
    busy = threading.Barrier(5)

    def work(driver, key):
        head = driver.write(key, None, [b"x"])
        busy.wait()
        try:
            while True:
                driver.read(key)
                head = driver.write(key, head, [b"x"])
        except UnavailableError:
            return head

    for attempt in range(5):
        keys = [f"{attempt}-{n}" for n in range(4)]
        with ThreadPoolExecutor(4) as pool, open_raw(url) as driver:
            heads = pool.map(work, [driver] * 4, keys)
            busy.wait()
            time.sleep(0.01)
        with open_raw(url) as driver:
            assert [driver.read(key)[0] for key in keys] == list(heads)


def test_the_callers_database_is_shared_and_left_open(folder):
    with plyvel.DB(str(folder), create_if_missing=True) as db:
        db.put(b"theirs", b"kept")
        with open_store(client=db) as one, open_store(client=db) as two:
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda store: store.append_messages("k", HELLO), [one, two] * 20))
            assert one.get_messages("k") == HELLO * 40
            two.delete_messages("k")
        assert list(db) == [(b"theirs", b"kept")]


def test_the_folder_is_private_and_must_be_its_own(url, folder):
    folder.mkdir(0o755)
    (folder / "notes.txt").touch()
    with pytest.raises(ConfigError, match="folder of its own"):
        open_store(url)
    (folder / "notes.txt").unlink()
    with open_store(url) as store:
        store.update_messages("k", HELLO)
        assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}


def test_the_file_store_does_not_take_the_folder_for_an_empty_one_of_its_own(url, folder):
    open_store(url).close()
    with pytest.raises(ConfigError, match="open it with leveldb://"):
        open_store(f"file://{folder}")


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x40
    path.write_bytes(data)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "sixth byte": lambda path: flip(path, 5),  # in a log, its first record's length
    "twelfth byte": lambda path: flip(path, 11),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.log", "*.ldb", "MANIFEST-*", "CURRENT"])
def test_a_damaged_file_is_never_read_as_empty_or_older(url, folder, pattern, damage):
    for key in ("in a table", "in the log"):
        with open_store(url) as store:
            store.update_messages(key, HELLO)
    [path] = folder.glob(pattern)
    DAMAGE[damage](path)
    for _ in range(2):
        with pytest.raises(CorruptDataError), open_store(url) as store:
            store.get_messages("in a table")


def test_the_owner_may_go_on_with_what_is_left(url, folder, tmp_path):
    with open_store(url) as store:
        store.update_messages("kept", HELLO)
        [log] = folder.glob("*.log")
        shutil.copy(log, tmp_path / "older")
        store.update_messages("lost", HELLO)
    shutil.copy(tmp_path / "older", log)
    with pytest.raises(CorruptDataError, match=f"delete {COUNT_FILE}"):
        open_store(url)
    (folder / COUNT_FILE).unlink()
    with open_store(url) as store:
        assert list(store.memory_ids()) == ["kept"]


def noise(seed, size=64):
    """Text that compression leaves as it is."""
    return "".join(
        random.Random(seed).choices([chr(code) for code in range(0x4E00, 0x9FFF)], k=size)
    )


def is_on_disk(folder, text):
    files = [path.read_bytes() for path in folder.iterdir()]
    return any(text[at : at + 8].encode() in data for data in files for at in range(0, 56, 8))


ERASURES = {
    "clear": lambda store, memory: memory.clear(),
    "rewind": lambda store, memory: memory.rewind(),
    "replace": lambda store, memory: store.update_messages("k", HELLO),
}


@pytest.mark.parametrize("erasure", ERASURES)
@pytest.mark.parametrize("place", ["the log", "a new table", "a compacted table"])
def test_what_a_user_erases_leaves_the_files(folder, place, erasure):
    with (
        plyvel.DB(str(folder), create_if_missing=True) as db,
        open_store(client=db) as store,
    ):
        memory = ChatMemory(store, "k", MessageWindow(2))
        store.update_messages("other", [Message.user(noise("other"))])
        for seed in ("evicted", "answered", "erased"):
            memory.add(Message.user(noise(seed)), Message.assistant("Yes."))
            if place == "a compacted table":
                db.compact_range(start=b"a", stop=b"z")
        if place == "a new table":
            db.compact_range(start=b"\0", stop=b"\0")
        assert is_on_disk(folder, noise("erased"))
        ERASURES[erasure](store, memory)
        assert not is_on_disk(folder, noise("erased"))
        if erasure == "clear":
            assert not any(is_on_disk(folder, noise(seed)) for seed in ("evicted", "answered"))
        assert store.get_messages("other") == [Message.user(noise("other"))]


def test_reads_go_on_during_an_erasure_and_keep_no_old_table(url, folder):
    class ReadMeanwhile:
        """Has another thread read, and an iterator stay open, around the first real compaction."""

        def __getattr__(self, name):
            return getattr(db, name)

        def compact_range(self, start, stop):
            if start == b"\0" or seen:
                return db.compact_range(start=start, stop=stop)
            with db.iterator(), ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(driver.read, "other").result())
                return db.compact_range(start=start, stop=stop)

    with open_raw(url) as driver:
        other, seen = driver.write("other", None, [b"kept"]), []
        driver.write("k", None, [noise("erased").encode()])
        database = driver.driver._opened
        db, database._db = database._db, ReadMeanwhile()
        driver.delete("k", "")
        assert seen == [(other, {0: b"kept"})]
        assert not is_on_disk(folder, noise("erased"))


def test_clearing_an_expired_memory_erases_it_too(url, folder):
    with open_store(url, ttl=0.001) as store:
        store.update_messages("k", [Message.user(noise("expired"))])
        time.sleep(0.01)
        store.purge_expired()
        assert is_on_disk(folder, noise("expired"))
        store.delete_messages("k")
        assert not is_on_disk(folder, noise("expired"))


def test_erasing_leaves_most_of_a_large_store_alone(url, folder):
    def tables():
        return {path.name: path.stat().st_size for path in folder.glob("*.ldb")}

    filler = random.Random(0).randbytes(100_000)
    with open_raw(url) as driver:
        for number in range(60):
            driver.write(f"{number:02}", None, [filler] * 10)
    with plyvel.DB(str(folder), max_file_size=2**20) as db:
        db.compact_range(start=b"a", stop=b"z")
    with open_raw(url) as driver:
        driver.write("30", driver.read("30")[0], [noise("erased").encode()])
    before = tables()
    with open_raw(url) as driver:
        driver.delete("30", "")
    assert not is_on_disk(folder, noise("erased"))
    rewritten = sum(size for name, size in before.items() if name not in tables())
    assert rewritten < sum(before.values()) / 3


def test_keys_come_in_pages_and_a_purge_leaves_no_key_behind(folder, monkeypatch):
    monkeypatch.setattr("chatkeep.drivers.leveldb.driver._PAGE_KEYS", 3)
    keys = ["a" + "\0" * n for n in range(9)]
    with (
        plyvel.DB(str(folder), create_if_missing=True) as db,
        open_raw("leveldb://", client=db) as driver,
    ):
        for key in keys:
            driver.write(key, driver.write(key, None, [b"a"], ttl=50), [b"b"], ttl=100)
        assert driver.all_keys() == keys
        later = time.time() + 200
        monkeypatch.setattr(time, "time", lambda: later)
        assert driver.purge(100) == 9
        assert list(db) == []
