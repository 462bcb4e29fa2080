import threading
from itertools import cycle
from math import inf

import pytest
from msgspec.structs import replace

from chatkeep import (
    Backup,
    ChatMemory,
    ConfigError,
    Message,
    MessageWindow,
    Reasoning,
    UnavailableError,
    aio,
    open_store,
)
from chatkeep.drivers.memory import open_driver
from chatkeep.store.backup import BackupInfo
from chatkeep.transfer import copy, export, import_file, rewrite
from chatkeep.transfer.endpoint import Endpoint
from chatkeep.transfer.overlap import overlapped
from tests.backends import PERSISTENT, SERIALIZERS
from tests.transfer.memories import DictStore, contents, damage, fill, run_sql, say, texts


def test_200_memories_arrive_equal_through_all_seven_backends(fresh_url):
    first = fresh_url("memory")
    previous = open_store(first)
    ids = fill(first, 200)
    expected = contents(previous)
    assert sorted(expected) == sorted(ids)
    for field in ("derived", "cut", "vectors", "embedder", "expires", "history"):
        assert any(memory[field] for memory in expected.values()), field
    for backend, serializer in zip(PERSISTENT, cycle(SERIALIZERS)):
        store = open_store(fresh_url(backend), serializer=serializer)
        with previous:
            assert copy(previous, store).counts == {"written": 200}, backend
        previous = store
    with previous:
        assert contents(previous) == expected


@pytest.mark.parametrize("quick", [False, True])
def test_a_second_run_catches_up_and_a_third_writes_nothing(source, target, quick):
    memory = ChatMemory(source, "slides", MessageWindow(2))
    memory.add(Message.user("one"))
    say(source, "rests", "x")
    copy(source, target)
    for text in "two", "three", "four":
        memory.add(Message.user(text))
    say(source, "new", "y")
    assert copy(source, target, quick=quick).counts == {"updated": 1, "unchanged": 1, "written": 1}
    assert contents(target) == contents(source)
    revision = target.read("slides").revision
    assert copy(source, target, quick=quick).counts == {"unchanged": 3}
    assert target.read("slides").revision == revision


def test_a_renewed_expiry_is_caught_up(tmp_path, source, target):
    with open_store(f"sqlite:///{tmp_path}/source.db", ttl=100) as brief:
        say(brief, "a", "x")
    copy(source, target)
    assert 50 < target.backup("a").ttl <= 100
    source.restore(
        "a", replace(source.backup("a"), ttl=None, retention=inf), expected_revision=None
    )
    assert copy(source, target).counts == {"updated": 1}
    assert target.backup("a").ttl is None


@pytest.mark.parametrize("copied_before", [False, True])
def test_a_different_conversation_is_replaced_only_when_asked(source, target, copied_before):
    say(source, "a", "from the source")
    if copied_before:
        copy(source, target)
    say(target, "a", "from the target")
    before = contents(target)
    report = copy(source, target, prune=True)
    assert (report.ok, [(p.memory_id, p.status) for p in report.problems]) == (
        False,
        [("a", "conflict")],
    )
    assert copy(source, target, overwrite=True, dry_run=True).counts == {"overwritten": 1}
    assert contents(target) == before
    assert copy(source, target, overwrite=True).counts == {"overwritten": 1}
    assert contents(target) == contents(source)


def test_what_was_undone_in_the_target_does_not_come_back(source, target):
    say(source, "a", "one", "two")
    copy(source, target)
    ChatMemory(target, "a").rewind()
    assert copy(source, target).counts == {"conflict": 1}
    assert texts(target, "a") == ["one"]


def test_an_equal_conversation_is_no_conflict(source, target):
    say(source, "a", "same")
    say(target, "a", "same")
    assert copy(source, target).counts == {"unchanged": 1}


def test_only_pruning_follows_deletes_and_only_for_this_sources_untouched_copies(source, target):
    for key in "deleted", "restarted", "used":
        say(source, key, "old")
    with open_store("memory://another-source") as other:
        say(other, "foreign", "x")
        copy(other, target)
    say(target, "own", "x")
    copy(source, target)
    for key in "deleted", "restarted", "used":
        source.delete_messages(key)
    say(source, "restarted", "new")
    say(target, "used", "more")
    before = contents(target)

    assert copy(source, target).counts == {"stale": 2, "conflict": 1}
    done = {"pruned": 1, "updated": 1, "stale": 1}
    assert copy(source, target, prune=True, force=True, dry_run=True).counts == done
    assert contents(target) == before
    assert copy(source, target, prune=True, force=True).counts == done
    assert sorted(target.memory_ids()) == ["foreign", "own", "restarted", "used"]
    assert (texts(target, "restarted"), target.backup("deleted")) == (["new"], None)


def test_one_relative_url_in_two_folders_is_two_sources(tmp_path, monkeypatch, target):
    for name in "one", "two":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with open_store("sqlite:///chat.db") as source:
            say(source, name, "x")
            assert copy(source, target, prune=True).counts == {"written": 1}


def test_copies_beside_a_live_writer_converge(source, target):
    def write():
        for number in range(150):
            memory = ChatMemory(source, number % 5, MessageWindow(3), history=number % 5 < 2)
            memory.add(Message.user(str(number)))
            if number % 13 == 0:
                memory.clear()
            if number % 17 == 0:
                memory.rewind()

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        copy(source, target, prune=True, force=True)
    assert copy(source, target, prune=True, force=True, quick=True).ok
    assert contents(target) == contents(source) != {}


def test_a_damaged_source_is_reported_and_its_copy_kept(tmp_path, source, target):
    say(source, "bad", "x")
    copy(source, target)
    say(source, "good", "y")
    damage(tmp_path / "source.db", "bad")
    report = copy(source, target, prune=True, overwrite=True)
    assert report.counts == {"failed": 1, "written": 1}
    assert "in the source" in report.problems[0].detail
    assert (texts(target, "bad"), texts(target, "good")) == (["x"], ["y"])


def test_a_damaged_target_is_replaced_only_when_asked(tmp_path, source, target):
    say(source, "a", "x")
    copy(source, target)
    damage(tmp_path / "target.db", "a")
    assert copy(source, target, quick=True).counts == {"unchanged": 1}  # it reads no message
    assert copy(source, target).counts == {"conflict": 1}
    assert copy(source, target, overwrite=True).counts == {"overwritten": 1}
    assert contents(target) == contents(source)


@pytest.mark.parametrize("spoil", [lambda commit: None, lambda commit: replace(commit, add=[])])
def test_a_target_that_loses_what_it_acknowledged_is_found_out(source, spoil):
    def lossy(settings):
        driver = open_driver(settings)
        commit_well = driver.commit

        async def commit(key, change):
            return spoil(change) is None or await commit_well(key, spoil(change))

        driver.commit = commit
        return driver

    say(source, "a", "x")
    with open_store("memory://", driver=lossy) as target:
        assert copy(source, target).counts == {"failed": 1}


def test_a_target_that_is_down_stops_the_copy(source):
    class Down(DictStore):
        def get_messages(self, memory_id):
            raise UnavailableError("down")

    say(source, "a", "x")
    with pytest.raises(UnavailableError):
        copy(source, Down())


def test_a_store_is_not_copied_onto_itself(tmp_path, source):
    say(source, "a", "x")
    (tmp_path / "link.db").symlink_to(tmp_path / "source.db")
    refused = pytest.raises(ConfigError, match="same store")
    with open_store(f"sqlite:///{tmp_path}/link.db") as alias, refused:
        copy(source, alias)
    with open_store(f"sqlite:///{tmp_path}/source.db?pool_size=2") as disguised:
        assert copy(source, disguised, overwrite=True, prune=True).counts == {"unchanged": 1}
    with open_store(f"sqlite:///{tmp_path}/source.db", namespace="other") as beside:
        assert copy(source, beside).counts == {"written": 1}


def test_chosen_ids_alone_are_copied(source, target):
    say(source, 1, "x")
    say(source, 2, "y")
    assert copy(source, target, ids=[1, "1", 3]).counts == {"written": 1, "gone": 1}
    assert list(target.memory_ids()) == ["1"]


def test_three_method_stores_give_and_take_windows(source, target):
    plain = DictStore()
    thought = Message.assistant([Reasoning("hm", "anthropic", "sig"), "yes"])
    window = [Message.user("q"), thought, Message.user("more")]
    source.restore("a", Backup(messages=window, window=[0, 1, 2], cut=2))
    assert copy(source, plain).counts == {"written": 1}
    say(source, "a", "later")
    assert copy(source, plain).counts == {"updated": 1}
    with pytest.raises(ConfigError, match="cannot list"):
        copy(plain, target)
    assert copy(plain, target, ids=["a"]).counts == {"written": 1}
    assert contents(target) == contents(source)
    say(plain, "a", "last")
    assert copy(plain, target, ids=["a"]).counts == {"updated": 1}
    assert copy(source, plain).counts == {"conflict": 1}


def test_owners_titles_and_records_are_carried(tmp_path, source, target):
    info = BackupInfo(owner="ada", title="Tides", metadata={"raw": b"\0", "$bytes": 2**70})
    whole = Backup(messages=[Message.user("x")], window=[0], records=[("r", {"data": b"\1"})])
    source.restore("whole", replace(whole, info=info, retention=inf))
    source.restore("titled", Backup(messages=[], window=[], info=info))
    export(source, tmp_path / "backup")
    with open_store("memory://") as imported:
        assert import_file(tmp_path / "backup", imported).counts == {"written": 2}
        assert copy(imported, target).counts == {"written": 2}
    for key in "whole", "titled":
        arrived, original = target.backup(key), source.backup(key)
        assert replace(arrived, revision="", origin="") == replace(original, revision="")
    assert copy(source, DictStore()).counts == {"failed": 2}


def test_equal_messages_of_another_owner_are_a_conflict(source, target):
    for store, owner in (source, "ada"), (target, "bo"):
        info = BackupInfo(owner=owner)
        store.restore("a", Backup(messages=[Message.user("x")], window=[0], info=info))
    assert copy(source, target).counts == {"conflict": 1}


def test_a_target_that_lifts_expiry_is_no_failure():
    with open_store("memory://", ttl=600) as source, open_store("memory://", ttl="never") as target:
        say(source, "a", "x")
        assert copy(source, target).counts == {"written": 1}


def test_a_transcript_is_not_dropped_unasked(source):
    ChatMemory(source, "a", MessageWindow(1), history=True).add(*map(Message.user, "xy"))
    plain = DictStore()
    assert "window_only" in copy(source, plain).problems[0].detail
    assert plain.kept == {}
    assert copy(source, plain, window_only=True).ok
    assert texts(plain, "a") == ["y"]


def test_an_asyncio_store_is_refused_with_advice(source):
    with pytest.raises(ConfigError, match=r"transfer\.aio"):
        copy(source, aio.open_store("memory://"))


def test_a_copy_leaves_nothing_cached(tmp_path, source, target):
    fill(f"sqlite:///{tmp_path}/source.db", 10)
    for _ in range(2):
        assert copy(source, target).ok
        assert (source.engine.cache.weight, target.engine.cache.weight) == (0, 0)


def test_work_overlaps_but_reads_only_a_little_ahead():
    together, items = threading.Barrier(4, timeout=30), iter(range(1000))
    results = overlapped(lambda item: together.wait() is None or item, items, 4)
    assert next(results) == 0
    assert next(items) == 8
    together.abort()
    results.close()


def test_rewriting_changes_the_serializer_and_nothing_else(tmp_path, source):
    url = f"sqlite:///{tmp_path}/source.db"
    fill(url, 10)
    before = contents(source)
    with open_store(url, serializer="msgpack", ttl=3600) as store:
        assert rewrite(store).counts == {"updated": 10}
        assert contents(store) == before
    frames = run_sql(tmp_path / "source.db", "SELECT data FROM chatkeep_frames")
    assert {data.split(b" ")[4] for (data,) in frames} == {b"msgpack"}


@pytest.mark.parametrize(
    ("length", "pause"), [(2000, 0.02), pytest.param(20_000, 0.5, marks=pytest.mark.slow)]
)
def test_a_long_memory_is_rewritten_beside_a_writer(tmp_path, source, length, pause):
    source.update_messages("a", [Message.user(str(number)) for number in range(length)])
    stop, added = threading.Event(), []
    url = f"sqlite:///{tmp_path}/source.db"

    def write():
        with open_store(url, serializer="msgpack") as app:
            while not added or not stop.wait(pause):
                say(app, "a", f"live {len(added)}")
                added.append(f"live {len(added)}")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        with open_store(url, serializer="msgpack") as store:
            assert rewrite(store).counts == {"updated": 1}
    finally:
        stop.set()
        writer.join()
    assert texts(source, "a") == [*map(str, range(length)), *added]
    frames = run_sql(tmp_path / "source.db", "SELECT data FROM chatkeep_frames")
    assert {data.split(b" ")[4] for (data,) in frames} == {b"msgpack"}


@pytest.mark.parametrize(("kind", "threads"), [("sqlite", 1), ("file", 1), ("redis", 8)])
def test_reads_overlap_only_where_they_wait_for_a_server(fresh_url, kind, threads):
    with open_store(fresh_url(kind)) as store:
        assert Endpoint(store).reading_threads() == threads
