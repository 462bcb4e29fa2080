"""Single commands through pymongo on the primary, blocking or asyncio alike.

`Database.command` never repeats a write, and takes no codec or read preference from its client.
"""

import asyncio
from contextlib import AbstractContextManager, nullcontext
from math import ceil
from typing import Any, cast

import pymongo
from pymongo import errors

from chatkeep.drivers.mongodb.address import Address
from chatkeep.drivers.mongodb.faults import Code
from chatkeep.drivers.mongodb.worker import Worker
from chatkeep.errors import ConfigError

Document = dict[str, Any]

# For tidying that is done again if it is lost.
_UNHURRIED = {"w": 1}


class Database:
    """One client's view of the database."""

    def __init__(self, address: Address, native: bool, client: Any) -> None:
        self._borrowed, self._timeout = client is not None, address.timeout
        if client is None:
            kind = pymongo.AsyncMongoClient if native else pymongo.MongoClient
            try:
                client = kind(address.url, connect=False, **address.options)
            except (errors.ConfigurationError, ValueError, OSError) as error:
                raise ConfigError(f"pymongo refused the URL: {error}") from None
        self._client, self._worker = client, None if native else Worker()
        self._database = (
            client[address.database]
            if address.database
            else client.get_default_database("chatkeep")
        )
        asked = client.write_concern.document
        if asked.get("w") == 0:
            raise ConfigError("w=0 hides whether a write took place; use w=1 or w=majority")
        journal = {} if asked.get("fsync") else {"j": True}
        self._write_concern: Document = {
            "w": "majority",
            "wtimeout": ceil(address.timeout * 900),
            **journal,
            **asked,
        }
        # A write whose reply was lost is settled by a read, which must not see what can be undone.
        majority = self._write_concern["w"] == "majority"
        self._read_concern = {"level": "majority" if majority else "local"}
        self._may_be_standalone = majority

    async def write_concern(self) -> Document:
        """What a durable write asks for."""
        if self._may_be_standalone:
            hello = await self.run({"hello": 1})
            if "setName" not in hello and hello.get("msg") != "isdbgrid":
                # A standalone server can answer w=majority before it has journaled, despite j=true.
                self._write_concern = {**self._write_concern, "w": 1}
            self._may_be_standalone = False
        return self._write_concern

    async def run(self, command: Document) -> Document:
        """Run any command, and return its reply."""
        if self._worker:
            return self._worker.call(self._run_blocking, command)
        try:
            # pymongo puts no limit on an asyncio TLS handshake. Its own errors say more, so this
            # timer is a little late.
            async with asyncio.timeout(self._timeout + 1):
                with self._time_limit():
                    return cast(Document, await self._database.command(command))
        except TimeoutError:
            raise errors.NetworkTimeout("timed out waiting for the server") from None

    def _run_blocking(self, command: Document) -> Document:
        with self._time_limit():
            return cast(Document, self._database.command(command))

    def _time_limit(self) -> AbstractContextManager[object]:
        """A caller's own client may have been made with a long timeout, or with none."""
        return pymongo.timeout(self._timeout) if self._borrowed else nullcontext()

    async def find(
        self, collection: str, query: Document, limit: int = 1, **options: Any
    ) -> list[Document]:
        """Up to `limit` documents: fewer if they fill a reply. No cursor stays open."""
        if limit > 1:
            options["batchSize"] = limit
        command = {
            "find": collection,
            "filter": query,
            "limit": limit,
            "singleBatch": True,
            "readConcern": self._read_concern,
            **options,
        }
        found: list[Document] = (await self.run(command))["cursor"]["firstBatch"]
        return found

    async def write(self, command: Document, durable: bool = True, excused: int = 0) -> Document:
        """Run a command that writes, and raise for its reply's failures, bar the code `excused`."""
        command["writeConcern"] = await self.write_concern() if durable else _UNHURRIED
        reply = await self.run(command)
        if failure := reply.get("writeConcernError"):
            raise errors.WriteConcernError(failure.get("errmsg"), failure.get("code"))
        for failure in reply.get("writeErrors", ()):
            is_duplicate = failure["code"] == Code.DUPLICATE_KEY
            kind = errors.DuplicateKeyError if is_duplicate else errors.WriteError
            if failure["code"] != excused:
                raise kind(failure.get("errmsg"), failure["code"])
        return reply

    async def update(
        self, collection: str, query: Document, change: Any, durable: bool = True, **options: Any
    ) -> bool:
        """Change one document, or with `upsert` make it, and say whether that happened."""
        updates = [{"q": query, "u": change, **options}]
        reply = await self.write({"update": collection, "updates": updates}, durable)
        return bool(reply["nModified"] or reply.get("upserted"))

    async def modify(
        self, collection: str, query: Document, change: Any, fields: Document, **options: Any
    ) -> Document | None:
        """Change one document, and return `fields` of it: as it was, or with `new` as it is."""
        command = {"findAndModify": collection, "query": query, "update": change, "fields": fields}
        found: Document | None = (await self.write(command | options))["value"]
        return found

    async def delete(self, collection: str, query: Document, durable: bool = True) -> int:
        """Delete the documents that match, and return how many."""
        deletes = [{"q": query, "limit": 0}]
        return int((await self.write({"delete": collection, "deletes": deletes}, durable))["n"])

    async def close(self) -> None:
        """Close the client, unless it is the caller's."""
        if self._worker:
            self._worker.stop()
        if not self._borrowed:
            closing = self._client.close()
            if not self._worker:
                await closing
