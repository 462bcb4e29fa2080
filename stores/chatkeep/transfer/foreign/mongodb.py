"""The MongoDB collections of LangChain and LangChain4j."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

from bson import ObjectId
from pymongo import MongoClient

from chatkeep.drivers.mongodb.address import parse_address
from chatkeep.errors import ConfigError
from chatkeep.plugins import unknown_name
from chatkeep.transfer.foreign.rows import TIMEOUT, Row

# By system: its default database and collection, and the fields of the id and of the JSON.
_LAYOUTS = {
    "langchain": ("chat_history", "message_store", "SessionId", "History"),
    "langchain4j": ("", "chat_memory", "_id", "messages"),
}


def rows(system: str, url: str, name: str | None) -> Iterator[Row]:
    """The documents in their natural order, which is the order in which LangChain reads them."""
    default_database, default_name, id_field, data_field = _LAYOUTS[system]
    address, name = parse_address(url, TIMEOUT), name or default_name
    if not (database_name := address.database or default_database):
        raise ConfigError("the URL names no database; write mongodb://host/database")
    client: MongoClient[dict[str, Any]]
    with MongoClient(address.url, tz_aware=True, tzinfo=UTC, **address.options) as client:
        database = client[database_name]
        names = database.list_collection_names(authorizedCollections=True, nameOnly=True)
        if not names:
            raise ConfigError(f"the database {database_name!r} has no collections")
        if name not in names:
            raise unknown_name("collection", name, names)
        lifetime = _lifetime(database[name].index_information())
        for document in database[name].find():
            if id_field not in document or data_field not in document:
                raise ConfigError(
                    f"{name!r} is not {system}'s: a document lacks {id_field} or {data_field}"
                )
            made, updated = document["_id"], document.get("updatedAt")
            yield Row(
                document[id_field],
                document[data_field],
                created_at=made.generation_time.timestamp() if isinstance(made, ObjectId) else None,
                expires_at=updated.timestamp() + lifetime if updated and lifetime else None,
            )


def _lifetime(indexes: Any) -> float | None:
    """The seconds of LangChain4j's optional TTL index."""
    on_update = (index for index in indexes.values() if index["key"][0][0] == "updatedAt")
    return next(filter(None, (index.get("expireAfterSeconds") for index in on_update)), None)
