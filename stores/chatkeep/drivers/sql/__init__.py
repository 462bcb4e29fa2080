"""The one driver for SQLite, PostgreSQL, MySQL and MariaDB.

`driver` holds the logic, `schema` and `statements` the SQL that all databases share, and each
database's folder the SQL and the client that are its own.
"""

from importlib import import_module

from msgspec.structs import replace

from chatkeep.drivers.sql.address import OPTIONS
from chatkeep.drivers.sql.driver import SqlDriver
from chatkeep.drivers.sql.links import Source
from chatkeep.drivers.sql.schema import checked_prefix
from chatkeep.errors import ConfigError
from chatkeep.store.driver import Driver, DriverSettings
from chatkeep.store.urls import as_count, scheme_of, take_options

_DATABASES = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_POOL_SIZE = 8


def open_driver(settings: DriverSettings) -> Driver:
    """The driver for a SQL URL, or for the caller's SQLAlchemy engine."""
    url, options = take_options(settings.url, OPTIONS)
    settings = replace(settings, url=url)
    prefix = checked_prefix(options.get("table", "chatkeep"))
    database = _DATABASES[scheme_of(url).partition("+")[0]]
    source: Source
    if settings.client is None:
        size = as_count("pool_size", options.get("pool_size", _POOL_SIZE))
        source = import_module(f"{__name__}.{database}.client").open_pool(settings, size)
    else:
        from chatkeep.drivers.sql.engine import borrow

        if "pool_size" in options:
            raise ConfigError("pool_size does not apply to client=, which has its own pool")
        source = borrow(settings)
        if _DATABASES.get(source.dialect.name) != database:
            raise ConfigError(f"the store is for {database}, but client= is {source.dialect.name}")
    statements = import_module(f"{__name__}.{database}.statements").STATEMENTS
    return SqlDriver(settings, source, statements(source, prefix, settings.timeout))
