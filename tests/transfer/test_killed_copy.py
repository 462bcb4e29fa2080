"""A copy that is killed midway and run again."""

import json
import subprocess
import sys
import time
from itertools import islice

import psutil
import pytest

from chatkeep import Message, open_store

TEXT = "The quick brown fox jumps over the lazy dog. " * 4


def conversation(number):
    return [
        make(f"{number} {turn} {TEXT}")
        for turn in range(3)
        for make in (Message.user, Message.assistant)
    ]


def run(command, should_kill=lambda: False):
    """The command's output, exit status and peak resident memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        watched, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            if should_kill():
                process.kill()
            time.sleep(0.01)
        return process.stdout.read(), process.wait(), peak / 1e6


@pytest.mark.parametrize(
    "count", [600, pytest.param(100_000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])]
)
def test_from_sqlite_to_postgresql(fresh_url, count):
    old, new = fresh_url("sqlite"), fresh_url("postgresql")
    command = [sys.executable, "-m", "chatkeep", "copy", old, new, "--format", "json"]
    with open_store(old, cache_bytes=0) as source, open_store(new, cache_bytes=0) as target:
        for number in range(count):
            source.update_messages(number, conversation(number))
        middle = next(islice(source.memory_ids(), count // 2, None))

        _, status, first_peak = run(command, lambda: target.get_messages(middle))
        assert status < 0
        output, status, second_peak = run(command)

        counts = json.loads(output)["counts"]
        print(f"{counts}; peak memory {first_peak:.0f} MB, then {second_peak:.0f} MB")
        assert (status, counts.keys()) == (0, {"unchanged", "written"})
        assert sum(counts.values()) == sum(1 for _ in target.memory_ids()) == count
        for number in range(count):
            assert target.get_messages(number) == conversation(number)
        assert 10 < max(first_peak, second_peak) < 200
