"""The seam to redis-py: commands go out on its bare connections, blocking or asyncio alike.

Its clients find servers and pool connections, and no more. Their command layer is passed by: it
repeats writes, decodes replies, and cannot say whether a failed command was ever sent.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import redis
import redis.asyncio
from hiredis import pack_command
from redis import exceptions
from redis.backoff import NoBackoff

from chatkeep.drivers.clients import awaiter
from chatkeep.drivers.redis.address import Address

Command = tuple[bytes | str | int, ...]

_pack: Callable[[Any], bytes] = pack_command

_REDIRECTS = 5
# A connection that answered this recently is used again without the pool, whose checks and
# bookkeeping cost as much as a round trip on loopback.
_WARM_SECONDS = 1.0
# A request gets a second more for each of these, as sending it again would only add to the delay.
_BYTES_A_SECOND = 8 * 1024 * 1024
_PIECE_BYTES = 1024 * 1024


class NotSentError(Exception):
    """No connection could be had, so the server never saw the commands."""


class Link:
    """Talks to one primary, which sentinels may name, over at most `pool_size` connections."""

    def __init__(self, address: Address, native: bool, client: Any) -> None:
        self._native, self._wait, self._timeout = native, awaiter(native), address.timeout
        self._library: Any = redis.asyncio if native else redis
        self._pool_size, self._borrowed = address.pool_size, client is not None
        self._owned: list[Any] = []
        self._pools: dict[Any, Any] = {}
        self._client = client if self._borrowed else self._connect(address)
        # Sentinel's and a cluster's pools must see each lease, and a caller's wants them back.
        self._keeps_warm = not (address.topology or self._borrowed)
        self._warm: list[tuple[Any, float]] = []
        self._failed_at = 0.0
        # redis-py's pools fail when they are empty, and only one of the three kinds can wait.
        self._permits: Any
        if native:
            self._permits = asyncio.Semaphore(address.pool_size)
        else:
            self._permits = SimpleQueue()
            for _ in range(address.pool_size):
                self._permits.put(None)

    def _bounds(self) -> dict[str, Any]:
        return {
            "retry": self._library.retry.Retry(NoBackoff(), 0),
            "max_connections": self._pool_size,
            "socket_connect_timeout": self._timeout,
            # One timer around the exchange costs less than the client's two.
            "socket_timeout": None if self._native else self._timeout,
        }

    def _connect(self, address: Address) -> Any:
        library, options = self._library, self._bounds() | address.connection
        if address.topology == "sentinel":
            # Short, so that one silent sentinel leaves time to ask the others.
            patience = address.timeout / (len(address.hosts) + 1)
            shared = {n: v for n, v in options.items() if n.startswith(("ssl", "retry", "proto"))}
            shared |= {"socket_timeout": patience, "socket_connect_timeout": patience}
            sentinel = library.Sentinel(
                address.hosts, sentinel_kwargs=shared | address.sentinel_login
            )
            self._owned += sentinel.sentinels
            client = sentinel.master_for(address.service, **options)
        else:
            host, port = address.hosts[0]
            client = library.Redis(host=host, port=port, **options)
        self._owned.append(client)
        return client

    async def primaries(self) -> list[Any]:
        """The nodes that hold keys, for `run_on`."""
        return [self._client.connection_pool]

    def run(self, key: bytes, commands: Sequence[Command]) -> Awaitable[list[Any]]:
        """`run_on` the node that holds `key`."""
        return self.run_on(self._client.connection_pool, commands)

    async def run_on(self, node: Any, commands: Sequence[Command]) -> list[Any]:
        """Send commands in one round trip. An error that the server gave is among the replies."""
        pool = self._pool(node)
        request = b"".join(map(_pack, commands))
        pieces = [request] if len(request) <= _PIECE_BYTES else _pieces(request)
        extra = len(request) // _BYTES_A_SECOND
        if not self._native:
            try:
                self._permits.get(True, self._timeout)
            except Empty:
                raise NotSentError("every pooled connection stayed busy") from None
            try:
                kept, is_warm = self._kept()
                connection = kept if is_warm else await self._lease(pool, kept)
                return await self._exchange(pool, connection, pieces, len(commands), extra)
            finally:
                self._permits.put(None)
        connection = None
        try:
            async with asyncio.timeout(self._timeout + extra) as timer:
                must_wait = self._permits.locked()
                await self._permits.acquire()
                try:
                    kept, is_warm = self._kept()
                    connection = kept if is_warm else await self._lease(pool, kept)
                    if must_wait or not is_warm:
                        timer.reschedule(asyncio.get_running_loop().time() + self._timeout + extra)
                    return await self._exchange(pool, connection, pieces, len(commands), 0)
                finally:
                    self._permits.release()
        except TimeoutError:
            if connection is None:
                raise NotSentError("no connection became ready in time") from None
            raise exceptions.TimeoutError("the server did not reply in time") from None

    def _kept(self) -> tuple[Any, bool]:
        """A connection that was kept from the pool, if any, and whether it is still warm."""
        try:
            connection, used_at = self._warm.pop()
        except IndexError:
            return None, False
        return connection, monotonic() - used_at < _WARM_SECONDS and used_at > self._failed_at

    def _pool(self, node: Any) -> Any:
        if not self._borrowed or self._native:
            return node
        # Nothing can interrupt a caller's blocking client, which may have no timeout.
        return self._pools.get(node) or self._twin(node, node)

    def _twin(self, name: Any, model: Any) -> Any:
        """A pool of the link's own, whose connections are made as `model` makes them."""
        options = model.connection_kwargs | self._bounds()
        pool = self._library.ConnectionPool(connection_class=model.connection_class, **options)
        return self._pools.setdefault(name, pool)

    async def _lease(self, pool: Any, cold: Any) -> Any:
        if cold:
            await self._wait(pool.release(cold))
        try:
            return await self._wait(pool.get_connection())  # which replaces a dead one
        except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
            raise NotSentError(str(error)) from error

    async def _exchange(
        self, pool: Any, connection: Any, pieces: Sequence[object], count: int, extra: int
    ) -> list[Any]:
        native = self._native
        replies: list[Any] = []
        reusable = True
        try:
            sent = connection.send_packed_command(pieces, False)
            if native:
                await sent
            if extra:
                connection.can_read(extra)
            for _ in range(count):
                try:
                    reply = connection.read_response(True)
                    replies.append(await reply if native else reply)
                except exceptions.ResponseError as error:
                    replies.append(error)
                    # After a failover, a new connection may find the new primary by the same name.
                    reusable &= not isinstance(error, exceptions.ReadOnlyError)
            return replies
        finally:
            reusable &= len(replies) == count
            if reusable and self._keeps_warm:
                self._warm.append((connection, monotonic()))
            else:
                await self._give_back(pool, connection, reusable)

    async def _give_back(self, pool: Any, connection: Any, reusable: bool) -> None:
        try:
            if not reusable:
                # What ended this one may have ended the rest, so the pool must check them.
                self._failed_at = monotonic()
                await self._wait(connection.disconnect(nowait=True))
        finally:
            await self._wait(pool.release(connection))

    async def close(self) -> None:
        """Close the clients and pools that the link made."""
        for pool in self._pools.values():
            await self._wait(pool.disconnect())
        for client in self._owned:
            await self._wait(client.aclose() if self._native else client.close())


class ClusterLink(Link):
    """Talks to the primaries of a cluster, and follows a key when its slot moves."""

    _stale = False

    def _connect(self, address: Address) -> Any:
        nodes = [self._library.cluster.ClusterNode(host, port) for host, port in address.hosts]
        # The client reads the slot map on its own, outside the link's timer.
        options = self._bounds() | address.connection | {"socket_timeout": address.timeout}
        del options["max_connections"]
        self._owned.append(self._library.RedisCluster(startup_nodes=nodes, **options))
        return self._owned[0]

    async def _map_slots(self) -> None:
        if self._native:
            await self._client.initialize()
        if self._stale:
            self._stale = False
            await self._wait(self._client.nodes_manager.initialize())

    async def primaries(self) -> list[Any]:
        self._stale = True
        await self._map_slots()
        return list(self._client.get_primaries())

    async def run(self, key: bytes, commands: Sequence[Command]) -> list[Any]:
        for _ in range(_REDIRECTS):
            await self._map_slots()
            try:
                replies = await self.run_on(self._client.get_node_from_key(key), commands)
                if type(ask := replies[0]) is exceptions.AskError:
                    host, port = self._client.nodes_manager.remap_host_port(ask.host, ask.port)
                    if node := self._client.get_node(host, port):
                        replies = (await self.run_on(node, [(b"ASKING",), *commands]))[1:]
            except Exception:
                self._stale = True
                raise
            if not isinstance(replies[0], exceptions.AskError | exceptions.ClusterDownError):
                break
            self._stale = True
        return replies

    def _pool(self, node: Any) -> Any:
        return self._pools.get(node.name) or self._twin(
            node.name,
            node if self._native else self._client.get_redis_connection(node).connection_pool,
        )


def _pieces(request: bytes) -> list[memoryview]:
    """A large request in parts, since a socket's timeout bounds the sending of each whole."""
    view = memoryview(request)
    return [view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES)]
