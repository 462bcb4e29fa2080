"""`leveldb://`: a LevelDB database, which one process at a time may have open."""

from chatkeep.drivers.leveldb.driver import LevelDBDriver as open_driver  # noqa: N813

__all__ = ["open_driver"]
