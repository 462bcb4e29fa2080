"""Load and checks shared by the Redis and MongoDB deployments."""

import threading
from collections import Counter

from chatkeep import (
    ChatMemory,
    Message,
    MessageWindow,
    OutcomeUnknownError,
    UnavailableError,
    open_store,
)
from chatkeep_conformance.runner import check
from chatkeep_conformance.servers import wait_until


def assert_conforms(url, **options):
    """Pass the kit, through both APIs."""
    for asynchronous in (False, True):
        report = check(url, serializers=["json"], seed=1, asynchronous=asynchronous, **options)
        assert report.ok, report.explain()
        assert Counter(result.status for result in report.results)["pass"] > 20


class Load:
    """Two threads an id, which add numbered messages until the block ends."""

    def __init__(self, url, ids, padding=0):
        self._url, self._ids, self._padding = url, ids, "." * padding
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._write, args=(memory_id, writer))
            for writer, memory_id in enumerate(ids * 2)
        ]
        self.acknowledged = [[] for _ in self._threads]
        self.refused, self.unknown, self.unexpected = [], [], []

    def _write(self, memory_id, writer):
        with open_store(self._url) as store:
            memory = ChatMemory(store, memory_id, MessageWindow(6), history=True)
            for number in range(10**9):
                if self._stop.wait(0.005):
                    return
                label = f"{writer}:{number}"
                try:
                    memory.add(Message.user(label + self._padding))
                    self.acknowledged[writer].append(label)
                except OutcomeUnknownError:
                    self.unknown.append(label)
                except UnavailableError:
                    self.refused.append(label)
                except Exception as error:
                    self.unexpected.append(error)

    def advance(self, adds=10):
        """Wait until every writer has had `adds` more acknowledged."""
        goals = [len(labels) + adds for labels in self.acknowledged]
        wait_until(
            lambda: (
                bool(self.unexpected)
                or all(
                    len(done) >= goal for done, goal in zip(self.acknowledged, goals, strict=True)
                )
            ),
            "the load",
        )

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def lost(self):
        """The acknowledged adds that are not stored. Fails on every other fault."""
        assert self.unexpected == []
        with open_store(self._url) as store:
            stored = Counter(
                message.text.rstrip(".")
                for memory_id in self._ids
                for message in ChatMemory(store, memory_id).history()
            )
        acknowledged = {label for labels in self.acknowledged for label in labels}
        assert set(stored.values()) == {1}
        assert stored.keys() <= acknowledged | set(self.unknown)
        lost = acknowledged - stored.keys()
        print(
            f"{len(acknowledged)} acknowledged, {len(lost)} lost, "
            f"{len(self.refused)} refused, {len(self.unknown)} unknown"
        )
        return lost
