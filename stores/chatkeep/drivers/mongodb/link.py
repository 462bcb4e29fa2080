"""The seam to pymongo: single commands on the primary, blocking or asyncio alike.

`Database.command` never repeats a write, and takes no codec or read preference from its client.
"""

import asyncio
from contextlib import nullcontext
from math import ceil
from typing import Any, cast

import pymongo
from pymongo import errors

from chatkeep.drivers.clients import awaiter
from chatkeep.drivers.mongodb.address import Address
from chatkeep.errors import ConfigError

Document = dict[str, Any]

# For tidying that is done again if it is lost.
_UNHURRIED = {"w": 1}


class Link:
    """One client's view of the database."""

    def __init__(self, address: Address, native: bool, client: Any) -> None:
        self._wait, self._borrowed, self._timeout = (
            awaiter(native),
            client is not None,
            address.timeout,
        )
        if client is None:
            kind = pymongo.AsyncMongoClient if native else pymongo.MongoClient
            try:
                client = kind(address.url, connect=False, **address.options)
            except (errors.ConfigurationError, ValueError, OSError) as error:
                raise ConfigError(f"pymongo refused the URL: {error}") from None
        self._client, self._native = client, native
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
        # A caller's own client may have been made with no timeout.
        with pymongo.timeout(self._timeout) if self._borrowed else nullcontext():
            pending = self._database.command(command)
            if not self._native:
                return cast(Document, pending)
            # pymongo puts no limit on an asyncio TLS handshake. Its own errors say more, so this
            # timer is a little late.
            async with asyncio.timeout(self._timeout + 1):
                return cast(Document, await pending)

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
            kind = errors.DuplicateKeyError if failure["code"] == 11000 else errors.WriteError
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
        """Close the client, if the link made it."""
        if not self._borrowed:
            await self._wait(self._client.close())
