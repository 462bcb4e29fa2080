"""Commands go out on redis-py's bare connections, blocking or asyncio alike.

Its clients only find the servers. Their command layer repeats writes, decodes replies, and cannot
say whether a failed command was ever sent. Their pools add about a tenth to a turn's time, and lose
count of a connection when a signal handler raises. So idle connections are kept here, in a list
that a connection rejoins only once all its replies have been read.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import cycle, filterfalse
from math import inf
from operator import methodcaller
from time import monotonic
from typing import Any

import redis
import redis.asyncio
from hiredis import pack_command
from redis import exceptions
from redis.backoff import NoBackoff

from chatkeep.drivers.clients import awaiter
from chatkeep.drivers.interrupts import LockTimeoutError
from chatkeep.drivers.redis.address import Address

# No integers: hiredis crashes if a signal handler raises while it formats one.
Command = tuple[bytes, ...]

_pack: Callable[[Any], bytes] = pack_command
_is_taken = methodcaller("locked")

_REDIRECTS = 5
# A connection that answered this recently is not checked, which saves nearly a tenth of a turn.
_TRUSTED_SECONDS = 1.0
# A request gets a second more for each of these, as sending it again would only add to the delay.
_BYTES_A_SECOND = 8 * 1024 * 1024
_PIECE_BYTES = 1024 * 1024
_AT_ONCE = True  # `nowait`, which older blocking clients take only by position
_CONNECTION_ERRORS = exceptions.ConnectionError, exceptions.TimeoutError, OSError


class NotSentError(Exception):
    """No connection could be had, so the server never saw the commands."""


class Connections:
    """To one primary, which sentinels may name. At most `pool_size` are in use at once.

    A *node* is redis-py's pool or cluster node for a server, which tells how to connect to it.
    """

    def __init__(self, address: Address, native: bool, client: Any) -> None:
        self._native, self._wait, self._timeout = native, awaiter(native), address.timeout
        self._library: Any = redis.asyncio if native else redis
        self._bounds = {
            "retry": self._library.retry.Retry(NoBackoff(), 0),
            "socket_connect_timeout": address.connection["socket_connect_timeout"],
            # One timer around the exchange costs less than the asyncio client's two.
            "socket_timeout": None if native else address.timeout,
        }
        self._own_clients: list[Any] = []
        self._client = self._make_client(address) if client is None else client
        # By server: each idle connection, with the time of its last reply.
        self._idle: defaultdict[str, list[Any]] = defaultdict(list)
        self._closed = False
        if native:
            self._permits = asyncio.Semaphore(address.pool_size)
            self._check = redis.asyncio.ConnectionPool().ensure_connection
        else:  # a lock for each permit, since `threading.Semaphore` is not safe from signals
            self._slots = [threading.Lock() for _ in range(address.pool_size)]
            self._slot_to_wait_for = cycle(self._slots)

    def _make_client(self, address: Address) -> Any:
        library, options = self._library, self._bounds | address.connection
        if address.topology == "sentinel":
            # Short, so that one silent sentinel leaves time to ask the others.
            patience = address.timeout / (len(address.hosts) + 1)
            shared = {n: v for n, v in options.items() if n.startswith(("ssl", "retry", "proto"))}
            shared |= {"socket_timeout": patience, "socket_connect_timeout": patience}
            sentinel = library.Sentinel(
                address.hosts, sentinel_kwargs=shared | address.sentinel_login
            )
            self._own_clients += sentinel.sentinels
            client = sentinel.master_for(address.service, **options)
        elif address.topology == "cluster":
            nodes = [library.cluster.ClusterNode(host, port) for host, port in address.hosts]
            options["socket_timeout"] = address.timeout  # it reads the slot map outside our timer
            client = library.RedisCluster(startup_nodes=nodes, **options)
        else:
            host, port = address.hosts[0]
            client = library.Redis(host=host, port=port, **options)
        self._own_clients.append(client)
        return client

    async def primaries(self) -> list[Any]:
        """The nodes that hold keys, for `run_on`."""
        return [self._client.connection_pool]

    def run(self, key: bytes, commands: Sequence[Command]) -> Awaitable[list[Any]]:
        """`run_on` the node that holds `key`."""
        return self.run_on(self._client.connection_pool, commands)

    async def run_on(self, node: Any, commands: Sequence[Command]) -> list[Any]:
        """Send commands in one round trip. An error that the server gave is among the replies."""
        request, count = b"".join(map(_pack, commands)), len(commands)
        if self._native:
            return await self._run_on_loop(node, request, count)
        slot = next(filterfalse(_is_taken, self._slots), None) or next(self._slot_to_wait_for)
        for acquired in map(slot.acquire, (True,), (self._timeout,)):  # see `interrupts`
            if acquired:
                try:
                    return await self._exchange(node, await self._take(node), request, count)
                finally:
                    slot.release()
        raise LockTimeoutError("other threads kept the pooled connections busy")

    async def _run_on_loop(self, node: Any, request: bytes, count: int) -> list[Any]:
        connection, patience = None, self._timeout + len(request) // _BYTES_A_SECOND
        try:
            async with asyncio.timeout(patience) as timer:
                must_wait = self._permits.locked()
                async with self._permits:
                    if must_wait:
                        timer.reschedule(asyncio.get_running_loop().time() + patience)
                    connection = await self._take(node)
                    return await self._exchange(node, connection, request, count)
        except TimeoutError:
            if connection is None:
                raise NotSentError("timed out waiting for a connection") from None
            raise exceptions.TimeoutError("timed out waiting for a reply") from None

    def _idle_for(self, node: Any) -> list[Any]:
        return self._idle[""]

    def _new_connection(self, node: Any) -> Any:
        return node.connection_class(**node.connection_kwargs | self._bounds)

    async def _take(self, node: Any) -> Any:
        """An idle connection, or else a new one."""
        try:
            connection, used_at = self._idle_for(node).pop()
        except IndexError:
            connection, used_at = self._new_connection(node), -inf
        is_outdated = hasattr(node, "sentinel_manager") and not node.owns_connection(connection)
        if monotonic() - used_at < _TRUSTED_SECONDS and not is_outdated:
            return connection
        try:
            if is_outdated:
                await self._wait(connection.disconnect())  # it leads to a former primary
            if self._native:
                await self._check(connection)
            else:
                _check_blocking(connection)
        except BaseException as error:
            await self._wait(connection.disconnect(_AT_ONCE))
            if isinstance(error, (*_CONNECTION_ERRORS, UnicodeError)):  # or a malformed host name
                raise NotSentError(str(error)) from error
            raise
        return connection

    async def _exchange(self, node: Any, connection: Any, request: bytes, count: int) -> list[Any]:
        native = self._native
        replies: list[Any] = []
        try:
            pieces = (request,) if len(request) <= _PIECE_BYTES else _pieces(request)
            sent = connection.send_packed_command(pieces, False)
            if native:
                await sent
            elif extra := len(request) // _BYTES_A_SECOND:
                connection.can_read(extra)
            for _ in range(count):
                try:
                    reply = connection.read_response(True)
                    replies.append(await reply if native else reply)
                except exceptions.ResponseError as error:
                    replies.append(error)
        except BaseException as error:
            await self._wait(connection.disconnect(_AT_ONCE))
            if isinstance(error, _CONNECTION_ERRORS):
                await self._drop_idle(self._idle_for(node))  # they may have gone silent too
            raise
        self._idle_for(node).append((connection, monotonic()))
        # After a failover, a new connection may find the new primary by the same name.
        if self._closed or isinstance(replies[0], exceptions.ReadOnlyError):
            await self._drop_idle(self._idle_for(node))
        return replies

    async def _drop_idle(self, idle: list[Any], at_once: bool = _AT_ONCE) -> None:
        with suppress(IndexError):  # other threads take from the list too
            while True:
                await self._wait(idle.pop()[0].disconnect(at_once))

    async def close(self) -> None:
        """Close the connections, and the clients that are not the caller's."""
        self._closed = True
        for idle in list(self._idle.values()):
            await self._drop_idle(idle, at_once=False)
        for client in self._own_clients:
            await self._wait(client.aclose() if self._native else client.close())


class ClusterConnections(Connections):
    """To the primaries of a cluster. Follows a key when its slot moves."""

    _stale = False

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

    def _idle_for(self, node: Any) -> list[Any]:
        return self._idle[node.name]

    def _new_connection(self, node: Any) -> Any:
        if not self._native:
            node = self._client.get_redis_connection(node).connection_pool
        return super()._new_connection(node)


def _pieces(request: bytes) -> list[memoryview]:
    """A large request in parts, since a socket's timeout bounds the sending of each whole."""
    view = memoryview(request)
    return [view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES)]


def _check_blocking(connection: Any) -> None:
    """Connect, and do so again if the server has closed the connection or left bytes on it."""
    connection.connect()
    with suppress(exceptions.ConnectionError):
        if not connection.can_read():
            return
    connection.disconnect()
    connection.connect()
