"""Several statements as one, for SQLite, which has no stored procedures.

Python lets other threads run around each statement, and then waits to get its turn back. So beside
a busy thread, a transaction of four statements holds the file's write lock longer than one.
"""

import re
from typing import NamedTuple

from sqlalchemy import ClauseElement
from sqlalchemy.dialects import sqlite

_WITH_NAMES = sqlite.dialect(paramstyle="named")
_PARAMETER = re.compile(r":(\w+)")


class Procedure(NamedTuple):
    """A view whose trigger runs the statements. It is temporary, so the file never holds it."""

    view: str
    trigger: str
    call: str
    parameters: str  # their names in the call's order, with spaces between


def procedure(name: str, condition: ClauseElement, then: ClauseElement) -> Procedure:
    """Run `condition`, and if that changes a row, `then`. Neither may hold a constant."""
    first, second = (str(step.compile(dialect=_WITH_NAMES)) for step in (condition, then))
    body = f"{first}; SELECT RAISE(IGNORE) WHERE changes() = 0; {second};"
    parameters = list(dict.fromkeys(_PARAMETER.findall(body)))
    columns = ", ".join(f'NULL AS "{parameter}"' for parameter in parameters)
    body = _PARAMETER.sub(r'NEW."\1"', body)
    return Procedure(
        f"CREATE TEMP VIEW IF NOT EXISTS {name} AS SELECT {columns}",
        f"CREATE TEMP TRIGGER IF NOT EXISTS {name}_body "
        f"INSTEAD OF INSERT ON {name} BEGIN {body} END",
        f"INSERT INTO {name} VALUES ({', '.join('?' * len(parameters))})",
        " ".join(parameters),
    )
