"""A write whose reply is lost lands once, or says that it cannot tell."""

import pytest

from chatkeep import ChatMemory, MessageWindow, OutcomeUnknownError, UnavailableError, open_store
from tests.core.support import ReplyLostError, add_each, script, watched_store


@pytest.fixture
def scene(memory_url):
    store, driver = watched_store(memory_url, timeout=0.3)
    return ChatMemory(store, "id"), ChatMemory(open_store(memory_url), "id"), driver


def lose(driver, operation, landed, meanwhile=lambda: None):
    def fail():
        meanwhile()
        raise ReplyLostError

    driver.faults[operation] = (None, fail) if landed else (fail, None)


@pytest.mark.parametrize("earlier", ["", "U0"])
@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("others", [0, 1, 31, 32, 100])
def test_an_add_lands_once(scene, earlier, landed, others):
    memory, other, driver = scene
    add_each(memory, earlier)
    lose(driver, "commit", landed, lambda: add_each(other, "A " * others))
    add_each(memory, "U1")
    later = ["U1", *["A"] * others]
    assert script(other.messages()).split() == earlier.split() + later[:: 1 if landed else -1]


@pytest.mark.parametrize("landed", [True, False])
def test_an_add_that_was_evicted_since_is_found_in_the_transcript(scene, landed):
    memory, other, driver = scene
    other = ChatMemory(other.store, "id", MessageWindow(2), history=True)
    add_each(memory, "U0")
    lose(driver, "commit", landed, lambda: add_each(other, "U " * 50))
    add_each(memory, "U1")
    assert script(other.history()).count("U1") == 1


def test_an_add_that_left_no_trace_is_unknown(scene):
    memory, other, driver = scene
    other = ChatMemory(other.store, "id", MessageWindow(2))
    add_each(memory, "U0")
    lose(driver, "commit", True, lambda: add_each(other, "U " * 50))
    with pytest.raises(OutcomeUnknownError):
        add_each(memory, "U1")
    assert script(memory.messages()) == "U U"


def test_an_add_does_not_come_back_after_a_clear(scene):
    memory, other, driver = scene
    add_each(memory, "U0")
    lose(driver, "commit", True, other.clear)
    with pytest.raises(OutcomeUnknownError):
        add_each(memory, "U1")
    assert memory.messages() == []


def test_a_repeated_delete_spares_later_writes(scene):
    memory, other, driver = scene
    add_each(memory, "U0")
    lose(driver, "delete", True, lambda: add_each(other, "U1"))
    memory.clear()
    assert script(memory.messages()) == "U1"


def test_a_backend_that_stays_away(scene):
    memory, _, driver = scene
    add_each(memory, "U0")

    def keep_losing(operation):
        lose(driver, operation, False, lambda: keep_losing(operation))

    for operation, call in (("commit", lambda: add_each(memory, "U1")), ("delete", memory.clear)):
        keep_losing(operation)
        with pytest.raises(OutcomeUnknownError):
            call()
    keep_losing("load")
    with pytest.raises(UnavailableError) as caught:
        memory.messages()
    assert isinstance(caught.value.__cause__, ReplyLostError)
