"""Reports, the pytest class, and the generated list of clauses."""

import json
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from chatkeep import ConfigError
from chatkeep_conformance import CLAUSES, StoreTests, check, render
from chatkeep_conformance.reports.markdown import clause_list
from tests.kit.broken import BROKEN
from tests.kit.broken.calls import IgnoresEmptyUpdates
from tests.kit.correct_stores import Lists


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    factory = partial(IgnoresEmptyUpdates, str(tmp_path_factory.mktemp("store")))
    only = ["contract.read_back", "contract.empty_update", "listing.lifetime"]
    return check(factory, only=only, name="my|store", seed=3)


def test_json_has_each_result_and_the_counts(report):
    document = json.loads(render(report, "json"))
    assert [(r["clause"], r["status"], "reason" in r) for r in document["results"]] == [
        ("contract.read_back", "pass", False),
        ("contract.empty_update", "fail", True),
        ("listing.lifetime", "skip", True),
    ]
    assert document["seed"] == 3
    assert document["stores"][0]["operations"] == report.counts()["operations"] > 12


def test_junit_counts_failures_and_skips(report):
    suite = ElementTree.fromstring(render(report, "junit")).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "Expected: []" in suite.find("testcase/failure").text


def test_markdown_has_the_table_and_the_failure(report):
    text = render(report, "markdown")
    assert "| Promise | my\\|store |" in text
    assert "| ❌ 1 |" in text
    assert "Expected: []" in text


def test_an_unknown_format_is_refused(report):
    with pytest.raises(ConfigError, match="junit"):
        render(report, "junt")


@pytest.mark.parametrize("seed", range(3))
def test_a_state_machines_failure_is_shrunk_to_a_few_calls(seed, tmp_path):
    _, store = BROKEN["MakesNewIds"]
    report = check(partial(store, str(tmp_path)), only=["eviction.state_machine"], seed=seed)
    writes = [s for s in report.failures[0].failure.steps if ".add(" in s or ".set(" in s]
    assert len(writes) == 1


def test_colliding_ids_are_narrowed_to_one_pair(tmp_path):
    report = check(partial(BROKEN["FoldsCase"][1], str(tmp_path)), only=["ids.distinct"])
    steps = report.failures[0].failure.steps
    written = [step.split("'")[1] for step in steps if "update_messages" in step]
    assert len(written) == len({*written}) == 2
    assert written[0].lower() == written[1].lower()


def test_the_pytest_class_passes_fails_and_skips(tmp_path):
    tests = StoreTests()
    tests.test_contract_empty_update(partial(Lists, str(tmp_path)))
    with pytest.raises(pytest.fail.Exception, match=r"CHATKEEP_SEED=\d+"):
        tests.test_contract_empty_update(partial(IgnoresEmptyUpdates, str(tmp_path)))
    with pytest.raises(pytest.skip.Exception, match="listing is not declared"):
        tests.test_listing_lifetime(partial(Lists, str(tmp_path)))
    assert sum(name.startswith("test_") for name in vars(StoreTests)) == len(CLAUSES)


def test_the_list_of_clauses_is_current():
    page = Path(__file__).parents[2] / "docs" / "clauses.md"
    assert page.read_text("utf-8") == clause_list()
