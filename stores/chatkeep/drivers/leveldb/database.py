"""One LevelDB database, shared by every handle on it in this process."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import plyvel

from chatkeep._concurrency.forks import reset_after_fork
from chatkeep.drivers import disk
from chatkeep.drivers.interrupts import holding, is_system_error
from chatkeep.errors import (
    ConfigError,
    CorruptDataError,
    MissingSchemaError,
    OutcomeUnknownError,
    UnavailableError,
)

T = TypeVar("T")
#: A key with its new value, or with None to delete it.
Change = tuple[bytes, bytes | None]

_logger = logging.getLogger("chatkeep")

# LevelDB takes a log that was cut or emptied for a shorter one. So each batch stores how many
# there have been, and this file repeats the figure once the batch is on disk.
COUNT_FILE = "CHATKEEP-WRITES"
_WRITES_KEY = b"chatkeep-writes"
_DATA_FILE = re.compile(r"\d+\.(log|ldb|sst)")
_OWN_FILE = re.compile(
    rf"CURRENT|LOCK|LOG(\.old)?|MANIFEST-\d+|\d+\.(log|ldb|sst|dbtmp)|{COUNT_FILE}"
)
_NO_ROOM = tuple(map(os.strerror, disk.NO_ROOM))
# The least that LevelDB takes. A compaction rewrites up to about ten tables on each level.
_TABLE_BYTES = 1024 * 1024
_MOST_PASSES = 4
_NAME = "the LevelDB database"
_ONE_PROCESS = "LevelDB admits one process at a time"
_ADVICE = "use sqlite:// or file:// for several processes"


def text_of(error: Exception) -> str:
    """The message of a plyvel error, which holds bytes."""
    reason = error.args[0] if error.args else ""
    return reason.decode(errors="replace") if isinstance(reason, bytes) else str(error)


class Database:
    """A database in `folder`, or else the caller's own `client`.

    Readers hold `reading` and writers `writing`, so that reads do not wait for the disk. Closing
    takes both, because plyvel crashes if it is closed while in use. So does the end of
    an erasure.
    """

    def __init__(self, folder: str | None, client: Any) -> None:
        self.folder = folder
        self.handles = 0
        self.reading = threading.Lock()
        self.writing = threading.Lock()
        self._db = client
        self._count_file: Any = None
        self._writes = 0
        self._write_failed = False
        self._inherited = False

    def disown(self) -> None:
        """In a forked child, refuse all use and never close: the files are the parent's."""
        import ctypes

        # Its destructor would wait for a compaction thread that the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._db))
        self._inherited = True
        self.reading, self.writing = threading.Lock(), threading.Lock()

    def read(self, timeout: float, use: Callable[[Any], T]) -> T:
        """Call `use` with the plyvel database, as a reader."""
        return holding(self.reading, timeout, _NAME, lambda: use(self._usable()))

    def change(self, timeout: float, use: Callable[[Any], T]) -> T:
        """Call `use` with the plyvel database, as the one writer. It may call `write`."""

        def run() -> T:
            if self._write_failed and self.handles and not self._inherited:
                self._reopen()
            return use(self._usable())

        return holding(self.writing, timeout, _NAME, run)

    def _usable(self) -> Any:
        if self._inherited:
            raise UnavailableError(f"{_ONE_PROCESS}, and this is a forked child; {_ADVICE}")
        if self._db is None:
            raise UnavailableError("the LevelDB database is closed")
        return self._db

    def open(self, create: bool) -> None:
        """Open the folder, unless it is open. The caller holds both locks."""
        if self._db is not None or self.folder is None:
            return
        disk.require_folder(self.folder, create)
        is_new = _check_folder(self.folder, create)
        try:
            db = plyvel.DB(
                self.folder,
                create_if_missing=is_new,
                paranoid_checks=True,
                bloom_filter_bits=10,
                max_file_size=_TABLE_BYTES,
            )
        except plyvel.IOError as error:
            if text_of(error).startswith("IO error: lock "):
                raise UnavailableError(
                    f"{_ONE_PROCESS}, and {self.folder!r} is already open elsewhere; {_ADVICE}"
                ) from error
            raise
        try:
            self._writes = int.from_bytes(db.get(_WRITES_KEY, b"", verify_checksums=True))
            self._count_file = _open_count_file(self.folder, self._writes)
            _make_private(self.folder)
            disk.sync_folder(self.folder)
        except BaseException:
            db.close()
            raise
        self._db, self._write_failed = db, False

    def close(self) -> None:
        """Close what `open` opened. The caller holds both locks."""
        if self.folder is None or self._db is None or self._inherited:
            return
        db, self._db = self._db, None
        db.close()
        self._count_file.close()
        _make_private(self.folder)

    def _reopen(self) -> None:
        """After a failed write, LevelDB would go on behind half a record, and later lose it all."""
        if self.folder is None:
            raise UnavailableError("a write to this plyvel.DB failed; close it and open it again")
        _require_room(self.folder)  # or reopening would fail, and take reads with it
        with self.reading:
            self.close()
            self.open(create=False)

    def write(self, changes: Iterable[Change]) -> None:
        """Apply all the changes in one synced batch."""
        batch = self._db.write_batch(sync=True)
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        writes = (self._writes + 1).to_bytes(8)
        if self._count_file:
            batch.put(_WRITES_KEY, writes)
        try:
            batch.write()
        except plyvel.Error as error:
            self._write_failed = True
            if isinstance(error, plyvel.IOError) and not text_of(error).endswith(_NO_ROOM):
                raise OutcomeUnknownError(f"the disk failed: {text_of(error)}") from error
            raise
        self._writes += 1
        if self._count_file:
            try:
                disk.write_at(self._count_file.fileno(), 0, writes)
            except OSError as error:  # the batch stands, and a count that lags does no harm
                if not is_system_error(error):
                    raise

    def write_and_erase(
        self, changes: Iterable[Change], ranges: Sequence[tuple[bytes, bytes]]
    ) -> None:
        """As `write`, and leave no old value of a key in `ranges` in LevelDB's files."""
        # LevelDB never compacts the deepest table of a range by itself. So the old values must be
        # in a table before their deletions are. Compacting any range moves the log to a table.
        self._db.compact_range(start=b"\0", stop=b"\0")
        with self.reading:  # an earlier reader's snapshot would keep the old values alive
            self.write(changes)
        self._compact(ranges)  # the long part, during which reads go on
        # LevelDB's own compactions can meanwhile have moved old values deeper than that one went.
        # Another pass also removes the old tables that a reader was still using.
        with self.reading:
            for _ in range(_MOST_PASSES):
                if not self._compact(ranges):
                    break
        try:
            self._db.write_batch().write()  # only a later write tells that a compaction failed
        except plyvel.Error as error:
            self._write_failed = True
            _logger.warning("erased messages are still in LevelDB's files: %s", text_of(error))

    def _compact(self, ranges: Sequence[tuple[bytes, bytes]]) -> bool:
        """Compact the ranges, and say whether any table changed meanwhile."""
        tables = self._db.get_property(b"leveldb.sstables")
        for start, stop in ranges:
            self._db.compact_range(start=start, stop=stop)
        return bool(tables != self._db.get_property(b"leveldb.sstables"))


def _check_folder(folder: str, create: bool) -> bool:
    """Whether a new database is to be made in the folder, which is then made private."""
    entries = os.listdir(folder)
    if "CURRENT" in entries:
        return False
    if COUNT_FILE in entries or any(map(_DATA_FILE.fullmatch, entries)):
        raise CorruptDataError(f"the LevelDB database in {folder!r} has lost its CURRENT file")
    if not create:
        raise MissingSchemaError(f"{folder!r} holds no LevelDB database, and create_schema is off")
    if any(not (_OWN_FILE.fullmatch(e) or e[0] == "." or e == "lost+found") for e in entries):
        raise ConfigError(f"LevelDB needs a folder of its own, but {folder!r} holds other files")
    if os.stat(folder).st_mode & 0o077:
        os.chmod(folder, 0o700)
    return True


def _open_count_file(folder: str, writes: int) -> Any:
    path = os.path.join(folder, COUNT_FILE)
    if int.from_bytes(disk.with_private_file(path, os.O_RDWR, lambda d: os.read(d, 8))) > writes:
        raise CorruptDataError(
            f"the LevelDB database in {folder!r} has lost writes that it had acknowledged; "
            f"restore a backup, or delete {COUNT_FILE} there to go on with what is left"
        )
    return open(path, "r+b", buffering=0)


def _make_private(folder: str) -> None:
    """LevelDB has no setting for its files' mode. Until this runs, the folder's guards them."""
    with disk.if_possible():
        for name in filter(_OWN_FILE.fullmatch, os.listdir(folder)):
            with disk.if_possible():
                os.chmod(os.path.join(folder, name), 0o600)


def _require_room(folder: str) -> None:
    """Raise unless there is room to turn the logs into a table."""
    logs = sum(e.stat().st_size for e in os.scandir(folder) if e.name.endswith(".log"))
    block = bytes(64 * 1024)
    with tempfile.TemporaryFile(dir=folder) as trial:
        for _ in range(logs // len(block) + 1):
            trial.write(block)


class _Shared:
    """The databases that handles in this process have open."""

    def __init__(self) -> None:
        # Weak, so that a handle that is dropped unclosed lets go of its database.
        self._databases: WeakValueDictionary[str | int, Database] = WeakValueDictionary()
        self._guard = threading.Lock()
        reset_after_fork(self)

    def reset(self) -> None:
        for database in list(self._databases.values()):
            database.disown()
        self._databases.clear()
        self._guard = threading.Lock()

    def join(self, folder: str | None, client: Any, create: bool) -> Database:
        """The open database in `folder`, or of `client`."""
        folder = folder and os.path.realpath(folder)
        with self._guard:
            database = self._databases.setdefault(folder or id(client), Database(folder, client))
            with database.writing, database.reading:
                database.open(create)
            database.handles += 1
            return database

    def leave(self, database: Database) -> None:
        """Give up what `join` returned. The last to leave closes it."""
        with self._guard:
            database.handles -= 1
            if not database.handles:
                with database.writing, database.reading:
                    database.close()


SHARED = _Shared()
