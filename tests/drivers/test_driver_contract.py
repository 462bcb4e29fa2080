"""The driver interface, on every backend."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatkeep.store.driver import MAX_FRAME_BYTES, MAX_PAGE_FRAMES, UNCHANGED
from chatkeep.store.urls import take_options
from tests.drivers.raw import commit_after, comparable, open_raw

EVERYTHING = (0, MAX_PAGE_FRAMES)
BRIEF = 0.02


@pytest.fixture
def driver(url):
    with open_raw(url) as driver:
        yield driver


@pytest.fixture
def other(url):
    """A second handle on the same storage."""
    with open_raw(url) as driver:
        yield driver


def outlive_brief():
    time.sleep(BRIEF * 3)


def test_an_unknown_key_is_absent(driver):
    assert driver.load("k", None, 0) is None
    assert driver.load("k", "0" * 32, 5) is None
    assert driver.frames("k", EVERYTHING) == []
    driver.delete("k", "")
    driver.delete("k", "ab")
    assert driver.all_keys() == []
    assert driver.purge(10) == 0


def test_load_gives_what_is_new_and_not_below_start(driver, other):
    first = driver.write("k", None, [b"a", b"b", b"c"])
    assert other.load("k", first.revision, 3) is UNCHANGED
    second = driver.write("k", first, [b"d"], start=1, meta=b'{"a":"\\\'"} ')
    assert other.read("k") == (second, {1: b"b", 2: b"c", 3: b"d"})
    assert comparable(other.load("k", first.revision, 3)) == (second, {3: b"d"})
    assert other.read("k", since=99) == (second, {})
    assert sorted(other.frames("k", (0, 2))) == [(0, b"a"), (1, b"b")]
    assert other.frames("k", (4, 9)) == []


def test_start_may_move_back(driver, other):
    head = driver.write("k", None, [b"a", b"b", b"c"], start=2)
    head = driver.write("k", head, [b"d"], start=4)
    head = driver.write("k", head, drop=[(2, 4)], start=0)
    assert other.read("k") == (head, {0: b"a", 1: b"b"})


def test_a_head_may_have_no_frames(driver):
    head = driver.write("k", None, listed=False)
    assert driver.read("k") == (head, {})
    assert driver.all_keys() == []
    head = driver.write("k", head, [b"a"])
    assert driver.all_keys() == ["k"]
    head = driver.write("k", head, drop=[(0, 1)], start=1, listed=False)
    assert driver.read("k") == (head, {})
    assert driver.all_keys() == []


def test_a_stale_commit_changes_nothing(driver, other):
    first = driver.write("k", None, [b"a"])
    second = other.write("k", first, [b"b"])
    stale = commit_after(first, [b"x", b"y"], drop=[(0, 1)], ttl=BRIEF)
    assert comparable(driver.commit("k", stale)) in (False, (second, {1: b"b"}))
    stored = (second, {0: b"a", 1: b"b"})
    assert comparable(driver.commit("k", commit_after(None, [b"x"]))) in (False, stored)
    assert driver.commit("absent", stale) is False
    assert other.read("k") == stored
    assert other.load("k", None, 0).ttl is None
    assert other.all_keys() == ["k"]


@pytest.mark.parametrize("size", [1, MAX_FRAME_BYTES])
def test_a_repeated_commit_applies_once(driver, size):
    head = None
    for _ in range(2):
        commit = commit_after(head, [b"a" * size] * 3)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda c: attempt(driver, c), [commit] * 3))
        head = commit.head
        assert driver.read("k") == (head, dict.fromkeys(range(head.end), b"a" * size))
    last = driver.write("k", head, drop=[(0, 5)], start=5)
    assert driver.commit("k", commit) is not True
    assert driver.read("k") == (last, {5: b"a" * size})
    assert [number for number, _ in driver.frames("k", EVERYTHING)] == [5]


def attempt(driver, commit):
    """Commit, again if the driver says that the backend was only busy."""
    while True:
        try:
            return driver.commit("k", commit)
        except Exception as error:
            if driver.driver.classify(error).name != "BUSY":
                raise


def test_of_racing_commits_one_wins_whole(driver, other):
    head = None
    for _ in range(5):
        drop = [(head.start, head.end)] if head else []
        start = head.end if head else 0
        commits = [commit_after(head, [b"%d" % n] * 2, drop=drop, start=start) for n in range(4)]
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(attempt, [driver, other] * 2, commits))
        [winner] = [c for c, answer in zip(commits, answers, strict=True) if answer is True]
        head = winner.head
        assert driver.read("k") == (head, dict(winner.add))
        assert sorted(driver.frames("k", EVERYTHING)) == winner.add


def test_a_reader_never_sees_half_a_commit(driver, other):
    def replace(head):
        for _ in range(60):
            span = (head.start, head.end)
            head = driver.write("k", head, [b"x" * 900] * 3, drop=[span], start=head.end)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(replace, driver.write("k", None, [b"x" * 900] * 3))
        while not writing.done():
            head, frames = other.read("k")
            assert frames == dict.fromkeys(range(head.end - 3, head.end), b"x" * 900)
        writing.result()


def test_delete_takes_only_the_life_that_it_names(driver, other):
    old = driver.write("k", None, [b"a", b"b"], start=1)
    driver.delete("k", old.revision[:16])
    assert other.read("k") is None
    assert other.frames("k", EVERYTHING) == []
    new = other.write("k", None, [b"c"])
    driver.delete("k", old.revision[:16])
    assert driver.commit("k", commit_after(old, [b"x"])) is not True
    assert driver.read("k") == (new, {0: b"c"})
    assert driver.frames("k", EVERYTHING) == [(0, b"c")]
    driver.delete("k", new.revision)
    assert other.all_keys() == []


def test_distinct_keys_share_nothing(driver):
    long = random.Random(1).randbytes(511).hex()
    keys = ["a", "A", "á", "a\u0301", "a ", "a\0", "a\0\0", "\0", "a:b", "a/b", "../x", "a*", "%"]
    keys += ["{a}", "}a", "$a.b", "'", "\\", "NUL", "😀", "😁", "\n", long + "aa", long + "ab"]
    heads = {key: driver.write(key, None, [key.encode()]) for key in keys}
    driver.delete("a", "")
    assert driver.all_keys() == sorted(keys[1:])
    for key in keys[1:]:
        assert driver.read(key) == (heads[key], {0: key.encode()})


def test_namespaces_share_nothing(url):
    bare, options = take_options(url, ["namespace"])
    base = options.get("namespace", "n")
    names = [base + tail for tail in ["", "a", "A", "a ", "*", ":", "\0", "/..", "}", "é" * 111]]
    with contextlib.ExitStack() as stack:
        drivers = [stack.enter_context(open_raw(bare, namespace=name)) for name in names]
        heads = [d.write("k", None, [n.encode()]) for d, n in zip(drivers, names, strict=True)]
        drivers[0].delete("k", "")
        assert drivers[0].all_keys() == []
        for driver, name, head in list(zip(drivers, names, heads, strict=True))[1:]:
            assert driver.all_keys() == ["k"]
            assert driver.read("k") == (head, {0: name.encode()})


def test_frames_hold_any_bytes_and_meta_any_length(driver, other):
    bodies = [bytes(range(256)), b" ", b"\n", b"\r\n" * 9, b"\0" * 99, b"'; --\\"]
    head = driver.write("k", None, bodies, meta=b"m" * 200_000)
    assert other.read("k") == (head, dict(enumerate(bodies)))


def test_a_commit_may_be_larger_than_a_request(driver, other):
    block = random.Random(2).randbytes(MAX_FRAME_BYTES - 1)
    bodies = [bytes([n]) + block for n in range(18)]
    head = driver.write("k", None, bodies)
    assert other.read("k") == (head, dict(enumerate(bodies)))
    head = driver.write("k", head, [b"a"], drop=[(1, 17)])
    assert other.read("k") == (head, {0: bodies[0], 17: bodies[17], 18: b"a"})
    driver.delete("k", "")


def test_a_commit_may_add_and_drop_thousands(driver, other):
    bodies = [b"%d" % n for n in range(9000)]
    head = driver.write("k", None, bodies)
    head = driver.write("k", head, drop=[(n, n + 2) for n in range(0, 4500, 3)], start=8000)
    assert other.read("k") == (head, dict(enumerate(bodies[8000:], 8000)))
    assert dict(other.frames("k", (4490, 4502))) == {
        n: bodies[n] for n in (4490, 4493, 4496, 4499, 4500, 4501)
    }
    head = driver.write("k", head, drop=[(4499, 9000)], start=0)
    assert other.read("k") == (head, {n: bodies[n] for n in range(2, 4499, 3)})


@pytest.mark.slow
def test_keys_come_once_each_over_many_pages(driver):
    for n in range(2500):
        driver.write(str(n), None, [b"a"], listed=n % 7 > 0)
    assert driver.all_keys() == sorted(str(n) for n in range(2500) if n % 7)


def test_an_expired_key_is_absent_in_every_operation(driver, other):
    old = driver.write("k", None, [b"a", b"b", b"c"], start=2, ttl=BRIEF)
    outlive_brief()
    assert other.load("k", old.revision, 0) is None
    assert other.frames("k", EVERYTHING) == []
    assert other.all_keys() == []
    assert other.commit("k", commit_after(old, [b"x"])) is False
    new = other.write("k", None, [b"d"])
    driver.purge(10)
    assert driver.read("k") == (new, {0: b"d"})
    assert driver.frames("k", EVERYTHING) == [(0, b"d")]


def test_each_commit_sets_or_clears_the_expiry(driver):
    heads = {}
    for key, ttls in {
        "cleared": (0.5, None),
        "longer": (0.5, 900),
        "shorter": (900, BRIEF),
    }.items():
        for ttl in ttls:
            heads[key] = driver.write(key, heads.get(key), [b"a"], ttl=ttl)
    time.sleep(0.55)
    driver.purge(10)
    assert driver.all_keys() == ["cleared", "longer"]
    assert driver.load("cleared", None, 0).ttl is None
    assert 800 < driver.load("longer", None, 0).ttl <= 900
    assert driver.read("longer") == (heads["longer"], {0: b"a", 1: b"a"})


def test_purge_erases_only_what_expired_and_keeps_to_its_limit(driver, backend):
    kept = driver.write("kept", None, [b"a"], ttl=900)
    for n in range(5):
        driver.write(str(n), None, [b"a"], ttl=BRIEF)
    outlive_brief()
    counts = list(iter(lambda: driver.purge(2), 0))
    assert all(count <= 2 for count in counts)
    assert sum(counts) == 5 or backend in ("redis", "mongodb")  # these expire keys themselves
    assert driver.read("kept") == (kept, {0: b"a"})


def test_describe_names_the_backend(driver):
    driver.write("k", None, [b"a" * 5000])
    facts = driver.describe()
    assert facts["backend"]
    assert facts.get("bytes", 1) > 0


def random_commit(rng, head, stored):
    sizes = rng.choices([1, 40, 700, 20_000], [3, 4, 4, 1], k=rng.choice([0, 1, 1, 2, 9]))
    edges = sorted(rng.sample(range(len(stored) + 1), min(len(stored) // 2, rng.randrange(3)) * 2))
    drop = []
    for first, last in zip(edges[::2], edges[1::2], strict=True):
        for number in stored[first:last]:
            joined = drop and drop[-1][1] == number
            drop.append((drop.pop()[0] if joined else number, number + 1))
    end = (head.end if head else 0) + len(sizes)
    return commit_after(
        head,
        [rng.randbytes(size) for size in sizes],
        drop=drop,
        start=rng.choice([None, max(end - 5, 0), rng.randint(0, end)]),
        ttl=rng.choice([None, 900]),
        listed=rng.random() < 0.8,
        meta=b"m" * rng.randrange(1, 400),
    )


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 20))]
)
def test_random_operations_match_the_memory_driver(driver, other, seed):
    rng = random.Random(seed)
    past = {key: [None] for key in ("a", "b")}
    with open_raw("memory://") as model:
        for _ in range(250):
            key, handle = rng.choice(list(past)), rng.choice([driver, other])
            head = (model.read(key) or [None])[0]
            some_head = rng.choice(past[key][-3:])
            action = rng.random()
            if action < 0.02:
                prefix = some_head.revision[: rng.choice([0, 16, 32])] if some_head else ""
                handle.delete(key, prefix)
                model.delete(key, prefix)
            elif action < 0.15 and some_head != head:
                commit = commit_after(some_head, [b"stale"])
                now = model.read(key, commit.head.end - 1)
                assert comparable(handle.commit(key, commit)) in (False, now or False)
            else:
                stored = sorted(dict(model.frames(key, (0, 10_000))))
                commit = random_commit(rng, head, stored)
                assert handle.commit(key, commit) is model.commit(key, commit) is True
                past[key].append(commit.head)
            handle = rng.choice([driver, other])
            first = rng.randint(0, head.end if head else 0)
            asked = (key, some_head and some_head.revision, rng.choice([0, first]))
            assert comparable(handle.load(*asked)) == comparable(model.load(*asked))
            span = (first, first + rng.choice([1, 7, MAX_PAGE_FRAMES]))
            assert sorted(handle.frames(key, span)) == sorted(model.frames(key, span))
        assert driver.all_keys() == model.all_keys()
