"""Which of a thread's writes share a commit."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import chatkeep
from chatkeep._concurrency.runtime import BLOCKING
from chatkeep.integrations.langgraph import ChatkeepSaver
from chatkeep.store.checkpoints import batching
from chatkeep_conformance.servers import wait_until
from tests.core.support import watched_store
from tests.langgraph.graphs import config, put


def test_writes_that_wait_share_a_commit_and_survive_its_failure(memory_url):
    store, driver = watched_store(memory_url)
    saver = ChatkeepSaver(store)
    at = put(saver, value=1)
    queue = store.records("t").cached().queues[None]

    def refuse():
        raise chatkeep.UnavailableError("the disk is full")

    def hold_until_all_wait():
        while len(queue._waiting) < 5:
            time.sleep(0.001)
        driver.faults["commit"] = (refuse, None)

    driver.forget()
    driver.faults["commit"] = (hold_until_all_wait, None)
    with ThreadPoolExecutor(5) as pool:
        calls = {}
        for task in "abcde":
            calls[task] = pool.submit(saver.put_writes, at, [("c", task)], task)
            while "commit" not in driver.calls:  # the first goes alone
                time.sleep(0.001)
    returned = [task for task, call in calls.items() if not call.exception()]
    assert [write[0] for write in saver.get_tuple(at).pending_writes] == returned
    assert (len(returned), driver.calls.count("commit")) == (4, 3)


def test_a_tasks_writes_wait_to_share_a_commit_with_their_checkpoint(memory_url, monkeypatch):
    monkeypatch.setattr(batching, "_WAIT_FOR_CHECKPOINT", 60)
    store, driver = watched_store(memory_url)
    saver = ChatkeepSaver(store)
    at = put(saver, value=1)
    queue = store.records("t").cached().queues[None]
    driver.forget()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(saver.put_writes, at, [("value", 2)], "task", "path")
        while not (queue._waiting or call.done()):
            time.sleep(0.001)
        assert not call.done()
        put(saver, at, value=2)
    assert driver.calls == ["commit"]
    assert saver.get_tuple(at).pending_writes == [("task", "value", 2)]


def test_writes_outwait_a_slow_commit_that_holds_their_checkpoint_back(memory_url, monkeypatch):
    store, driver = watched_store(memory_url)
    saver, waits = ChatkeepSaver(store), []
    at = put(saver, value=1)
    wait = type(BLOCKING.waiter()).wait

    async def only_the_first_runs_out(waiter, timeout):
        waits.append(timeout)
        return len(waits) > 1 and await wait(waiter, 60)

    def write_meanwhile():
        calls.append(pool.submit(saver.put_writes, at, [("value", 2)], "task", "path"))
        wait_until(lambda: len(waits) == 2, "the write's place in the queue")

    monkeypatch.setattr(type(BLOCKING.waiter()), "wait", only_the_first_runs_out)
    driver.forget()
    driver.faults["commit"], calls = (write_meanwhile, None), []
    with ThreadPoolExecutor(1) as pool:
        slow = put(saver, at, value=2)
        wait_until(lambda: len(waits) == 3 or calls[0].done(), "the write's second wait")
        put(saver, slow, value=3)
    assert driver.calls == ["commit", "commit"]
    assert saver.get_tuple(at).pending_writes == [("task", "value", 2)]


def test_writes_are_stored_though_the_checkpoint_that_took_them_fails(memory_url, monkeypatch):
    store, driver = watched_store(memory_url)
    saver, is_waiting, has_failed = ChatkeepSaver(store), Event(), Event()
    at = put(saver, value=1)

    async def run_out_after_the_failure(waiter, timeout):
        is_waiting.set()
        return not has_failed.wait(60)

    def refuse():
        raise chatkeep.UnavailableError("the disk is full")

    monkeypatch.setattr(type(BLOCKING.waiter()), "wait", run_out_after_the_failure)
    driver.faults["commit"] = (refuse, None)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(saver.put_writes, at, [("value", 2)], "task", "path")
        is_waiting.wait(60)
        with pytest.raises(chatkeep.UnavailableError):
            put(saver, at, value=2)
        has_failed.set()
    call.result()
    assert saver.get_tuple(config()).pending_writes == [("task", "value", 2)]


@pytest.mark.parametrize(
    ("metadata", "channel", "path", "waits"),
    [
        ({}, "value", "path", True),
        ({}, "value", "", False),
        ({}, "__interrupt__", "path", False),
        ({"counters_since_delta_snapshot": {"value": [1, 1]}}, "value", "path", False),
    ],
)
def test_writes_wait_only_for_a_checkpoint_that_can_come(
    store, monkeypatch, metadata, channel, path, waits
):
    saver, timeouts = ChatkeepSaver(store), []
    at = put(saver, metadata=metadata, value=1)

    async def time_out(waiter, timeout):
        timeouts.append(timeout)

    monkeypatch.setattr(type(BLOCKING.waiter()), "wait", time_out)
    saver.put_writes(at, [(channel, 2)], "task", path)
    assert (bool(timeouts), saver.get_tuple(at).pending_writes) == (waits, [("task", channel, 2)])
