"""MongoDB: a standalone server, a replica set or a sharded cluster, with no transactions."""

from chatkeep.drivers.mongodb.driver import MongoDriver as open_driver  # noqa: N813

__all__ = ["open_driver"]
