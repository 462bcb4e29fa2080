import pytest

from chatkeep_conformance import StoreTests


class TestLmdb(StoreTests):
    serializers = ("json",)

    @pytest.fixture
    def store(self, tmp_path):
        return f"lmdb://{tmp_path}"
