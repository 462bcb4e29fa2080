"""The calls of many tasks share requests, and each still gets its own outcome."""

import asyncio
import gc
import threading
import time

import pymongo
import pytest

from chatkeep import (
    CorruptDataError,
    Message,
    MessageWindow,
    aio,
    open_store,
)
from chatkeep.drivers.mongodb.layout import KEEP
from chatkeep.encryption import new_key
from chatkeep.store.driver import DriverSettings
from chatkeep.store.driver.cancellation import CancelSafeDriver
from chatkeep.store.driver.registry import make_driver
from chatkeep.store.driver.wrapper import DriverWrapper
from tests.backends import with_options
from tests.drivers.nosql import proxied
from tests.drivers.raw import commit_after, open_raw
from tests.transfer.memories import run_sql

IDS = [f"user {number}" for number in range(40)]
gathering = pytest.mark.parametrize("backend", ["sqlite", "mongodb"])


class Spy(DriverWrapper):
    """Counts the calls that reach a real driver. `hooks` runs something in place of one."""

    def __init__(self, settings):
        super().__init__(make_driver(settings))
        self.calls, self.hooks = [], {}

    async def _hand_on(self, method, *args):
        self.calls.append(method.__name__)
        hook = self.hooks.pop(method.__name__, None)
        return await (hook(lambda: method(*args)) if hook else method(*args))


def spied(url, **options):
    spies = []
    store = aio.open_store(url, driver=lambda s: spies.append(Spy(s)) or spies[0], **options)
    return store, spies[0]


def say(store, text, ids=IDS, policy=None):
    """Add to each id at once. Gives each add's error, or None."""

    async def add(id_):
        await aio.ChatMemory(store, id_, policy).add(Message.user(f"{id_} {text}"))

    return asyncio.gather(*map(add, ids), return_exceptions=True)


def said(url, ids=IDS, **options):
    """What a new store finds, if every id has the same."""
    with open_store(url, **options) as store:
        found = {tuple(m.text.removeprefix(f"{i} ") for m in store.get_messages(i)) for i in ids}
    (only,) = found
    return list(only)


@gathering
@pytest.mark.parametrize("options", [{}, {"ttl": 600}, {"encryption_keys": new_key("k")}], ids=list)
def test_many_tasks_share_a_few_calls(url, options):
    async def run():
        store, spy = spied(url, **options)
        async with store:
            await say(store, "a")
            for text in "bc":  # the second also evicts
                spy.calls.clear()
                assert await say(store, text, policy=MessageWindow(2)) == [None] * len(IDS)
                windows = await asyncio.gather(*map(store.get_messages, IDS))
                assert [window[-1].text for window in windows] == [f"{i} {text}" for i in IDS]
                assert len(spy.calls) < len(IDS) // 2

    asyncio.run(run())
    assert said(url, **options) == ["b", "c"]


@gathering
def test_a_group_applies_only_what_is_expected(url):
    with open_raw(url) as driver:
        heads = {key: driver.write(key, None, [b"0"]) for key in ("current", "stale", "deleted")}
        heads["expired"] = driver.write("expired", None, [b"0"], ttl=0.01)
        newer = driver.write("stale", heads["stale"], [b"other"])
        driver.delete("deleted", "")
        time.sleep(0.05)
        expected = [True, False, False, False]
        assert driver.confirm_all([(key, head.revision) for key, head in heads.items()]) == expected
        commits = [(key, commit_after(head, [b"1"], drop=[(0, 1)])) for key, head in heads.items()]
        assert driver.commit_all(commits) == expected
        assert driver.read("current") == (commits[0][1].head, {1: b"1"})
        assert driver.read("stale") == (newer, {0: b"0", 1: b"other"})
        assert (driver.read("deleted"), driver.read("expired")) == (None, None)


@gathering
def test_a_stale_cache_in_a_group_loses_nothing(url):
    async def run():
        async with aio.open_store(url) as first, aio.open_store(url) as second:
            await say(first, "a")
            await say(second, "b", IDS[::2])
            await say(first, "c")

    asyncio.run(run())
    assert (said(url, IDS[::2]), said(url, IDS[1::2])) == (["a", "b", "c"], ["a", "c"])


@gathering
def test_groups_that_race_for_the_same_memories_land_once_each(url):
    async def run():
        async with aio.open_store(url) as first, aio.open_store(url) as second:
            for number in range(5):
                await asyncio.gather(say(first, f"a{number}"), say(second, f"b{number}"))

    asyncio.run(run())
    for id_ in IDS:
        assert sorted(said(url, [id_])) == [f"{who}{n}" for who in "ab" for n in range(5)]


@gathering
def test_a_damaged_memory_fails_alone(url, backend):
    def damage(key):
        if backend == "sqlite":  # a frame where the next one belongs
            path = url.removeprefix("sqlite:///")
            run_sql(
                path,
                "INSERT INTO chatkeep_frames SELECT namespace, memory_id, 1, data "
                f"FROM chatkeep_frames WHERE memory_id = CAST('{key}' AS BLOB)",
            )
            return
        plain, _, namespace = url.rpartition("namespace=")
        with pymongo.MongoClient(plain[:-1]) as client:
            heads = client.get_default_database("chatkeep").chatkeep
            heads.update_one({"_id": f"{namespace}:{key}"}, {"$unset": {"state": 1}})

    async def run():
        async with aio.open_store(url) as store:
            await say(store, "a")
            damage(IDS[-1])
            return await say(store, "b")

    *others, failure = asyncio.run(run())
    assert (others, type(failure)) == ([None] * len(others), CorruptDataError)
    assert said(url, IDS[:-1]) == ["a", "b"]


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply"])
@pytest.mark.parametrize("backend", ["mongodb"])
def test_a_group_whose_connection_drops_lands_once(server, url, fault):
    async def run(proxy, through):
        store, spy = spied(through)

        async def struck(call):
            await asyncio.sleep(0.2)  # until the calls that went alone have ended
            proxy.plan(fault)
            sending = asyncio.ensure_future(call())
            await asyncio.to_thread(proxy.struck.wait, 20)
            proxy.release()
            return await sending

        async with store:
            await say(store, "a")
            spy.calls.clear()
            spy.hooks["commit_all"] = struck
            assert await say(store, "b") == [None] * len(IDS)
            assert spy.calls.count("commit") >= len(IDS) // 2, "the group was not struck"

    with proxied(server("mongodb"), url) as (proxy, through):
        asyncio.run(run(proxy, through))
    assert said(url) == ["a", "b"]


@pytest.mark.parametrize("backend", ["mongodb"])
def test_a_group_erases_the_overflow_that_it_evicts(server, url):
    url = with_options(url, collection="gathering")
    with open_raw(url) as driver, pymongo.MongoClient(server("mongodb").url) as client:
        overflow = client.get_default_database("chatkeep").gathering_overflow
        head = driver.write("a", None, [bytes(2 * KEEP), b"1"])
        assert overflow.count_documents({}) == 1
        assert driver.commit_all([("a", commit_after(head, [b"2"], drop=[(0, 1)]))]) == [True]
        assert overflow.count_documents({}) == 0


@pytest.mark.parametrize("backend", ["mongodb"])
def test_stalled_lanes_hold_nobody_up(url):
    async def run():
        store, spy = spied(url)
        async with store:
            await say(store, "a")
            release, stalled = asyncio.Event(), []

            async def stall(call):
                await release.wait()
                return await call()

            for id_ in IDS[: spy.lanes]:
                spy.hooks["commit"] = stall
                stalled.append(say(store, "b", [id_]))
                while "commit" in spy.hooks:  # noqa: ASYNC110 - the spy has no event to wait for
                    await asyncio.sleep(0)
            await asyncio.wait_for(say(store, "b", IDS[spy.lanes :]), 20)
            assert not any(each.done() for each in stalled)
            release.set()
            await asyncio.gather(*stalled)

    asyncio.run(run())
    assert said(url) == ["a", "b"]


@gathering
def test_cancelled_tasks_leave_the_others_their_writes(url):
    async def run():
        async with aio.open_store(url) as store:
            await say(store, "a")
            tasks = [say(store, "b", [id_]) for id_ in IDS]
            await asyncio.sleep(0)
            for task in tasks[::2]:
                task.cancel()
            await asyncio.wait(tasks)
            assert [task.result() for task in tasks[1::2]] == [[None]] * len(IDS[1::2])
            await say(store, "c")

    asyncio.run(run())
    assert said(url, IDS[1::2]) == ["a", "b", "c"]
    assert all(said(url, [id_]) in (["a", "c"], ["a", "b", "c"]) for id_ in IDS[::2])


@pytest.mark.parametrize("backend", ["file"])
@pytest.mark.parametrize("closes", [True, False])
def test_a_stores_threads_end_with_it(url, closes):
    async def run():
        store = aio.open_store(url)
        await say(store, "a")
        started = set(threading.enumerate()) - before
        if closes:
            await store.close()
        return started

    before = set(threading.enumerate())
    started = asyncio.run(run())
    gc.collect()
    for thread in started:
        thread.join(10)
    assert 1 < len(started) <= 8
    assert not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize("backend", ["memory"])
def test_a_write_whose_own_task_is_cancelled_before_it_starts_does_not_hang(url):
    async def run():
        driver = CancelSafeDriver(make_driver(DriverSettings(url=url, asynchronous=True)), 10)
        caller = asyncio.create_task(driver.commit("k", commit_after(None, [b"a"])))
        await asyncio.sleep(0)
        [write] = asyncio.all_tasks() - {caller, asyncio.current_task()}
        write.cancel()
        await asyncio.wait([caller], timeout=10)
        assert caller.cancelled()
        assert await driver.load("k", None, 0) is None

    asyncio.run(run())
