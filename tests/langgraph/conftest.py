import pytest

from chatkeep.store.checkpoints import writing


@pytest.fixture
def small_packs(monkeypatch):
    """Lets a short thread have many packs."""
    monkeypatch.setattr(writing, "_MOST_STEPS_PER_PACK", 7)
