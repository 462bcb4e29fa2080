"""Folders that are private and survive a power cut, for the drivers that keep their own."""

import errno
import os
import sys
from contextlib import suppress

from chatkeep.errors import ConfigError, MissingSchemaError
from chatkeep.store.driver import Fault

if sys.platform == "win32":
    BINARY = os.O_BINARY
    sync_file = os.fsync
elif sys.platform == "darwin":
    import fcntl

    BINARY = 0

    def sync_file(descriptor: int) -> None:
        """Reach the disk itself; a plain fsync stops at its cache here."""
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

else:
    BINARY = 0
    sync_file = os.fdatasync


def sync_folder(folder: str) -> None:
    """Make the names in a folder durable. Windows has no call for this."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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


def open_private(path: str, flags: int) -> int:
    """Open a file, creating it and its folders for their owner alone if they are missing."""
    flags |= os.O_CREAT | BINARY
    for _ in range(3):  # another process may remove a folder that is still empty
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            with suppress(FileNotFoundError):
                make_folder(os.path.dirname(path))
    return os.open(path, flags, 0o600)


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    """Write all of `data`, or raise."""
    os.lseek(descriptor, offset, os.SEEK_SET)
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


_WRONG_PLACE = {
    errno.EACCES,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}


def classify_os_error(error: Exception) -> Fault:
    """What an error of the operating system, or a wait for a lock that ran out, means."""
    if isinstance(error, TimeoutError):
        return Fault.BUSY
    if isinstance(error, OSError) and error.errno in _WRONG_PLACE:
        return Fault.CONFIG
    return Fault.REFUSED
