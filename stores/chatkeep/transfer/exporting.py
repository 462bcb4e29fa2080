"""Writing memories to a file."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from chatkeep import dialects
from chatkeep.errors import ConfigError, CorruptDataError, InvalidInputError
from chatkeep.store.contract import ChatMemoryStore
from chatkeep.store.ids import MemoryId
from chatkeep.transfer import lossless
from chatkeep.transfer.backups import conversation_of, labels_of
from chatkeep.transfer.endpoint import FAULTS_OF_ONE, Endpoint, Selection
from chatkeep.transfer.export_file import holds_an_export, require_little_lost, writing
from chatkeep.transfer.overlap import overlapped
from chatkeep.transfer.report import Outcome, Progress, Report, Status, tally

_LOSSES_SHOWN = 3
# Characters that are valid in JSON, but that a terminal obeys or a reader takes for a line's end.
_ACTIVE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


class _Encoded(NamedTuple):
    outcome: Outcome
    line: bytes = b""
    size: int = 0  # in messages


def export(
    store: ChatMemoryStore,
    file: str | os.PathLike[str] | IO[bytes],
    *,
    ids: Iterable[MemoryId] | None = None,
    owner: "MemoryId | None" = None,
    dialect: str | None = None,
    array: bool = False,
    force: bool = False,
    decrypt: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write one JSON object for each memory.

    Args:
        store: The store to read.
        file: A binary stream, or a path, which appears only when it is complete.
        ids: Only these memories.
        owner: Only this owner's conversations. Any other among `ids` is reported as gone.
        dialect: Write each transcript in this dialect. An outcome's `detail` then says what the
            dialect has no place for. Without one, nothing is lost.
        array: Write one JSON array, instead of an object a line.
        force: Replace an earlier export even if much of it would be lost.
        decrypt: Allow a store with encryption keys. The file is plain text.
        progress: Called with each memory's outcome.

    Raises:
        ConfigError: The path is some other file, or `decrypt` is needed.
        CorruptDataError: A memory cannot be read, so the earlier export was kept.
        InvalidInputError: `force` is needed, so the earlier export was kept.
    """
    live = Endpoint.of(store)
    if dialect is not None:
        dialects.require(dialect)
    if live.is_encrypted and not decrypt:
        raise ConfigError(
            "the store is encrypted, and an export is plain text; add --decrypt (decrypt=True), "
            "or back it up with `chatkeep copy` to a store that has keys"
        )
    keys = Selection(live, ids, owner)
    path = Path(file) if isinstance(file, str | os.PathLike) else None
    earlier = path if path and holds_an_export(path) else None
    sizes: dict[str, int] = {}

    def outcomes(stream: IO[bytes]) -> Iterator[Outcome]:
        separator = b"\n"
        stream.write(b"[" if array else b"")
        for outcome, line, size in overlapped(
            partial(_encode, keys, dialect), keys, live.reading_threads()
        ):
            if line:
                line = _ACTIVE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)
                stream.write(separator + line if array else line + b"\n")
                separator = b",\n"
            if line and earlier:
                sizes[outcome.memory_id] = size
            yield outcome
        stream.write(b"\n]\n" if array else b"")
        stream.flush()
        yield from keys.failures()

    with writing(file) as stream:
        report = tally(outcomes(stream), progress)
        if earlier:
            _require_complete(report, is_named=ids is not None)
        if earlier and not force:
            is_partial = ids is not None or owner is not None
            require_little_lost(earlier, sizes, is_partial=is_partial, is_lossless=not dialect)
        return report


def _require_complete(report: Report, *, is_named: bool) -> None:
    """Neither damage nor a typo may cost an earlier export."""
    kept = f"{report}, so the earlier export was kept"
    if not report.ok:
        raise CorruptDataError(f"{kept}; export to a new file to get the rest")
    if not report.counts[Status.WRITTEN] or (is_named and report.counts[Status.GONE]):
        raise InvalidInputError(f"{kept}; check the namespace and ids, or export to a new file")


def _encode(keys: Selection, dialect: str | None, key: str) -> _Encoded:
    try:
        if not (backup := keys.take(key)):
            return _Encoded(Outcome(key, Status.GONE))
        if dialect is None:
            line = lossless.encode(key, backup)
            return _Encoded(Outcome(key, Status.WRITTEN), line, len(backup.messages))
        messages = conversation_of(backup)
        items = dialects.dump(dialect, messages)
        is_native = all(message.dialect == dialect for message in messages)
        losses = [] if is_native else dialects.losses(dialect, messages)
    except FAULTS_OF_ONE as error:
        return _Encoded(Outcome(key, Status.FAILED, str(error)))
    labels = labels_of(backup)
    if labels and backup.info:
        labels |= {"created_at": backup.info.created_at, "updated_at": backup.info.updated_at}
    line = msgspec.json.encode({"id": key, "dialect": dialect, **labels, "messages": items})
    lost = "; ".join(map(str, losses[:_LOSSES_SHOWN]))
    detail = lost and f"{dialect} has no place for {lost}"
    return _Encoded(Outcome(key, Status.WRITTEN, detail), line, len(items))
