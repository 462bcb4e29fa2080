"""Redis and Valkey: alone, behind Sentinel, or as a cluster."""

from chatkeep.drivers.redis.driver import RedisDriver as open_driver  # noqa: N813

__all__ = ["open_driver"]
