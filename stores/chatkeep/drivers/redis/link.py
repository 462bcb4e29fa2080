"""The seam to redis-py: commands go out on its bare connections, blocking or asyncio alike.

Its clients find servers and pool connections, and no more. Their command layer is passed by: it
repeats writes, decodes replies, and cannot say whether a failed command was ever sent.
"""

import asyncio
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any

import redis
import redis.asyncio
from redis import exceptions
from redis.backoff import NoBackoff

from chatkeep.drivers.clients import awaiter
from chatkeep.drivers.redis.address import Address

Command = tuple[bytes | int, ...]

_REDIRECTS = 5


class NotSentError(Exception):
    """No connection could be had, so the server never saw the commands."""


class Link:
    """Talks to one primary, which sentinels may name, over at most `pool_size` connections."""

    def __init__(self, address: Address, native: bool, client: Any) -> None:
        self._native, self._wait, self._timeout = native, awaiter(native), address.timeout
        self._owned: list[Any] = []
        self._client = client or self._connect(address, redis.asyncio if native else redis)
        # redis-py's pools fail when they are empty, and only one of the three kinds can wait.
        self._permits: Any
        if native:
            self._permits = asyncio.Semaphore(address.pool_size)
        else:
            self._permits = SimpleQueue()
            for _ in range(address.pool_size):
                self._permits.put(None)

    def _options(self, address: Address, library: Any) -> dict[str, Any]:
        return {
            **address.connection,
            "retry": library.retry.Retry(NoBackoff(), 0),
            "max_connections": address.pool_size,
            # One timer around the exchange costs less than the client's two.
            "socket_timeout": None if self._native else address.timeout,
        }

    def _connect(self, address: Address, library: Any) -> Any:
        options = self._options(address, library)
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

    async def run(self, key: bytes, commands: Sequence[Command]) -> list[Any]:
        """`run_on` the node that holds `key`."""
        return await self.run_on(self._client.connection_pool, commands)

    async def run_on(self, node: Any, commands: Sequence[Command]) -> list[Any]:
        """Send commands in one round trip. An error that the server gave is among the replies."""
        if not self._native:
            try:
                self._permits.get(timeout=self._timeout)
            except Empty:
                raise NotSentError("every pooled connection stayed busy") from None
            try:
                return await self._exchange(node, await self._lease(node), commands)
            finally:
                self._permits.put(None)
        connection = None
        try:
            async with asyncio.timeout(self._timeout) as timer, self._permits:
                connection = await self._lease(node)
                timer.reschedule(asyncio.get_running_loop().time() + self._timeout)
                return await self._exchange(node, connection, commands)
        except TimeoutError:
            if connection is None:
                raise NotSentError("no connection became ready in time") from None
            raise exceptions.TimeoutError("the server did not reply in time") from None

    async def _lease(self, node: Any) -> Any:
        try:
            return await self._acquire(node)
        except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
            raise NotSentError(str(error)) from error

    async def _acquire(self, node: Any) -> Any:
        return await self._wait(node.get_connection())

    async def _release(self, node: Any, connection: Any) -> None:
        await self._wait(node.release(connection))

    async def _exchange(self, node: Any, connection: Any, commands: Sequence[Command]) -> list[Any]:
        wait = self._wait
        replies: list[Any] = []
        reusable = True
        try:
            await wait(connection.send_packed_command(_pack(commands), check_health=False))
            # A caller's own client may have been made with no timeout.
            unbounded = not self._native and connection.socket_timeout is None
            for _ in commands:
                if unbounded and not connection.can_read(self._timeout):
                    raise exceptions.TimeoutError("the server did not reply in time")
                try:
                    replies.append(await wait(connection.read_response(disable_decoding=True)))
                except exceptions.ResponseError as error:
                    replies.append(error)
                    # After a failover, a new connection may find the new primary by the same name.
                    reusable &= not isinstance(error, exceptions.ReadOnlyError)
            return replies
        finally:
            try:
                if not reusable or len(replies) < len(commands):
                    await wait(connection.disconnect(nowait=True))
            finally:
                await self._release(node, connection)

    async def close(self) -> None:
        """Close the clients that the link made."""
        for client in self._owned:
            await self._wait(client.aclose() if self._native else client.close())


class ClusterLink(Link):
    """Talks to the primaries of a cluster, and follows a key when its slot moves."""

    _stale = False

    def _connect(self, address: Address, library: Any) -> Any:
        nodes = [library.cluster.ClusterNode(host, port) for host, port in address.hosts]
        # The client reads the slot map on its own, outside the link's timer.
        options = self._options(address, library) | {"socket_timeout": address.timeout}
        options["max_connections"] += 1
        self._owned.append(library.RedisCluster(startup_nodes=nodes, **options))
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

    async def _acquire(self, node: Any) -> Any:
        if not self._native:
            return self._client.get_redis_connection(node).connection_pool.get_connection()
        connection = node.acquire_connection()
        try:
            await connection.connect()
        except BaseException:
            node.release(connection)
            raise
        return connection

    async def _release(self, node: Any, connection: Any) -> None:
        (node if self._native else node.redis_connection.connection_pool).release(connection)


def _pack(commands: Sequence[Command]) -> list[bytes]:
    """Commands in the wire format, as a few pieces to send. Large values are not copied."""
    pieces: list[bytes] = []
    small: list[bytes] = []
    for command in commands:
        small.append(b"*%d\r\n" % len(command))
        for argument in command:
            value = argument if isinstance(argument, bytes) else b"%d" % argument
            if len(value) < 65536:
                small.append(b"$%d\r\n%b\r\n" % (len(value), value))
            else:
                pieces += (b"".join(small) + b"$%d\r\n" % len(value), value)
                small = [b"\r\n"]
    pieces.append(b"".join(small))
    return pieces
