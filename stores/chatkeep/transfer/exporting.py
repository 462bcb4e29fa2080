"""Writing memories to a file."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import msgspec

from chatkeep import dialects
from chatkeep.errors import ConfigError, CorruptDataError, InvalidInputError
from chatkeep.store.contract import ChatMemoryStore
from chatkeep.store.ids import MemoryId
from chatkeep.transfer import lossless
from chatkeep.transfer.overlap import WORKERS, overlapped, workers_for
from chatkeep.transfer.placing import FAULTS_OF_ONE
from chatkeep.transfer.report import Outcome, Progress, Report, Status, tally
from chatkeep.transfer.stores import chosen_ids, conversation_of, require_stores, take

_LOSSES_SHOWN = 3
# What JSON lets stand, but a terminal would obey or a reader take for the end of a line.
_ACTIVE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
# How an export begins, lossless or in a dialect. The longest id, escaped, fits in the bytes read.
_OPENING = re.compile(rb'\[?\{(?:"chatkeep":\d+,"id":"|"id":"(?:[^"\\]|\\.)*","dialect":")')
_OPENING_BYTES = 16384


def export(
    store: ChatMemoryStore,
    file: str | os.PathLike[str] | IO[bytes],
    *,
    ids: Iterable[MemoryId] | None = None,
    dialect: str | None = None,
    array: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write one JSON object for each memory: on a line each, or with `array` in one JSON array.

    Without a `dialect` nothing is lost. With one, an object has the id and the transcript, and an
    outcome's `detail` says what that dialect has no place for. A path appears only when complete.
    """
    require_stores(store)
    if dialect is not None:
        dialects.require(dialect)
    keys, work = chosen_ids(store, ids), partial(_encode, store, dialect)

    def outcomes(stream: IO[bytes]) -> Iterator[Outcome]:
        separator = b"\n"
        stream.write(b"[" if array else b"")
        for outcome, line in overlapped(work, keys, workers_for(WORKERS, store)):
            if line:
                line = _ACTIVE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)
                stream.write(separator + line if array else line + b"\n")
                separator = b",\n"
            yield outcome
        stream.write(b"\n]\n" if array else b"")
        stream.flush()

    replaces = isinstance(file, str | os.PathLike) and _holds_an_export(Path(file))
    with _writing(file) as stream:
        report = tally(outcomes(stream), progress)
        if replaces:
            _require_complete(report, named=ids is not None)
        return report


def _require_complete(report: Report, *, named: bool) -> None:
    """Neither damage nor a typo may cost an earlier export."""
    kept = f"{report}, so the earlier export was kept"
    if not report.ok:
        raise CorruptDataError(f"{kept}; export to a new file to get the rest")
    if not report.counts[Status.WRITTEN] or (named and report.counts[Status.GONE]):
        raise InvalidInputError(f"{kept}; check the namespace and ids, or export to a new file")


def _holds_an_export(path: Path) -> bool:
    """Whether there is an earlier one. Any other file, such as the database itself, is refused."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = b"".join(stream.read(_OPENING_BYTES).removeprefix(BOM_UTF8).split())
    if start in (b"", b"[]"):  # an export of no memories
        return False
    if not _OPENING.match(start):
        raise ConfigError(f"{str(path)!r} exists and is not an export; choose another name")
    return True


def _encode(store: ChatMemoryStore, dialect: str | None, key: str) -> tuple[Outcome, bytes]:
    try:
        if not (backup := take(store, key)):
            return Outcome(key, Status.GONE), b""
        if dialect is None:
            return Outcome(key, Status.WRITTEN), lossless.encode(key, backup)
        messages = conversation_of(backup)
        record = {"id": key, "dialect": dialect, "messages": dialects.dump(dialect, messages)}
        lost = "; ".join(map(str, dialects.losses(dialect, messages)[:_LOSSES_SHOWN]))
    except FAULTS_OF_ONE as error:
        return Outcome(key, Status.FAILED, str(error)), b""
    detail = lost and f"{dialect} has no place for {lost}"
    return Outcome(key, Status.WRITTEN, detail), msgspec.json.encode(record)


@contextmanager
def _writing(file: str | os.PathLike[str] | IO[bytes]) -> Iterator[IO[bytes]]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = Path(file)
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise ConfigError(f"the folder {str(path.parent)!r} does not exist")
    with TemporaryDirectory(prefix=".chatkeep-", dir=path.parent) as folder:
        draft = Path(folder, "export")
        draft.touch(0o600)
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
