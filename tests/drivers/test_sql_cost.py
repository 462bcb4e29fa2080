"""What each operation of the SQL driver costs, in round trips and in rows read."""

import contextlib

import pytest

from chatkeep import ChatMemory, MessageWindow, open_store
from chatkeep._concurrency.runtime import run_blocking
from chatkeep.drivers.sql.connections import compile_for
from chatkeep.store.driver import UNCHANGED
from chatkeep_conformance.servers import wait_until
from tests.backends import with_options
from tests.drivers.raw import commit_after, comparable, open_raw
from tests.drivers.sql_places import SQL_BACKENDS, SQL_SERVERS, proxied, unique


@contextlib.contextmanager
def counting(proxy, counts, name):
    before = proxy.requests
    yield
    counts[name] = proxy.requests - before


@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_ordinary_operations_take_one_round_trip(url):
    counts = {}
    with proxied(url) as (proxy, address), open_raw(address) as driver:
        for key in ("prepares the statements", "counted"):
            with counting(proxy, counts, "absent"):
                assert driver.load(key, None, 0) is None
            with counting(proxy, counts, "create"):
                head = driver.write(key, None, [b"a", b"b"])
            with counting(proxy, counts, "add"):
                head = driver.write(key, head, [b"c"], ttl=60)
            with counting(proxy, counts, "add and drop"):
                head = driver.write(key, head, [b"d", b"e"], drop=[(0, 2)], start=2)
            with counting(proxy, counts, "only drop"):
                head = driver.write(key, head, drop=[(2, 3)], start=3)
            with counting(proxy, counts, "unchanged"):
                assert driver.load(key, head.revision, 0) is UNCHANGED
            with counting(proxy, counts, "changed"):
                assert driver.read(key) == (head, {3: b"d", 4: b"e"})
            with counting(proxy, counts, "page"):
                assert driver.frames(key, (0, 4)) == [(3, b"d")]
            with counting(proxy, counts, "keys"):
                assert key in driver.all_keys()
            with counting(proxy, counts, "nothing to purge"):
                assert driver.purge(10) == 0
    assert counts == dict.fromkeys(counts, 1)


@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_a_refusal_takes_one_round_trip(url):
    with proxied(url) as (proxy, address), open_raw(address) as driver:
        old = driver.write("k", None, [b"a"])
        driver.write("k", old, [b"b"])
        before = proxy.requests
        answer = driver.commit("k", commit_after(old, [b"c"]))
        assert proxy.requests - before == 1
    assert answer is False


@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_a_reader_that_keeps_finding_changes_takes_one_round_trip(url):
    with proxied(url) as (proxy, address), open_raw(address) as reader, open_raw(url) as writer:
        head, counts = writer.write("k", None, [b"a"]), {}
        for number in range(5):
            known, head = head, writer.write("k", head, [b"b"])
            with counting(proxy, counts, number):
                assert reader.load("k", known.revision, known.end).head == head
    assert [counts[number] for number in range(1, 5)] == [1] * 4


@pytest.mark.parametrize("change", ["write", "delete", "expiry"])
@pytest.mark.parametrize("backend", SQL_BACKENDS)
def test_a_change_is_seen_after_many_loads_that_found_none(url, change):
    with open_raw(url) as reader, open_raw(url) as writer:
        head = writer.write("k", None, [b"a"])
        assert {reader.load("k", head.revision, 1) for _ in range(20)} == {UNCHANGED}
        if change == "write":
            newer = writer.write("k", head, [b"b"])
            assert comparable(reader.load("k", head.revision, 1)) == (newer, {1: b"b"})
            return
        if change == "delete":
            writer.delete("k", "")
        else:
            head = writer.write("k", head, ttl=0.001)
            wait_until(lambda: writer.read("k") is None, "the expiry", timeout=10)
        assert reader.load("k", head.revision, 1) is None


@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_thousands_of_frames_and_spans_go_in_batches(url):
    with proxied(url) as (proxy, address), open_raw(address) as driver:
        before = proxy.requests
        head = driver.write("k", None, [b"x"] * 4000)
        driver.write("k", head, drop=[(number, number + 1) for number in range(0, 4000, 2)])
        assert proxy.requests - before < 70
        assert sorted(driver.read("k")[1]) == list(range(1, 4000, 2))


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_a_chat_turn_takes_three_round_trips(url, history):
    with proxied(url) as (proxy, address), open_store(address) as store:
        memory = ChatMemory(store, "k", MessageWindow(6), history=history)
        memory.add({"role": "system", "content": "Be brief."})
        counts = {}
        for turn in range(12):
            with counting(proxy, counts, turn):
                memory.add({"role": "user", "content": f"question {turn}"})
                memory.prompt()
                memory.add({"role": "assistant", "content": "answer"})
    assert sorted(counts.values())[len(counts) // 2] == 3  # some prepare statements, or purge


@contextlib.contextmanager
def work_meter(driver, backend, table):
    """A function that gives the work done so far on the driver's one connection."""

    async def identify(connection):
        return connection

    connection = driver._using(identify)

    def ask(sql):
        return run_blocking(connection.rows(sql, {}))

    if backend == "sqlite":
        steps = []
        connection._connection.set_progress_handler(lambda: steps.append(None), 1)
        yield lambda: len(steps)
    elif backend == "mysql":
        counters = "SHOW SESSION STATUS WHERE variable_name REGEXP 'Handler_read_(key|next|prev)'"
        yield lambda: sum(int(value) for _, value in ask(counters))
    else:
        ask("BEGIN")  # the counters are kept until the transaction ends
        counters = (
            "SELECT SUM(pg_stat_get_xact_tuples_returned(oid))::bigint "
            f"FROM pg_class WHERE starts_with(relname, '{table}')"
        )
        yield lambda: ask(counters)[0][0]
        ask("COMMIT")


@pytest.mark.parametrize("backend", SQL_BACKENDS)
def test_the_work_of_a_turn_does_not_grow_with_the_tables(url, backend):
    table = unique("flat")
    with open_raw(with_options(url, table=table)) as driver:

        def work_of_a_turn(key, head):
            with work_meter(driver, backend, table) as work:
                before = work()
                oldest = (head.start, head.start + 1)
                head = driver.write(key, head, [b"new"], drop=[oldest], start=oldest[1])
                assert driver.load(key, head.revision, 0) is UNCHANGED
                assert len(driver.read(key)[1]) == 5
                assert len(driver.frames(key, (head.end - 3, head.end))) == 3
                assert driver.purge(10) == 0
                return work() - before

        small = work_of_a_turn("a", driver.write("a", None, [b"x"] * 5))
        for number in range(200):
            driver.write(f"other {number}", None, ttl=3600)
        large = work_of_a_turn("b", driver.write("b", None, [b"x"] * 2000, start=1995))
    assert 0 < large <= small * 1.3 + 5


@pytest.mark.parametrize("backend", SQL_BACKENDS)
def test_the_first_turn_compiles_no_statement(url):
    with open_store(with_options(url, table=unique("first"))) as store:
        before = compile_for.cache_info().misses
        memory = ChatMemory(store, "k", MessageWindow(1))
        for role in ("user", "assistant", "user"):
            memory.add({"role": role, "content": "text"})
            memory.prompt()
        assert compile_for.cache_info().misses == before
