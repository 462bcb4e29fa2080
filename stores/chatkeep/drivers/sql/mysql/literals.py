"""Putting values into MySQL's statements, which its Python clients all send as text."""

from sqlalchemy.dialects.mysql.base import MySQLDialect

from chatkeep.drivers.sql.links import Statement, Values

DIALECT = MySQLDialect(paramstyle="format")


def with_literals(statement: Statement, values: Values) -> str:
    """The whole request, for a statement that `DIALECT` compiled.

    Hexadecimal means the same in every character set and SQL mode, and cannot end a quote.
    """
    return statement.sql % tuple(
        [
            f"X'{value.hex()}'"
            if type(value) is bytes
            else ("NULL" if value is None else f"{value:d}")
            for value in statement.pick(values)
        ]
    )
