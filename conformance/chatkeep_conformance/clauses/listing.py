"""Listing ids."""

from collections.abc import Iterable

from chatkeep import Capability
from chatkeep_conformance.clause import BrokenPromiseError, Group
from chatkeep_conformance.handle import Handle
from chatkeep_conformance.samples import long_ids, numbered
from chatkeep_conformance.showing import show
from chatkeep_conformance.trial import Trial

group = Group("listing", "Listed while it has data")


def demand_listed(handle: Handle, stem: str, expected: Iterable[str], when: str) -> None:
    """Demand exactly these ids, once each. Ids without the stem are other people's."""
    listed = sorted(each for each in handle.do("memory_ids") if stem in str(each))
    wanted = sorted(expected)
    if listed != wanted:
        missing, extra = sorted({*wanted} - {*listed}), sorted({*listed} - {*wanted})
        raise BrokenPromiseError(
            f"{when}, memory_ids gave {len(listed):,} ids and not {len(wanted):,}: "
            f"missing {show(missing)}, extra {show(extra)}",
            show(wanted),
            show(listed),
        )


@group.clause("An id is listed exactly while it has messages or a transcript.", Capability.LISTING)
def lifetime(trial: Trial) -> None:
    store, stem = trial.store, trial.new_id()
    kept, emptied, deleted, unknown = (f"{stem}-{n}" for n in range(4))
    store.get(unknown)
    store.update(unknown, [])
    demand_listed(trial.other, stem, [], "before any message was written")
    for memory_id in (kept, emptied, deleted):
        store.update(memory_id, numbered(3))
    demand_listed(trial.other, stem, [kept, emptied, deleted], "after three memories were written")
    store.update(emptied, [])
    store.delete(deleted)
    store.append(deleted, [])
    for handle in (store, trial.other):
        demand_listed(handle, stem, [kept], "after one was emptied and one deleted")
    store.append(emptied, numbered(1))
    demand_listed(trial.other, stem, [kept, emptied], "after an append")


@group.clause("Ids are listed as they were given, whatever is in them.", Capability.LISTING)
def spelling(trial: Trial) -> None:
    stem = trial.new_id()
    endings = ("A", "a", "a ", "á", "a\0b", "a:b", "a/b", "a%2Fb", "*", "😀", ".json", ".tmp", "\n")
    ids = [*(stem + ending for ending in endings), f".{stem}", *long_ids(stem)[-2:]]
    for memory_id in ids:
        trial.store.update(memory_id, numbered(1))
    demand_listed(trial.other, stem, ids, "after awkward ids were written")


@group.clause("Every id is listed once, however many there are.", Capability.LISTING)
def complete(trial: Trial) -> None:
    stem, messages = trial.new_id(), numbered(1)
    ids = [f"{stem}-{n}" for n in range(trial.profile.memories)]
    for memory_id in ids:
        trial.store.update(memory_id, messages)
    trial.journal.begin()
    demand_listed(trial.other, stem, ids, f"after {len(ids):,} memories were written")
