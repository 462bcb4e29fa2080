"""The queries and updates that are run on head documents. Time is always the server's."""

from math import ceil
from typing import Any

from chatkeep.drivers.mongodb.link import Document
from chatkeep.store.driver import Commit, Frame

_EXPIRY = {"$ifNull": ["$expires", "$$NOW"]}
ALIVE = {"$expr": {"$gte": [_EXPIRY, "$$NOW"]}}
EXPIRED = {"$expr": {"$lt": [_EXPIRY, "$$NOW"]}}
#: In milliseconds; null with no expiry.
TIME_LEFT = {"$subtract": ["$expires", "$$NOW"]}


def after(seconds: float) -> Document:
    """The time that is `seconds` from now, for an update pipeline."""
    return {"$add": ["$$NOW", ceil(seconds * 1000)]}


def head_update(
    commit: Commit, add: list[Frame], remove: list[int], fields: Document, spend: int = 0
) -> Any:
    """Set the commit's head and expiry, inline frames and other `fields`; None unsets a field."""
    head = commit.head
    values: Document = {
        "revision": head.revision,
        "start": head.start,
        "end": head.end,
        "listed": head.listed,
        "meta": head.meta,
    }
    unset = [f"frames.{number}" for number in remove]
    for number, frame in add:
        values[f"frames.{number}"] = frame
    for name, value in fields.items():
        if value is None:
            unset.append(name)
        else:
            values[name] = value
    if commit.ttl is None:
        update = {"$set": values, "$unset": dict.fromkeys([*unset, "expires"], 1)}
        return update | {"$inc": {"room": -spend}} if spend else update
    # Only a pipeline can read the clock. It is slower, so it is kept for this.
    values["expires"] = after(commit.ttl)
    if spend:
        values["room"] = {"$subtract": ["$room", spend]}
    return [{"$set": values}, {"$unset": unset}] if unset else [{"$set": values}]
