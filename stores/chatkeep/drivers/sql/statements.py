"""The SQL that all databases share. A subclass for each supplies what differs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exists, func, select

from chatkeep.drivers.sql.connections import Connection, Statement, Values
from chatkeep.store.driver import Commit, Fault

KEYS_PER_PAGE = 1000
# The length of every `IN` list. Shorter ones are filled up, so that one statement serves all.
LIST_LENGTH = 128
# Whether a commit creates, how many frames it adds, and whether it drops any.
_USUAL_SHAPES = (True, 1, False), (False, 1, False), (False, 1, True)

Expression = sa.ColumnElement[Any]
_bytes = partial(sa.bindparam, value=None, type_=sa.LargeBinary)
_integer = partial(sa.bindparam, value=None, type_=sa.BigInteger)
_NAMESPACE, _KEY, NEW_REVISION = _bytes("space"), _bytes("key"), _bytes("new_revision")
ONE: Expression = sa.literal_column("1")


def of_key(table: sa.Table) -> Expression:
    """Whether a row belongs to the memory that the statement is about."""
    return (table.c.namespace == _NAMESPACE) & (table.c.memory_id == _KEY)


def frame_row(index: int) -> tuple[Expression, ...]:
    """The values of one of a statement's frames."""
    return _NAMESPACE, _KEY, _integer(f"number{index}"), _bytes(f"data{index}")


class Statements(ABC):
    """The statements for one pair of tables. `own` is false on the caller's connections."""

    dialect: sa.Dialect
    #: Milliseconds since 1970 by the server's clock.
    now: Expression
    greatest: Any = func.greatest
    #: See `Driver.lanes`. Where rows are locked one by one, groups of commits could deadlock.
    lanes = 0
    #: Start a transaction in which each statement sees all that was committed before it.
    begin: Sequence[Statement]
    commit: Statement = "COMMIT"
    #: Make others wait, within a transaction, until the tables are created.
    lock_schema: Sequence[Statement] = ()
    #: Gives how many of the two tables exist.
    count_tables: Statement
    #: The most frames that `commit_at_once` takes, or -1 where there is no such thing.
    frames_at_once = -1

    def __init__(self, heads: sa.Table, frames: sa.Table, timeout: float, own: bool) -> None:
        self.heads, self.frames = heads, frames
        self.add_frames, self.at_once = cache(self._add_frames), cache(self._at_once)
        self._define_reads()
        self._define_writes()
        self._define_upkeep()

    def _define_reads(self) -> None:
        head, frame, null = self.heads.c, self.frames.c, sa.null()
        # Written so that no planner takes it for a reason to use the expiry index.
        self._live = func.coalesce(head.expires_ms > self.now, sa.true(), type_=sa.Integer)
        self._live_head = live_head = sa.and_(of_key(self.heads), self._live)
        self._in_span = of_key(self.frames) & (frame.number >= _integer("low"))
        self._in_span &= frame.number < _integer("high")
        self.page = select(frame.number, frame.data).where(
            self._in_span, exists(ONE).where(live_head)
        )

        # A row with no revision for each frame, unless the head is `known`; then the head's row.
        # That comes last: SQLite's clock moves between rows, and it may expire meanwhile.
        first = select(self.greatest(head.start_number, _integer("since")))
        first = first.where(live_head, head.revision != _bytes("known"))
        of_frames = select(null, frame.number, null, null, frame.data, null)
        of_head = select(*head["revision", "start_number", "end_number", "listed", "meta"])
        self.load: Statement = sa.union_all(
            of_frames.where(of_key(self.frames), frame.number >= first.scalar_subquery()),
            of_head.add_columns(head.expires_ms - self.now).where(live_head),
        )
        self.confirm = select(ONE).where(live_head, head.revision == _bytes("known"))
        self.time = select(self.now)
        keys = select(head.memory_id).where(head.namespace == _NAMESPACE, head.listed != 0)
        keys = keys.where(head.memory_id > _bytes("after"), self._live)
        self.keys = keys.order_by(head.memory_id).limit(KEYS_PER_PAGE)

    def _define_writes(self) -> None:
        heads, frames = self.heads, self.frames
        new = {
            "revision": NEW_REVISION,
            "start_number": _integer("new_start"),
            "end_number": _integer("new_end"),
            "listed": _integer("new_listed"),
            "meta": _bytes("new_meta"),
            "expires_ms": self.now + _integer("ttl"),
        }
        insert = partial(self.insert_unless_present().from_select, ["namespace", "memory_id", *new])
        row = select(_NAMESPACE, _KEY, *new.values())
        self.any_frame = select(ONE).where(of_key(frames)).limit(1)
        self.create_head = insert(row.where(sa.true()))
        self.create_head_if_no_frames = insert(row.where(~exists(ONE).where(of_key(frames))))
        expected = heads.c.revision == _bytes("expected")
        self.move_head = heads.update().values(new).where(self._live_head, expected)
        self.drop_span = frames.delete().where(self._in_span)
        self.erase_frames = frames.delete().where(of_key(frames))
        self.erase_head = heads.delete().where(of_key(heads))
        self.erase_expired_head = self.erase_head.where(~self._live)
        prefix = _bytes("prefix")
        matches = func.substr(heads.c.revision, ONE, func.length(prefix)) == prefix
        self.erase_matching_head = self.erase_head.where(sa.or_(~self._live, matches))

    def _define_upkeep(self) -> None:
        heads, frames = self.heads, self.frames
        expired = select(heads.c.memory_id).order_by(heads.c.expires_ms)
        expired = expired.where(heads.c.namespace == _NAMESPACE, heads.c.expires_ms <= self.now)
        self.any_expired = expired.limit(ONE)
        self.lock_expired = expired.limit(_integer("count")).with_for_update()
        sizes = [
            select(func.sum(func.length(column))).where(column.table.c.namespace == _NAMESPACE)
            for column in (heads.c.meta, frames.c.data)
        ]
        self.size = sa.union_all(*sizes)

    # Those with long lists are slow to build, and most processes never need them.

    @cached_property
    def drop_numbers(self) -> Statement:
        """Drops the frames whose numbers are in a list."""
        numbers = [_integer(f"item{index}") for index in range(LIST_LENGTH)]
        return self.erase_frames.where(self.frames.c.number.in_(numbers))

    @cached_property
    def purge_keys(self) -> Sequence[Statement]:
        """Erase the frames, and then the heads, of the memories in a list."""
        keys = [_bytes(f"item{index}") for index in range(LIST_LENGTH)]
        return [
            table.delete().where(table.c.namespace == _NAMESPACE, table.c.memory_id.in_(keys))
            for table in (self.frames, self.heads)
        ]

    def usual_writes(self) -> Sequence[Statement]:
        """The statements that add one message to a conversation, new or not."""
        if self.frames_at_once > 0:
            return [self.at_once(*shape) for shape in _USUAL_SHAPES]
        creating = self.erase_expired_head, self.create_head, self.erase_frames
        return (
            *self.begin,
            *creating,
            self.move_head,
            self.add_frames(1),
            self.drop_span,
            self.commit,
        )

    def takes_at_once(self, commit: Commit) -> bool:
        """Whether `at_once` has a request of this commit's shape."""
        return len(commit.add) <= self.frames_at_once and len(commit.drop) <= 1

    def _add_frames(self, count: int) -> sa.Insert:
        return self.frames.insert().values([frame_row(index) for index in range(count)])

    def _at_once(self, creates: bool, adds: int, drops: bool) -> Statement:
        """A whole commit in one request, which changes nothing unless it moves the head.

        Creating is also refused while anything remains of an earlier memory.
        """
        raise NotImplementedError

    async def commit_at_once(
        self, connection: Connection, request: Statement, values: Values
    ) -> bool:
        """Send what `at_once` gave, and say whether it moved the head."""
        return await connection.finds(request, values)

    @abstractmethod
    def insert_unless_present(self) -> sa.Insert:
        """An insert of a head that does nothing if there is one."""

    @abstractmethod
    async def describe(self, connection: Connection) -> Mapping[str, Any]:
        """The server's name, version and durability."""

    @abstractmethod
    def classify(self, error: Exception, *, connecting: bool) -> Fault:
        """What an error from any client of this database means."""
