"""The SQL driver's tables: who creates them, and what happens when they are not as expected."""

import pytest

from chatkeep import ConfigError, CorruptDataError, aio, open_store
from tests.backends import with_options
from tests.drivers.sql_places import SQL_BACKENDS, administer, in_forks, say, unique

pytestmark = pytest.mark.parametrize("backend", SQL_BACKENDS)


@pytest.fixture
def table():
    return unique("t")


@pytest.fixture
def own(url, table):
    """A URL whose tables do not exist yet."""
    yield with_options(url, table=table)
    administer(url, f"DROP TABLE IF EXISTS {table}_heads", f"DROP TABLE IF EXISTS {table}_frames")


def test_sixteen_processes_start_together(own):
    aio.open_store(own)  # imports the client once, for all children

    def start(index):
        with open_store(own) as store:
            store.append_messages("k", say(str(index)))

    in_forks(start, 16)
    with open_store(own) as store:
        assert sorted(int(message.text) for message in store.get_messages("k")) == list(range(16))


def test_tables_keep_stores_apart(own, url):
    with open_store(own) as first, open_store(url) as second:
        first.append_messages("k", say("a"))
        assert second.get_messages("k") == []


def test_without_create_schema_the_printed_ddl_is_enough(own, table):
    administer(own, "SELECT 1")
    for _ in range(2):
        with pytest.raises(ConfigError, match=f"{table}_heads.*create_schema"):
            open_store(own, create_schema=False)
    administer(own, *aio.open_store(own).schema().split(";\n")[:-1])
    with open_store(own, create_schema=False, ttl=60) as store:
        store.append_messages("k", say("a"))
        assert store.get_messages("k") == say("a")


def test_someone_elses_table_of_that_name_is_refused(own, table, backend):
    administer(own, f"CREATE TABLE {table}_heads (id INTEGER)")
    missing = "start_number" if backend == "mysql" else "namespace|expires_ms"
    with pytest.raises(ConfigError, match=missing):
        open_store(own)


def test_a_dropped_table_is_not_read_as_empty(own, table):
    with open_store(own) as store:
        store.append_messages("k", say("a"))
        administer(own, f"DROP TABLE {table}_heads")
        with pytest.raises(ConfigError, match=f"{table}_heads"):
            store.get_messages("k")


@pytest.mark.parametrize("count", [1, 20])
def test_frames_whose_head_was_deleted_by_hand_do_not_come_back(own, table, count):
    with open_store(own) as store:
        store.append_messages("written", say(*"a" * 30))
        store.append_messages("deleted", say("a", "b"))
        administer(own, f"DELETE FROM {table}_heads")
        store.append_messages("written", say(*"c" * count))
        store.delete_messages("deleted")
    with open_store(own) as store:
        assert store.get_messages("written") == say(*"c" * count)
    assert administer(own, f"SELECT COUNT(*) FROM {table}_frames") == [(count,)]
    assert administer(own, f"SELECT COUNT(*) FROM {table}_heads") == [(1,)]


def test_a_frame_in_the_way_is_damage_and_the_write_is_undone(own, table):
    with open_store(own) as store:
        store.append_messages("k", say("a"))
        administer(
            own,
            f"INSERT INTO {table}_frames "
            f"SELECT namespace, memory_id, number + 2, data FROM {table}_frames",
        )
        with pytest.raises(CorruptDataError):
            store.append_messages("k", say("b", "c"))
    assert administer(own, f"SELECT end_number FROM {table}_heads") == [(1,)]
    assert administer(own, f"SELECT COUNT(*) FROM {table}_frames") == [(2,)]
