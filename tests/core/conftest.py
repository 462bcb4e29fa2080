import pytest

from chatkeep import open_store
from tests.core.support import DictStore


@pytest.fixture
def memory_url(fresh_url):
    return fresh_url("memory")


@pytest.fixture
def store(memory_url):
    with open_store(memory_url) as store:
        yield store


@pytest.fixture(params=["built-in", "three-method"])
def any_store(request, store):
    return store if request.param == "built-in" else DictStore()
