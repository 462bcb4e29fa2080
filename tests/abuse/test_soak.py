"""Ten minutes of mixed work on every backend at once, with no growth in what the process holds."""

import asyncio
import contextlib
import ctypes
import gc
import os
import platform
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from chatkeep import (
    ChatMemory,
    ConflictError,
    Message,
    MessageWindow,
    SummaryBuffer,
    TokenWindow,
    VectorRecall,
    aio,
    open_store,
)
from tests.backends import PERSISTENT
from tests.core.support import chat

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

SECONDS = float(os.environ.get("CHATKEEP_SOAK_SECONDS", "600"))
ROUNDS = 10
WORKERS = 3
OPTIONS = {"ttl": 20, "cache_bytes": 500_000}
POLICIES = [
    MessageWindow(20),
    TokenWindow(500),
    SummaryBuffer(lambda previous, messages: f"{len(messages)} more", 500),
    VectorRecall(lambda texts: [[len(text) % 7, 1.0] for text in texts], 2, 6),
]


def operations(memory_class, stores, chance, until):
    """Calls to make, one at a time, for either API. Ids move on, so old ones expire."""
    while time.monotonic() < until:
        number = int(time.monotonic()) + chance.randrange(20)
        store = chance.choice(stores)
        policy, history = POLICIES[number % 4], number % 3 == 0
        memory = memory_class(store, number, policy, history=history)
        # With no transcript, a rewind into summarised turns is refused.
        can_rewind = history or not isinstance(policy, SummaryBuffer)
        question = Message.user("word " * chance.choice([5, 20, 2000]))
        yield chance.choices(
            [
                lambda m=memory, q=question: m.add(q, *chat("C(a) T(a) A")),
                memory.messages,
                memory.history_page,
                memory.rewind,
                memory.clear,
            ],
            [30, 30, 3, int(can_rewind), 1],
        )[0]


def holdings():
    gc.collect()
    # glibc keeps what each thread has freed, which would pass for growth.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    return {
        "megabytes": process.memory_info().rss // 2**20,
        "objects": len(gc.get_objects()),
        "threads": threading.active_count(),
        "descriptors": process.num_fds(),
    }


def test_nothing_grows(fresh_url):
    urls = [fresh_url(backend) for backend in PERSISTENT]
    chance = random.Random(1)
    done = []

    def work(stores, until):
        for call in operations(ChatMemory, stores, chance, until):
            with contextlib.suppress(ConflictError):
                call()
            done.append(None)

    async def work_async(stores, until):
        for call in operations(aio.ChatMemory, stores, chance, until):
            with contextlib.suppress(ConflictError):
                await call()
            done.append(None)

    async def soak():
        async with contextlib.AsyncExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(WORKERS))
            blocking = [stack.enter_context(open_store(url, **OPTIONS)) for url in urls]
            awaited = [
                await stack.enter_async_context(aio.open_store(url, **OPTIONS)) for url in urls
            ]
            for _ in range(ROUNDS):
                until = time.monotonic() + SECONDS / ROUNDS
                await asyncio.gather(
                    *(
                        asyncio.wrap_future(pool.submit(work, blocking, until))
                        for _ in range(WORKERS)
                    ),
                    *(work_async(awaited, until) for _ in range(WORKERS)),
                )
                samples.append(holdings())
                print(len(done), "calls", samples[-1])
                assert done
                done.clear()

    samples = []
    before = holdings()
    asyncio.run(soak())
    # Pools and caches fill during the first rounds.
    for name, slack in {
        "megabytes": 15,
        "objects": 20_000,
        "threads": 3,
        "descriptors": 10,
    }.items():
        warm = max(sample[name] for sample in samples[: ROUNDS // 2])
        assert samples[-1][name] <= warm + slack, name
    assert holdings()["descriptors"] <= before["descriptors"] + 2
