"""From a PostgreSQL URL, as libpq, SQLAlchemy or asyncpg would take it, to libpq's settings."""

import re
from math import ceil
from typing import Any
from urllib.parse import unquote

from psycopg.pq import Conninfo
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.exc import ArgumentError

from chatkeep.drivers.sql.address import parse
from chatkeep.errors import ConfigError
from chatkeep.store.urls import as_count

# What other clients need to be told about poolers, which this one finds out for itself.
_NOT_NEEDED = (
    "pgbouncer",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
)
_ASYNCPG_SSL = {"true": "require", "false": "disable"}
_HOST_LIST = re.compile(r"([^/]*//(?:[^@]*@)?)([^/?@]*,[^/?@]*)(/[^?@]*)?(?:\?(.*))?")


def connection_settings(url: str, timeout: float) -> dict[str, Any]:
    """The keyword arguments of `psycopg.connect`."""
    keywords = [option.keyword.decode() for option in Conninfo.get_defaults()]
    parsed = parse(_hosts_as_options(url), (*keywords, *_NOT_NEEDED, "ssl"))
    parsed = parsed.difference_update_query(_NOT_NEEDED)
    try:
        given = dict(PGDialect_psycopg().create_connect_args(parsed)[1])  # type: ignore[no-untyped-call]
    except ArgumentError as error:
        raise ConfigError(f"the URL's hosts and ports are wrong: {error}") from None
    settings = {name: str(value) for name, value in given.items() if name != "context"}
    if repeated := [name for name, value in given.items() if isinstance(value, tuple)]:
        raise ConfigError(f"the URL gives the option {repeated[0]!r} twice")
    if "host" in settings:
        settings["host"] = unquote(settings["host"])  # a socket's folder, as libpq writes it
    if mode := settings.pop("ssl", "").lower():
        settings.setdefault("sslmode", _ASYNCPG_SSL.get(mode, mode))
    if "," in settings.get("host", ""):
        settings.setdefault("target_session_attrs", "read-write")
    settings.setdefault("fallback_application_name", "chatkeep")
    asked = as_count("connect_timeout", settings.get("connect_timeout", 0), minimum=0)
    return {**settings, "connect_timeout": ceil(min(asked or timeout, timeout))}


def _hosts_as_options(url: str) -> str:
    """Rewrite libpq's `//a:1,b:2/` as SQLAlchemy's `?host=a:1&host=b:2`."""
    match = _HOST_LIST.fullmatch(url)
    if not match:
        return url
    start, hosts, path, query = match.groups("")
    options = [*(f"host={host}" for host in hosts.split(",")), *filter(None, [query])]
    return f"{start}{path or '/'}?{'&'.join(options)}"
