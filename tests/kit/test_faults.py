"""The network and crash clauses fail on drivers and servers that really are wrong."""

from dataclasses import replace

import pytest
import redis

from chatkeep import ChatMemoryStore, open_store
from chatkeep.drivers.redis import open_driver
from chatkeep.serializers import dumps, loads
from chatkeep.store.driver import Fault
from chatkeep_conformance import QUICK, check
from chatkeep_conformance.servers import provide


def failed(report):
    return [result.clause for result in report.results if result.status == "fail"]


def with_fault(server_url, spoil):
    """A factory whose stores are on a Redis driver that `spoil` has changed."""

    def driver(settings):
        spoil(made := open_driver(settings))
        return made

    def factory(url=server_url, timeout=None):
        return open_store(url, driver=driver, namespace="faulty", timeout=timeout)

    return factory


def never_retries(driver):
    driver.classify = lambda _: Fault.REFUSED


def takes_errors_for_success(driver):
    async def commit(key, change, commit=driver.commit):
        try:
            return await commit(key, change)
        except Exception:
            return True

    driver.commit = commit


def never_closes(driver):
    async def close():
        pass

    driver.close = close


@pytest.mark.parametrize(
    ("spoil", "clause"),
    [
        (never_retries, "faults.lost_reply"),
        (never_retries, "faults.stalled"),
        (takes_errors_for_success, "faults.dropped_request"),
        (takes_errors_for_success, "faults.deadline"),
        (never_closes, "hygiene.connections"),
    ],
)
def test_a_driver_that_mishandles_the_network_is_caught(spoil, clause, server):
    factory = with_fault(server("redis").url, spoil)
    assert failed(check(factory, only=[clause], profile=replace(QUICK, patience=8))) == [clause]


class OneConnection(ChatMemoryStore):
    """Never reconnects."""

    def __init__(self, url):
        self.connection = redis.ConnectionPool.from_url(url).make_connection()

    def ask(self, *command):
        self.connection.send_command(*command)
        return self.connection.read_response()

    def get_messages(self, memory_id):
        return loads(self.ask("GET", str(memory_id)) or dumps([]))

    def update_messages(self, memory_id, messages):
        self.ask("SET", str(memory_id), dumps(messages))

    def delete_messages(self, memory_id):
        self.ask("DEL", str(memory_id))

    def close(self):
        self.connection.disconnect()


def test_a_three_method_store_that_fails_on_a_dropped_connection_is_caught(server):
    server_url = server("redis").url
    report = check(lambda url=server_url: OneConnection(url), only=["faults.dropped_idle"])
    assert "ConnectionError" in report.failures[0].reason


def test_a_server_that_forgets_acknowledged_writes_is_caught():
    with provide("redis", args=["--appendonly", "no"]) as forgetful:
        only = ["crashes.killed_server"]
        assert (
            failed(check(forgetful.url, serializers=["json"], only=only, server=forgetful)) == only
        )
