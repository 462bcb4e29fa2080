"""The kit fails each broken store on the clause that it names, and passes correct ones."""

import re
from functools import partial

import pytest

from chatkeep_conformance import check
from tests.kit import correct_stores
from tests.kit.broken import BROKEN

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_store_fails_the_clause_that_it_names(name, seed, tmp_path):
    clause, store = BROKEN[name]
    report = check(partial(store, str(tmp_path)), only=[clause], seed=seed)
    assert [result.status for result in report.results] == ["fail"]
    assert not report.results[0].reason.startswith("the clause raised")
    assert report.exit_status == 1


@pytest.mark.parametrize(
    "store",
    [
        correct_stores.Lists,
        correct_stores.Files,
        correct_stores.Rows,
        pytest.param(correct_stores.Polling, marks=pytest.mark.slow),
        pytest.param(correct_stores.Distant, marks=pytest.mark.slow),
        correct_stores.Threaded.connect,
        pytest.param(correct_stores.Blobs, marks=pytest.mark.slow),
        pytest.param(correct_stores.Caching, marks=pytest.mark.slow),
        pytest.param(correct_stores.Expiring, marks=pytest.mark.slow),
        pytest.param(correct_stores.RollsBack, marks=pytest.mark.slow),
        pytest.param(correct_stores.Locked, marks=pytest.mark.slow),
        pytest.param(correct_stores.Wrapper, marks=pytest.mark.slow),
        pytest.param(correct_stores.Awaited, marks=pytest.mark.slow),
    ],
    ids=lambda store: store.__qualname__,
)
def test_a_correct_store_passes(store, tmp_path):
    report = check(partial(store, str(tmp_path)), seed=1)
    assert report.ok, report.explain()
    assert sum(result.status == "pass" for result in report.results) > 45
    assert not any(correct_stores.PLACES[str(tmp_path)].values())


@pytest.mark.parametrize(
    ("store", "clause"),
    [
        (correct_stores.Checking, "concurrency.every_step"),
        (correct_stores.RollsBack, "crashes.cancelled_write"),
        (correct_stores.Expiring, "listing.complete"),
        (correct_stores.Caching, "damage.never_empty"),
    ],
)
def test_a_correct_store_passes_the_clause_that_it_comes_close_to_breaking(store, clause, tmp_path):
    report = check(partial(store, str(tmp_path)), only=[clause])
    assert [result.status for result in report.results] == ["pass"], report.explain()


@pytest.mark.parametrize("name", ["DeletesWithoutTheLock", "NeverRollsBack", "LeavesItsLockFile"])
def test_a_failure_between_steps_names_the_line(name, tmp_path):
    clause, store = BROKEN[name]
    (result,) = check(partial(store, str(tmp_path)), only=[clause]).results
    assert re.search(r"(steps|correct_stores)\.py:\d+", result.failure.steps[0])


def test_a_shared_list_fails_only_the_clause_about_lists(tmp_path):
    clause, store = BROKEN["SharesOneEmptyList"]
    report = check(partial(store, str(tmp_path)), only=[clause, "contract.second_handle"])
    assert [result.status for result in report.results] == ["fail", "pass"]
