"""`file://`: one append-only file for each memory, which a person can read."""

from chatkeep.drivers.files.driver import FileDriver as open_driver  # noqa: N813

__all__ = ["open_driver"]
