"""The driver's operations, written once for every database, client and kind of waiting."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from math import ceil
from typing import Any, TypeVar

import msgspec

from chatkeep.drivers.sql.connections import Connection, ConnectionSource, Rows, Values
from chatkeep.drivers.sql.faults import FaultError, is_foreign
from chatkeep.drivers.sql.schema import definitions
from chatkeep.drivers.sql.statements import KEYS_PER_PAGE, LIST_LENGTH, Statements
from chatkeep.errors import ChatkeepError, CorruptDataError, MissingSchemaError
from chatkeep.store.driver import (
    MAX_FRAME_BYTES,
    UNCHANGED,
    Capability,
    Commit,
    Driver,
    DriverSettings,
    Fault,
    Frame,
    Head,
    Snapshot,
    Span,
    Unchanged,
)

T = TypeVar("T")

# Few sizes, so that few statements are prepared; within the 999 parameters of every SQLite.
_BATCH_SIZES = (128, 32, 8, 2, 1)
# Several spans that are this short are dropped together, by number.
_SHORT_SPAN = 32
_PURGE_BATCH = 1024
# After this many loads in a row have found nothing new, the next first asks only that. It takes
# half the time on MySQL, but a second round trip if the answer is no.
_UNCHANGED_RUN = 8
# Any bytes go to text and back, so a damaged revision can still be named.
_REVISIONS = "latin-1"
# A failure to connect has sent nothing, so nothing can have taken effect.
_WITHOUT_DOUBT = {Fault.LOST: Fault.BUSY, Fault.UNKNOWN: Fault.REFUSED}
_BLANK = Commit(None, Head("", 0, 0, False, b""), [], [], None)
# A head's revision, start, end and meta, and its frames.
_Loaded: Any = tuple[bytes, int, int, bytes, list[Frame]]


class SqlDriver(Driver):
    """A row for each head and one for each frame. Whoever changes frames has locked their head."""

    capabilities = frozenset({Capability.PROCESSES, Capability.DURABILITY})

    def __init__(self, settings: DriverSettings, source: ConnectionSource, sql: Statements) -> None:
        self.blocking, self.threads, self.lanes = source.blocking, source.size, sql.lanes
        self._settings, self._source, self._sql = settings, source, sql
        self._namespace = settings.namespace.encode()
        self._connect_timeout = settings.connect_timeout
        self._unchanged_run = 0

    async def open(self) -> None:
        await self._using(self._ensure_tables)
        await self._using(self._warm_up)
        self._connect_timeout = self._settings.timeout

    async def load(self, key: str, known: str | None, since: int) -> Snapshot | Unchanged | None:
        return await self._using(self._load, key, known, since)

    async def commit(self, key: str, commit: Commit) -> bool | Snapshot:
        if self._sql.takes_at_once(commit) and _fit_one_request(commit.add):
            return await self._using(self._commit_at_once, key, commit)
        return (await self._using(self._commit_in_steps, [(key, commit)]))[0]

    async def confirm_all(self, revisions: Sequence[tuple[str, str]]) -> list[bool]:
        async def confirm(connection: Connection) -> list[bool]:
            each = (self._load_values(key, known, 0) for key, known in revisions)
            return [await connection.finds(self._sql.confirm, values) for values in each]

        return await self._using(confirm)

    async def commit_all(self, commits: Sequence[tuple[str, Commit]]) -> list[bool]:
        return await self._using(self._commit_in_steps, commits)

    async def frames(self, key: str, span: Span) -> list[Frame]:
        values = {"space": self._namespace, "key": key.encode(), "low": span[0], "high": span[1]}
        return _checked(await self._using(Connection.rows, self._sql.page, values), list[Frame])

    async def delete(self, key: str, prefix: str) -> None:
        values = self._commit_values(key, _BLANK)
        await self._using(self._delete, {**values, "prefix": prefix.encode(_REVISIONS)})

    async def keys(self, cursor: Any) -> tuple[list[str], Any]:
        values = {"space": self._namespace, "after": cursor or b""}
        rows = await self._using(Connection.rows, self._sql.keys, values)
        try:
            keys = [key.decode() for (key,) in _checked(rows, list[tuple[bytes]])]
        except UnicodeDecodeError:
            raise CorruptDataError(f"an id in {self._sql.heads} is not UTF-8") from None
        return keys, rows[-1][0] if len(rows) == KEYS_PER_PAGE else None

    async def purge(self, limit: int) -> int:
        values = {"space": self._namespace, "count": min(limit, _PURGE_BATCH)}
        return await self._using(self._purge, values)

    async def now(self) -> float:
        ((milliseconds,),) = await self._using(Connection.rows, self._sql.time, {})
        return int(milliseconds) / 1000

    async def describe(self) -> Mapping[str, Any]:
        facts = await self._using(self._sql.describe)
        sizes = await self._using(Connection.rows, self._sql.size, {"space": self._namespace})
        return {**facts, "bytes": sum(int(size or 0) for (size,) in sizes)}

    def schema(self) -> str:
        steps = definitions(self._sql.heads, self._sql.frames, self._sql.dialect)
        return "".join(f"{step};\n" for step in steps)

    def classify(self, error: Exception, *, connecting: bool = False) -> Fault:
        if isinstance(error, FaultError):
            return error.fault
        if is_foreign(error):
            return Fault.FOREIGN
        return self._sql.classify(getattr(error, "orig", None) or error, connecting=connecting)

    async def close(self) -> None:
        self._source.close()

    async def _using(self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Call `work` with a connection and these arguments."""
        connected = False

        def start(connection: Connection) -> Awaitable[T]:
            nonlocal connected
            connected = True
            return work(connection, *args)

        try:
            return await self._source.lend(start, self._connect_timeout)
        except ChatkeepError:
            raise
        except Exception as error:
            fault = self.classify(error, connecting=not connected)
            if not connected and fault is not Fault.FOREIGN:
                said = f"cannot connect: {str(error) or 'timed out'}"
                raise FaultError(_WITHOUT_DOUBT.get(fault, fault), said) from error
            # The other connections lead to the same silent, or now read-only, server.
            if fault in (Fault.LOST, Fault.BUSY):
                self._source.replace_connections()
            raise

    def _load_values(self, key: str, known: str | None, since: int) -> Values:
        wanted = known.encode(_REVISIONS) if known else b""
        return {"space": self._namespace, "key": key.encode(), "known": wanted, "since": since}

    def _commit_values(self, key: str, commit: Commit) -> Values:
        head, ttl = commit.head, commit.ttl
        return {
            "space": self._namespace,
            "key": key.encode(),
            "expected": (commit.expected or "").encode(_REVISIONS),
            "new_revision": head.revision.encode(_REVISIONS),
            "new_start": head.start,
            "new_end": head.end,
            "new_listed": int(head.listed),
            "new_meta": head.meta,
            "ttl": None if ttl is None else ceil(ttl * 1000),
        }

    async def _ensure_tables(self, connection: Connection) -> None:
        sql = self._sql
        # Looking first spares an account with no DDL rights, which even IF NOT EXISTS refuses.
        if (await connection.rows(sql.count_tables, {}))[0][0] < 2:
            if not self._settings.create_schema:
                raise MissingSchemaError(
                    f"the tables {sql.heads} and {sql.frames} are missing, or hidden from this "
                    "account, and create_schema is off; `chatkeep schema URL` prints their DDL"
                )
            await connection.begin(sql.begin)
            for step in (*sql.lock_schema, *definitions(sql.heads, sql.frames, sql.dialect)):
                await connection.execute(step, {})
            await connection.commit(sql.commit)

    async def _warm_up(self, connection: Connection) -> None:
        """Spare the first turn the compiling of its statements, and the planning of its reads."""
        # Writes first, since SQLite forgets its plans when a procedure is defined.
        for statement in (*self._sql.usual_writes(), self._sql.confirm):
            await connection.prepare(statement)
        # No key is empty. A load names every column, so it also checks the tables.
        values = self._load_values("", None, 0)
        await connection.execute(self._sql.load, values)
        await connection.execute(self._sql.page, {**values, "low": 0, "high": 0})

    async def _load(
        self, connection: Connection, key: str, known: str | None, since: int
    ) -> Snapshot | Unchanged | None:
        sql, values = self._sql, self._load_values(key, known, since)
        expects_no_change = known and self._unchanged_run >= _UNCHANGED_RUN
        if expects_no_change and await connection.finds(sql.confirm, values):
            return UNCHANGED
        rows, _ = await connection.execute(sql.load, values)
        if known and rows and rows[0][0] == values["known"]:
            self._unchanged_run += 1
            return UNCHANGED
        if known:
            self._unchanged_run = 0
        return _snapshot(rows)

    async def _commit_at_once(self, connection: Connection, key: str, commit: Commit) -> bool:
        values, creates = self._commit_values(key, commit), commit.expected is None
        _put_frames(values, commit.add)
        if commit.drop:
            values["low"], values["high"] = commit.drop[0]
        request = self._sql.at_once(creates, len(commit.add), bool(commit.drop))
        if await self._sql.commit_at_once(connection, request, values):
            return True
        # What stands in the way of a new memory may be an expired one, which must be erased.
        return creates and (await self._commit_in_steps(connection, [(key, commit)]))[0]

    async def _commit_in_steps(
        self, connection: Connection, commits: Sequence[tuple[str, Commit]]
    ) -> list[bool]:
        await connection.begin(self._sql.begin)
        outcomes, erased = [], False
        for key, commit in commits:
            moved, erases = await self._apply(connection, key, commit)
            outcomes.append(moved)
            erased |= erases
        await connection.commit(self._sql.commit, erased=erased)
        return outcomes

    async def _apply(self, connection: Connection, key: str, commit: Commit) -> tuple[bool, bool]:
        """In a transaction. Says whether the head moved, and whether text was erased."""
        sql, values, expired = self._sql, self._commit_values(key, commit), 0
        if commit.expected is not None:
            moved = await connection.change(sql.move_head, values)
        else:
            expired = await connection.change(sql.erase_expired_head, values)
            if moved := await connection.change(sql.create_head, values):
                await connection.execute(sql.erase_frames, values)
        if not moved:
            return False, False
        for batch in [commit.add] if len(commit.add) == 1 else _frame_batches(commit.add):
            _put_frames(values, batch)
            await connection.execute(sql.add_frames(len(batch)), values)
        if commit.drop:
            await self._drop(connection, values, commit.drop)
        return True, commit.erases or expired > 0

    async def _drop(self, connection: Connection, values: Values, spans: Sequence[Span]) -> None:
        numbers: list[int] = []
        for low, high in spans:
            if len(spans) > 1 and high - low <= _SHORT_SPAN:
                numbers += range(low, high)
            else:
                await connection.execute(self._sql.drop_span, {**values, "low": low, "high": high})
        for items in _in_lists(numbers):
            await connection.execute(self._sql.drop_numbers, values | items)

    async def _delete(self, connection: Connection, values: Values) -> None:
        sql = self._sql
        await connection.begin(sql.begin)
        erase_head = sql.erase_matching_head if values["prefix"] else sql.erase_head
        erased = await connection.change(erase_head, values)
        # Frames whose head was deleted by hand get a blank one, as a lock against a new writer.
        if (
            not erased
            and await connection.finds(sql.any_frame, values)
            and await connection.change(sql.create_head, values)
        ):
            erased = await connection.change(sql.erase_head, values)
        if erased:
            await connection.execute(sql.erase_frames, values)
        await connection.commit(sql.commit, erased=erased > 0)

    async def _purge(self, connection: Connection, values: Values) -> int:
        sql = self._sql
        if not await connection.finds(sql.any_expired, values):
            return 0
        await connection.begin(sql.begin)
        keys = [key for (key,) in await connection.rows(sql.lock_expired, values)]
        for items in _in_lists(keys):
            for statement in sql.purge_keys:
                await connection.execute(statement, values | items)
        await connection.commit(sql.commit, erased=bool(keys))
        return len(keys)


def _fit_one_request(frames: Sequence[Frame]) -> bool:
    return len(frames) == 1 or sum(len(data) for _, data in frames) <= MAX_FRAME_BYTES


def _frame_batches(frames: Sequence[Frame]) -> Iterator[Sequence[Frame]]:
    done = 0
    while left := len(frames) - done:
        batches = [frames[done : done + size] for size in _BATCH_SIZES if size <= left]
        yield (batch := next(filter(_fit_one_request, batches)))
        done += len(batch)


def _put_frames(values: Values, frames: Sequence[Frame]) -> None:
    for index, (number, data) in enumerate(frames):
        values[f"number{index}"], values[f"data{index}"] = number, data


def _in_lists(items: Sequence[Any]) -> Iterator[Values]:
    """The parameters of `IN` lists that cover the items; the last is filled up with repeats."""
    for done in range(0, len(items), LIST_LENGTH):
        batch = items[done : done + LIST_LENGTH]
        yield {f"item{index}": batch[index % len(batch)] for index in range(LIST_LENGTH)}


def _checked(data: object, kind: type[T]) -> T:
    """SQLite lets a column hold any type, so damage can show as the wrong one."""
    try:
        return msgspec.convert(data, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise CorruptDataError(f"a stored row is damaged: {error}") from None


def _snapshot(rows: Rows) -> Snapshot | None:
    row = next((row for row in reversed(rows) if row[0] is not None), None)
    if row is None:
        return None
    revision, start, end, listed, meta, left = row
    frames = [(row[1], row[4]) for row in rows if row[0] is None]
    revision, start, end, meta, frames = _checked((revision, start, end, meta, frames), _Loaded)
    if left is not None and left <= 0:
        raise CorruptDataError("a stored row is damaged: its expiry is not a time")
    head = Head(revision.decode(_REVISIONS), start, end, listed != 0, meta)
    return Snapshot(head, frames, None if left is None else left / 1000)
