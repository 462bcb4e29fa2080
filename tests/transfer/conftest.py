import pytest

from chatkeep import open_store


@pytest.fixture
def source(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/source.db") as store:
        yield store


@pytest.fixture
def target(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/target.db") as store:
        yield store
