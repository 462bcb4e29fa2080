"""Folders that are private and survive a power cut, for the drivers that keep their own."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from chatkeep._concurrency.jitter import jitter
from chatkeep.drivers.interrupts import LockTimeoutError, is_system_error
from chatkeep.errors import ConfigError, MissingSchemaError
from chatkeep.store.driver import Fault

T = TypeVar("T")

_BINARY = getattr(os, "O_BINARY", 0)

if sys.platform == "darwin":
    import fcntl

    def sync_file(descriptor: int) -> None:
        """Reach the disk itself; a plain fsync stops at its cache here."""
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

    _sync_names = sync_file
else:
    sync_file = os.fsync if sys.platform == "win32" else os.fdatasync
    _sync_names = os.fsync


def with_file(path: str, flags: int, use: Callable[[int], T]) -> T:
    """Open a file, call `use` with its descriptor, and close it whatever happens."""
    for descriptor in map(os.open, (path,), (flags | _BINARY,), (0o600,)):  # see `interrupts`
        try:
            result = use(descriptor)
        finally:
            os.close(descriptor)
    return result


def with_private_file(path: str, flags: int, use: Callable[[int], T]) -> T:
    """As `with_file`, creating the file and its folders for their owner alone if need be."""
    for _ in range(3):  # another process may remove a folder that is still empty
        try:
            return with_file(path, flags | os.O_CREAT, use)
        except FileNotFoundError as error:
            if error.filename != path:
                raise
            with suppress(FileNotFoundError):
                make_folder(os.path.dirname(path))
    return with_file(path, flags | os.O_CREAT, use)


@contextmanager
def if_possible() -> Iterator[None]:
    """Ignore the operating system's errors in a block, and no others."""
    try:
        yield
    except OSError as error:
        if not is_system_error(error):
            raise


def pause_for_lock() -> None:
    """Wait up to 3 ms before another try at a lock. The odds are the same for all who wait."""
    time.sleep(0.0002 + jitter() * 0.0028)


def sync_folder(folder: str) -> None:
    """Make the names in a folder durable. Windows has no call for this."""
    if sys.platform != "win32":
        with_file(folder, os.O_RDONLY, _sync_names)


def make_folder(folder: str) -> None:
    """Create a folder and its missing parents, each for its owner alone."""
    if os.path.isdir(folder):
        return
    parent = os.path.dirname(folder)
    if parent != folder:
        make_folder(parent)
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    sync_folder(parent)


def require_folder(folder: str, create: bool) -> None:
    """Make sure of the folder that a URL names."""
    if os.path.isdir(folder):
        return
    if create:
        make_folder(folder)
    elif not os.path.lexists(folder):
        raise MissingSchemaError(f"the folder {folder!r} does not exist, and create_schema is off")
    if not os.path.isdir(folder):
        raise ConfigError(f"the URL must name a folder, but {folder!r} is not one")


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    """Write all of `data`, or raise."""
    os.lseek(descriptor, offset, os.SEEK_SET)
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


NO_ROOM = errno.ENOSPC, errno.EFBIG, errno.EDQUOT
_FAULTS = {
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), Fault.CONFIG),
    **dict.fromkeys((errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR), Fault.CONFIG),
    **dict.fromkeys((*NO_ROOM, errno.EMFILE, errno.ENFILE, errno.EISDIR), Fault.REFUSED),
    **dict.fromkeys((errno.ENOENT, errno.ENOLCK), Fault.REFUSED),
}


def classify_os_error(error: Exception) -> Fault:
    """What an error of the operating system, or a wait for a lock that ran out, means."""
    if isinstance(error, LockTimeoutError):
        return Fault.BUSY
    if isinstance(error, OSError) and error.errno is not None:
        return _FAULTS.get(error.errno, Fault.UNKNOWN)
    return Fault.FOREIGN
