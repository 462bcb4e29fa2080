"""The SQL that all databases share. A subclass for each supplies what differs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, Dialect, LargeBinary, bindparam, text

from chatkeep.drivers.sql.links import Link, Rows, Source, Statement, Values
from chatkeep.drivers.sql.schema import definitions
from chatkeep.store.driver import Fault

KEYS_PER_PAGE = 1000
OWNER = "namespace = :namespace AND memory_id = :key"
_BYTES = frozenset(
    ("namespace", "key", "revision", "expected", "known", "prefix", "meta", "data", "after")
)
_HEAD_COLUMNS = "revision, start_number, end_number, listed, meta"


def holds_bytes(name: str) -> bool:
    """Whether the parameter is bytes; any other is an integer."""
    return name.rstrip("0123456789") in _BYTES


@lru_cache(maxsize=512)
def _compile(sql: str, dialect: Dialect) -> Statement:
    clause = text(sql)
    typed = [
        bindparam(name, None, type_=LargeBinary() if holds_bytes(name) else BigInteger())
        for name in clause.compile().params
    ]
    compiled = clause.bindparams(*typed).compile(dialect=dialect)
    return Statement(str(compiled), tuple(compiled.positiontup or ()))


class Statements(ABC):
    """The compiled statements for one pair of tables."""

    #: Milliseconds since 1970 by the server's clock.
    now: str
    greatest = "GREATEST"
    for_update = " FOR UPDATE"
    by_primary_key = ""
    #: Wraps an INSERT so that it does nothing if the row exists.
    unless_present = "INSERT {} ON CONFLICT DO NOTHING"
    #: See `Driver.lanes`. Where rows are locked one by one, groups of commits could deadlock.
    lanes = 0
    #: How many of the two tables exist.
    count_tables_sql: str

    def __init__(self, source: Source, prefix: str, timeout: float) -> None:
        self.source, self.prefix, self.timeout = source, prefix, timeout
        self.heads, self.frames = heads, frames = f"{prefix}_heads", f"{prefix}_frames"
        self._shaped: dict[tuple[Any, ...], Statement] = {}
        # Written so that no planner takes it for a reason to use the expiry index.
        self.live = live = f"COALESCE(expires_ms > {self.now}, TRUE)"
        expired = f"expires_ms <= {self.now}"
        sql = self.compile

        self.begin = [sql(step) for step in self.begin_sql()]
        self.commit = sql(self.commit_sql())
        self.count_tables = sql(self.count_tables_sql.format(heads=heads, frames=frames))
        self.check_columns = sql(
            f"SELECT h.namespace, h.memory_id, {_HEAD_COLUMNS}, expires_ms, "
            f"f.namespace, f.memory_id, number, data FROM {heads} h, {frames} f WHERE 1 = 0"
        )
        self._load = sql(self.load_sql())
        self.confirm = sql(f"SELECT 1 FROM {heads} WHERE {OWNER} AND revision = :known AND {live}")
        self.page = sql(
            f"SELECT number, data FROM {frames} WHERE {OWNER} AND number >= :low "
            f"AND number < :high AND EXISTS (SELECT 1 FROM {heads} WHERE {OWNER} AND {live})"
        )
        self.keys = sql(
            f"SELECT memory_id FROM {heads} WHERE namespace = :namespace AND memory_id > :after "
            f"AND listed <> 0 AND {live} ORDER BY memory_id LIMIT {KEYS_PER_PAGE}"
        )
        self.create_head = sql(self.create_head_sql())
        self.move_head = sql(self.move_head_sql())
        self.drop_span = sql(self.drop_span_sql())
        self.any_frame = sql(f"SELECT 1 FROM {frames} WHERE {OWNER} LIMIT 1")
        self.erase_frames = sql(f"DELETE FROM {frames} WHERE {OWNER}")
        self.erase_head = sql(f"DELETE FROM {heads} WHERE {OWNER}")
        self.erase_expired_head = sql(f"DELETE FROM {heads} WHERE {OWNER} AND NOT {live}")
        self.erase_matching_head = sql(
            f"DELETE FROM {heads} WHERE {OWNER} "
            f"AND (NOT {live} OR SUBSTR(revision, 1, LENGTH(:prefix)) = :prefix)"
        )
        overdue = f"FROM {heads} WHERE namespace = :namespace AND {expired} ORDER BY expires_ms"
        self.any_expired = sql(f"SELECT 1 {overdue} LIMIT 1")
        self.lock_expired = sql(f"SELECT memory_id {overdue} LIMIT :count{self.for_update}")
        self.size = sql(
            " UNION ALL ".join(
                f"SELECT SUM(LENGTH({column})) FROM {table} WHERE namespace = :namespace"
                for table, column in ((heads, "meta"), (frames, "data"))
            )
        )

    def compile(self, sql: str) -> Statement:
        """SQL with `:name` parameters, as the source's client takes it."""
        return _compile(sql, self.source.dialect)

    def shaped(self, build: Any, *shape: Any) -> Statement:
        """The statement whose SQL is `build(*shape)`, compiled once."""
        key = (build.__name__, *shape)
        statement = self._shaped.get(key)
        if statement is None:
            statement = self._shaped[key] = self.compile(build(*shape))
        return statement

    def definitions(self) -> list[str]:
        """The DDL."""
        return definitions(self.prefix, self.source.dialect)

    @abstractmethod
    def begin_sql(self) -> list[str]:
        """Start a transaction in which each statement sees all that was committed before it."""

    def commit_sql(self) -> str:
        """End that transaction."""
        return "COMMIT"

    def lock_schema_sql(self) -> list[str]:
        """Make others wait, within a transaction, until the tables are created."""
        return []

    def load(self, link: Link, values: Values) -> Awaitable[Rows]:
        """Rows of revision, start or frame number, end, listed, bytes and milliseconds left."""
        return link.rows(self._load, values)

    def load_columns(self) -> tuple[str, str]:
        """What is selected of a head, and of a frame."""
        return f"{_HEAD_COLUMNS}, expires_ms - {self.now}", "NULL, number, NULL, NULL, data, NULL"

    def load_sql(self, only_if: str = "") -> str:
        """A row with no revision for each frame, unless the head is `known`; then the head's."""
        head = f"{self.heads} WHERE {OWNER} AND {self.live}{only_if}"
        of_head, of_frame = self.load_columns()
        # The head comes last: SQLite's clock moves between rows, and it may expire meanwhile.
        return (
            f"SELECT {of_frame} FROM {self.frames} WHERE {OWNER} AND number >= "
            f"(SELECT {self.greatest}(start_number, :since) FROM {head} AND revision <> :known) "
            f"UNION ALL SELECT {of_head} FROM {head}"
        )

    def create_head_sql(self, *, if_no_frames: bool = False) -> str:
        """Insert a head unless there is one."""
        row = f":namespace, :key, :revision, :start, :end, :listed, :meta, {self.now} + :ttl"
        unused = f"NOT EXISTS (SELECT 1 FROM {self.frames} WHERE {OWNER})"
        rows = self.row_if(row, unused) if if_no_frames else f"VALUES ({row})"
        return self.unless_present.format(
            f"INTO {self.heads} (namespace, memory_id, {_HEAD_COLUMNS}, expires_ms) {rows}"
        )

    def row_if(self, row: str, condition: str) -> str:
        """A query that gives one row or none."""
        return f"SELECT {row} WHERE {condition}"

    def move_head_sql(self) -> str:
        """Replace a live head that has the expected revision."""
        return (
            f"UPDATE {self.heads}{self.by_primary_key} SET revision = :revision, "
            "start_number = :start, end_number = :end, listed = :listed, meta = :meta, "
            f"expires_ms = {self.now} + :ttl "
            f"WHERE {OWNER} AND revision = :expected AND {self.live}"
        )

    def insert_frames_sql(self, rows: str) -> str:
        """Insert the frames that `rows` gives."""
        return f"INSERT INTO {self.frames} (namespace, memory_id, number, data) {rows}"

    def frame_row(self, index: int) -> str:
        """The values of one of a statement's frames."""
        return f":namespace, :key, :number{index}, :data{index}"

    def add_frames_sql(self, count: int) -> str:
        """Insert `count` frames."""
        rows = ", ".join(f"({self.frame_row(index)})" for index in range(count))
        return self.insert_frames_sql(f"VALUES {rows}")

    def drop_span_sql(self) -> str:
        """Delete a range of frames."""
        return f"DELETE FROM {self.frames} WHERE {OWNER} AND number >= :low AND number < :high"

    def drop_numbers_sql(self, count: int) -> str:
        """Delete `count` frames by number."""
        return f"DELETE FROM {self.frames} WHERE {OWNER} AND number IN {_list('number', count)}"

    def erase_keys_sql(self, table: str, count: int) -> str:
        """Delete all that `count` keys have in one table."""
        keys = _list("key", count)
        return f"DELETE FROM {table} WHERE namespace = :namespace AND memory_id IN {keys}"

    #: The most frames that `commit_at_once` takes, or -1 where there is no such thing.
    frames_at_once = -1

    async def commit_at_once(
        self, link: Link, values: Values, creates: bool, adds: int, drops: bool
    ) -> Rows | bool:
        """Commit in one round trip. A refusal is False, or the rows that `load` would give.

        Creating is also refused while anything remains of an earlier memory.
        """
        raise NotImplementedError

    @abstractmethod
    async def describe(self, link: Link) -> Mapping[str, Any]:
        """The server's name, version and durability."""

    @abstractmethod
    def classify(self, error: Exception, *, connecting: bool) -> Fault:
        """What an error from any client of this database means."""


def _list(name: str, count: int) -> str:
    return f"({', '.join(f':{name}{index}' for index in range(count))})"
