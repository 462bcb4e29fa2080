"""The one driver for SQLite, PostgreSQL, MySQL and MariaDB.

`driver` holds the logic, `schema` and `statements` the SQL that all databases share, and each
database's folder the SQL and the client that are its own.
"""

from functools import lru_cache
from importlib import import_module

from msgspec.structs import replace

from chatkeep.drivers.sql.address import OPTIONS
from chatkeep.drivers.sql.driver import SqlDriver
from chatkeep.drivers.sql.schema import define_tables
from chatkeep.errors import ConfigError
from chatkeep.store.driver import Driver, DriverSettings
from chatkeep.store.urls import as_count, scheme_of, take_options

_ALIASES = {"postgres": "postgresql", "mariadb": "mysql"}
_POOL_SIZE = 8
# Stores share their statements, so that each is compiled once.
_shared = lru_cache(maxsize=32)(lambda make, *arguments: make(*arguments))


def open_driver(settings: DriverSettings) -> Driver:
    """The driver for a SQL URL, or for the caller's SQLAlchemy engine."""
    scheme = scheme_of(settings.url).partition("+")[0]
    database, own = _ALIASES.get(scheme, scheme), settings.client is None
    names = (*OPTIONS, "schema") if database == "postgresql" else OPTIONS
    url, options = take_options(settings.url, names)
    settings = replace(settings, url=url)
    tables = _shared(
        define_tables, database, options.get("table", "chatkeep"), options.get("schema")
    )
    # Prisma's URLs give the size as connection_limit.
    size_option = next(filter(options.__contains__, ("pool_size", "connection_limit")), "")
    if own:
        size = as_count(size_option, options.get(size_option, _POOL_SIZE))
        source = import_module(f"{__name__}.{database}.client").open_pool(settings, size)
    elif size_option:
        raise ConfigError(f"{size_option} does not apply to client=, which has its own pool")
    else:
        source = import_module(f"{__name__}.engine").EngineSource(settings)
        if _ALIASES.get(name := source.engine.name, name) != database:
            raise ConfigError(f"the store is for {database}, but client= is {name}")
    statements = import_module(f"{__name__}.{database}.statements").STATEMENTS
    return SqlDriver(settings, source, _shared(statements, *tables, settings.timeout, own))
