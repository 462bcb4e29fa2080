"""Checking, and committing to, many heads in one command."""

from pymongo.errors import PyMongoError, WriteError

from chatkeep.drivers.mongodb import layout, updates
from chatkeep.drivers.mongodb.faults import BAD_VALUE, UnfinishedError
from chatkeep.drivers.mongodb.link import Document, Link
from chatkeep.drivers.mongodb.overflow import Overflow
from chatkeep.store.driver import Commit


async def _by_id(link: Link, heads: str, ids: list[str], fields: Document) -> dict[str, Document]:
    found = await link.find(heads, {"_id": {"$in": ids}}, len(ids), projection=fields)
    return {head["_id"]: head for head in found}


async def confirm(link: Link, heads: str, revisions: list[tuple[str, str]]) -> list[bool]:
    """Whether each id's head is alive, with its revision."""
    fields = {"state.revision": 1, "left": updates.TIME_LEFT}
    found = await _by_id(link, heads, [id_ for id_, _ in revisions], fields)
    return [
        updates.shows(found.get(id_), revision) and (found[id_]["left"] or 0) >= 0
        for id_, revision in revisions
    ]


async def commit(link: Link, heads: str, commits: list[tuple[str, Commit]]) -> list[bool]:
    """Apply those commits that fit inline, and say which they were."""
    sent = {at: pair for at, pair in enumerate(commits) if pair[1].expected}
    landed = await _update(link, heads, sent) if sent else set()
    return [at in landed for at in range(len(commits))]


async def _update(link: Link, heads: str, sent: dict[int, tuple[str, Commit]]) -> set[int]:
    statements = []
    for id_, each in sent.values():
        query, change, options = updates.inline_update(id_, each, layout.cost(each))
        statements.append({"q": query, "u": change, **options})
    try:
        command = {"update": heads, "updates": statements, "ordered": False}
        reply = await link.write(command, excused=BAD_VALUE)  # a damaged head is only left out
    except WriteError as error:  # of one statement, while the others may have landed
        raise UnfinishedError(str(error)) from error
    landed = set(sent)
    if reply["nModified"] == len(sent) and not any(each.drop for _, each in sent.values()):
        return landed
    try:
        found = await _by_id(link, heads, [id_ for id_, _ in sent.values()], updates.OUTCOME)
    except PyMongoError as error:
        raise UnfinishedError(str(error)) from error
    if reply["nModified"] < len(sent):  # the reply counts those that landed, but names none
        landed = {
            at
            for at, (id_, each) in sent.items()
            if updates.shows(found.get(id_), each.head.revision)
        }
        if len(landed) != reply["nModified"]:
            raise UnfinishedError("another writer came before a group's writes were told apart")
    for at in landed:
        id_, each = sent[at]
        await Overflow(link, heads, id_).erase_dropped(found.get(id_), each.drop)
    return landed
