"""The two tables. They hold only bytes and integers, which no collation or encoding can alter."""

import re
from typing import Any

from sqlalchemy import (
    VARBINARY,
    BigInteger,
    Column,
    Constraint,
    Dialect,
    Index,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
)
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateIndex, CreateTable

from chatkeep.errors import ConfigError
from chatkeep.limits import MAX_ID_BYTES, MAX_NAMESPACE_BYTES

# Other storage engines have no transactions, and older row formats cannot index an id.
_MYSQL_OPTIONS: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_row_format": "DYNAMIC"}


def checked_prefix(prefix: str) -> str:
    """The `table` option, if every database takes it unquoted and keeps its letter case."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,47}", prefix) or f"{prefix}_".startswith("sqlite_"):
        raise ConfigError(
            "table must be up to 48 lower-case letters, digits and underscores that start with "
            f"a letter, and not with sqlite_; {prefix[:80]!r} is not"
        )
    return prefix


class _InlineExpiryIndex(Constraint):
    """MySQL's DDL is not transactional, so only an index made with its table is sure to exist."""


@compiles(_InlineExpiryIndex)
def _compile_inline_index(*_: Any, **__: Any) -> str:
    return "KEY expiry (namespace, expires_ms)"


def _bytes(name: str, longest: int | None = None, *, key: bool = False) -> Column[bytes]:
    in_mysql = VARBINARY(longest) if longest else LONGBLOB()
    kind = LargeBinary().with_variant(in_mysql, "mysql")
    return Column(name, kind, primary_key=key, nullable=False)


def _owner() -> list[Column[bytes]]:
    return [
        _bytes("namespace", MAX_NAMESPACE_BYTES, key=True),
        _bytes("memory_id", MAX_ID_BYTES, key=True),
    ]


def definitions(prefix: str, dialect: Dialect) -> list[str]:
    """The statements that create whatever is missing."""
    metadata = MetaData()
    heads = Table(
        f"{prefix}_heads",
        metadata,
        *_owner(),
        _bytes("revision", 32),
        Column("start_number", BigInteger, nullable=False),
        Column("end_number", BigInteger, nullable=False),
        Column("listed", SmallInteger, nullable=False),
        Column("expires_ms", BigInteger),
        _bytes("meta"),
        **_MYSQL_OPTIONS,
    )
    frames = Table(
        f"{prefix}_frames",
        metadata,
        *_owner(),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        _bytes("data"),
        **_MYSQL_OPTIONS,
    )
    steps: list[Any] = [CreateTable(table, if_not_exists=True) for table in (heads, frames)]
    if dialect.name == "mysql":
        heads.append_constraint(_InlineExpiryIndex())
    else:
        only_expiring: dict[str, Any] = {f"{dialect.name}_where": heads.c.expires_ms.is_not(None)}
        index = Index(f"{prefix}_expiry", heads.c.namespace, heads.c.expires_ms, **only_expiring)
        steps.append(CreateIndex(index, if_not_exists=True))
    texts = (str(step.compile(dialect=dialect)).strip() for step in steps)
    return [text.replace(" \n", "\n").replace("\t", "    ") for text in texts]
