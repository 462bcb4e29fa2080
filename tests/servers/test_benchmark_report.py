"""The ratios that the benchmarks publish."""

from benchmarks.report import chart, markdown
from benchmarks.setting import Record
from chatkeep_conformance.compare.timing import Timing


def record(section, case, contender, micros, kind="peer", per_second=None):
    timing = Timing(micros / 1e6, 1, 5)
    return Record(section, "redis", case, contender, timing, kind, per_second)


def test_the_speed_up_is_over_the_fastest_peer_and_a_miss_is_named():
    records = [
        record("turn", "from 200", "slow", 900),
        record("turn", "from 200", "chatkeep", 200, "chatkeep"),
        record("turn", "from 200", "quick", 600),
        record("turn", "from 200", "bare client", 160, "bare"),
    ]
    row = "| redis | from 200 | 200 µs | quick | 600 µs | 3.00x | 4x, missed | 160 µs | 1.25x |"
    assert row in markdown(records, {})
    assert ">3.0x<" in chart(records)


def test_overlapping_turns_are_compared_by_throughput():
    records = [
        record("asyncio", "100 tasks", "chatkeep.aio", 900, "chatkeep", 5000),
        record("asyncio", "100 tasks", "low latency", 100, per_second=1000),
        record("asyncio", "100 tasks", "busy", 900, per_second=2000),
    ]
    assert "| 5,000/s | busy | 2,000/s | 2.50x | 2x |" in markdown(records, {})
