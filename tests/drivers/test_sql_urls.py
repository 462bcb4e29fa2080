"""URLs that apps already have, and wrong ones."""

import ssl
import traceback
from urllib.parse import quote

import pytest

from chatkeep import ConfigError, UnavailableError, aio, open_store
from chatkeep.drivers.sql.mysql import address as mysql
from chatkeep.drivers.sql.postgresql import address as postgresql
from chatkeep_conformance.servers import HOST, Sandbox, free_port, make_certificates
from tests.backends import with_options
from tests.drivers.sql_places import SQL_SERVERS, administer, changed, say, unique


@pytest.mark.parametrize(
    ("backend", "scheme", "options"),
    [
        ("sqlite", "sqlite+aiosqlite", {"check_same_thread": "False"}),
        ("sqlite", "SQLite+pysqlite", {}),
        ("postgresql", "postgres", {"sslmode": "disable", "application_name": "my app"}),
        ("postgresql", "postgresql+psycopg", {"options": "-csearch_path=public"}),
        ("postgresql", "postgresql+psycopg2", {"connect_timeout": "0"}),
        ("postgresql", "postgresql+asyncpg", {"ssl": "prefer", "statement_cache_size": "0"}),
        ("mysql", "mysql+pymysql", {"charset": "latin1", "connect_timeout": "5"}),
        ("mysql", "mysql+aiomysql", {"ssl-mode": "DISABLED"}),
        ("mysql", "mariadb+mariadbconnector", {}),
    ],
)
def test_an_apps_url_reaches_the_same_data(url, scheme, options):
    with open_store(with_options(scheme + url[url.index("://") :], **options)) as store:
        store.append_messages("한\0", say("😀"))
    with open_store(url) as store:
        assert store.get_messages("한\0") == say("😀")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite://", "memory://"),
        ("sqlite:///", "memory://"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite:///file:a?mode=memory&uri=true", "memory://"),
        ("sqlite://chat.db", "sqlite:///relative.db"),
        ("sqlite:///a.db?tabel=x", "did you mean 'table'"),
        ("sqlite:///a.db?table=x;drop", "table must be"),
        ("sqlite:///a.db?table=Chat", "table must be"),
        ("sqlite:///a.db?table=sqlite", "table must be"),
        ("sqlite:///a.db?table=", "table must be"),
        ("sqlite:///a.db?pool_size=0", "pool_size"),
        ("postgresql://u:hunter2@127.0.0.1/d?ssl_mode=require", "did you mean 'sslmode'"),
        ("postgresql://u:hunter2@127.0.0.1/d?sslmode=allow&sslmode=require", "twice"),
        ("postgresql://u:hunter2@127.0.0.1:port/d", "port"),
        ("postgresql://u:hunter2@127.0.0.1:65536/d", "port"),
        ("postgresql://u:a@hunter2@127.0.0.1/d", "%40"),
        ("postgresql://u:a@hunter2/b@127.0.0.1/d", "%40"),
        ("postgresql://u:a?hunter2@127.0.0.1/d", "%3F"),
        ("postgresql://u:hunter2%00@127.0.0.1/d", "NUL"),
        ("mysql://u:hunter2@127.0.0.1", "no database"),
        ("mysql://u:hunter2@127.0.0.1/d?local_infile=1", "unknown URL option"),
        ("mysql://u:hunter2@127.0.0.1/d?ssl_mode=requierd", "did you mean 'required'"),
        ("mysql://u:hunter2@127.0.0.1/d?ssl_verify_cert=maybe", "true or false"),
        ("mysql://u:hunter2@127.0.0.1/d?read_timeout=soon", "read_timeout"),
    ],
)
def test_a_wrong_url_is_refused_before_any_connection(url, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        aio.open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://u@%2Frun%2Fpg/d", {"host": "/run/pg"}),
        ("postgresql:///d?host=/run/pg", {"host": "/run/pg", "dbname": "d"}),
        ("postgresql://u:p%2541+@[::1]:7/d", {"host": "::1", "port": "7", "password": "p%41+"}),
        ("postgresql://u@a/d?ssl=true", {"sslmode": "require"}),
        ("postgresql://u@a/d?connect_timeout=60", {"connect_timeout": 10}),
        (
            "postgresql://u:p,q@a:1,b:2/d?sslmode=require",
            {"host": "a,b", "port": "1,2", "target_session_attrs": "read-write", "password": "p,q"},
        ),
        ("postgresql://u@/d?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
    ],
)
def test_postgresql_settings(url, expected):
    assert postgresql.connection_settings(url, 10).items() >= expected.items()


@pytest.fixture(scope="module")
def authority():
    with Sandbox() as sandbox:
        yield make_certificates(sandbox).ca


@pytest.mark.parametrize(
    ("query", "checks_certificate", "checks_name"),
    [
        ("ssl_ca={ca}", True, True),
        ("ssl_ca={ca}&ssl_check_hostname=false", True, False),
        ("ssl_ca={ca}&ssl_verify_cert=true", True, False),
        ("ssl_ca={ca}&ssl_verify_cert=false", False, False),
        ("ssl-ca={ca}&ssl-mode=REQUIRED", True, False),
        ("ssl_verify_identity=true", True, True),
        ("ssl_mode=verify_identity", True, True),
        ("ssl_mode=required", False, False),
        ("ssl=true", False, False),
    ],
)
def test_mysql_tls_options(authority, query, checks_certificate, checks_name):
    url = f"mysql://u@{HOST}/d?{query.format(ca=authority)}"
    context = mysql.tls_settings(mysql.connection_settings(url, 10)["ssl"])["ssl"]
    assert (context.verify_mode == ssl.CERT_REQUIRED) is checks_certificate
    assert context.check_hostname is checks_name


@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_a_password_may_hold_any_character(url, backend):
    name, password = unique("user"), 'p@:/?#&=%41 +é한"\\'
    open_store(url).close()
    if backend == "postgresql":
        account, make = name, f"CREATE USER {name} PASSWORD '{password}' IN ROLE pg_read_all_data"
        administer(url, make)
    else:
        account, literal = f"{name}@'%'", password.replace("\\", "\\\\")
        make = f"CREATE USER {account} IDENTIFIED BY '{literal}'"
        administer(url, make, f"GRANT SELECT ON * TO {account}")
    try:
        scheme, place = url.partition("://")[0], url.rpartition("@")[2]
        with open_store(f"{scheme}://{name}:{quote(password, safe='')}@{place}") as store:
            assert store.get_messages("k") == []
            with pytest.raises(ConfigError, match="denied"):
                store.append_messages("k", say("a"))
    finally:
        administer(url, f"DROP USER {account}")


@pytest.mark.parametrize("backend", SQL_SERVERS)
def test_a_failure_to_connect_names_its_cause(url):
    with pytest.raises(ConfigError, match=r"authentication failed|Access denied") as raised:
        open_store(changed(url, password="hunter2"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0))
    with pytest.raises(ConfigError, match=r"does not exist|Unknown database"):
        open_store(changed(url, database="missing"))
    with pytest.raises(UnavailableError, match="refused") as raised:
        open_store(changed(url, host=HOST, port=free_port()), timeout=0.3)
    assert "FaultError" not in str(raised.value)
