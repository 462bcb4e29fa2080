"""The two tables. They hold only bytes and integers, which no collation or encoding can alter."""

import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateIndex, CreateTable

from chatkeep.errors import ConfigError
from chatkeep.limits import MAX_ID_BYTES, MAX_NAMESPACE_BYTES

# Other storage engines have no transactions, and older row formats cannot index an id.
_MYSQL_OPTIONS: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_row_format": "DYNAMIC"}


class _InlineExpiryIndex(sa.Constraint):
    """MySQL's DDL is not transactional, so only an index made with its table is sure to exist."""


@compiles(_InlineExpiryIndex)
def _compile_inline_index(*_: Any, **__: Any) -> str:
    return "KEY expiry (namespace, expires_ms)"


def define_tables(database: str, prefix: str, schema: str | None) -> tuple[sa.Table, sa.Table]:
    """The tables of heads and of frames, for the URL options `table` and `schema`.

    They name no other database's options or types, since SQLAlchemy would import its dialect.
    """
    # Every database takes such a name unquoted, and keeps its letter case.
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,47}", prefix) or f"{prefix}_".startswith("sqlite_"):
        raise ConfigError(
            "table must be up to 48 lower-case letters, digits and underscores that start with "
            f"a letter, and not with sqlite_; {prefix[:80]!r} is not"
        )
    if schema is not None and not re.fullmatch(r"[\w-]{1,63}", schema):
        raise ConfigError("schema must be up to 63 letters, digits, underscores and hyphens")

    def binary(name: str, longest: int | None = None, *, key: bool = False) -> sa.Column[bytes]:
        kind = _mysql_bytes(longest) if database == "mysql" else sa.LargeBinary()
        return sa.Column(name, kind, primary_key=key, nullable=False)

    def table(name: str, *columns: Any) -> sa.Table:
        namespace = binary("namespace", MAX_NAMESPACE_BYTES, key=True)
        columns = namespace, binary("memory_id", MAX_ID_BYTES, key=True), *columns
        options = _MYSQL_OPTIONS if database == "mysql" else {}
        return sa.Table(f"{prefix}_{name}", sa.MetaData(schema), *columns, **options)

    heads = table(
        "heads",
        binary("revision", 32),
        sa.Column("start_number", sa.BigInteger, nullable=False),
        sa.Column("end_number", sa.BigInteger, nullable=False),
        sa.Column("listed", sa.SmallInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger),
        binary("meta"),
    )
    if database == "mysql":
        heads.append_constraint(_InlineExpiryIndex())
    else:
        expiring: dict[str, Any] = {f"{database}_where": heads.c.expires_ms.is_not(None)}
        sa.Index(f"{prefix}_expiry", *heads.c["namespace", "expires_ms"], **expiring)
    number = sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False)
    return heads, table("frames", number, binary("data"))


def _mysql_bytes(longest: int | None) -> sa.types.TypeEngine[bytes]:
    from sqlalchemy.dialects.mysql import LONGBLOB

    return sa.VARBINARY(longest) if longest else LONGBLOB()


def definitions(heads: sa.Table, frames: sa.Table, dialect: sa.Dialect) -> list[str]:
    """The statements that create whatever is missing."""
    steps: list[Any] = [CreateTable(table, if_not_exists=True) for table in (heads, frames)]
    steps += [CreateIndex(index, if_not_exists=True) for index in heads.indexes]
    texts = (str(step.compile(dialect=dialect)).strip() for step in steps)
    return [text.replace(" \n", "\n").replace("\t", "    ") for text in texts]
