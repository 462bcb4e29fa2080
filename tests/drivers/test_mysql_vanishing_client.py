"""MySQL finishes a request whose client has gone, and the commit in it must still be whole."""

import time

import pymysql
import pytest

from chatkeep import ChatMemory, MessageWindow, open_store
from tests.core.support import add_each, script


class GoneError(BaseException):
    """Ends a call as a kill would: nothing tries it again."""


def test_a_commit_is_whole_though_its_client_hangs_up_at_once(fresh_url, monkeypatch):
    def send_and_vanish(connection, sql, unbuffered=False):
        if not sql.startswith("START TRANSACTION; "):
            return query(connection, sql, unbuffered)
        connection._execute_command(pymysql.constants.COMMAND.COM_QUERY, sql)
        connection._force_close()
        raise GoneError

    query = pymysql.Connection.query
    url = fresh_url("mysql")
    with open_store(url) as store, open_store(url, cache_bytes=0) as reader:
        for number in range(20):
            memory = add_each(ChatMemory(store, number, MessageWindow(2)), "U1 A1")
            with monkeypatch.context() as patched:
                patched.setattr(pymysql.Connection, "query", send_and_vanish)
                with pytest.raises(GoneError):
                    add_each(memory, "U2")
        time.sleep(0.2)
        windows = {script(reader.get_messages(number)) for number in range(20)}
    assert "U2" in windows
    assert windows <= {"U1 A1", "U2"}
