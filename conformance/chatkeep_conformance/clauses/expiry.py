"""Expiry. A busy machine may be slow, so nothing here has to happen *before* a short ttl ends."""

from chatkeep import Capability, MessageWindow
from chatkeep_conformance.clause import BrokenPromiseError, Group
from chatkeep_conformance.handle import Handle, demand_same
from chatkeep_conformance.samples import numbered
from chatkeep_conformance.trial import Trial

group = Group("expiry", "A memory expires whole")

_HOUR = 3600


def _short_lived(trial: Trial) -> tuple[Handle, float]:
    """A handle with a short ttl, and a wait that outlasts it. Some stores count whole seconds."""
    return (trial.open(ttl=0.2), 0.3) if trial.built_in else (trial.open(ttl=1), 2.1)


@group.clause(
    "An expired memory reads as empty at once, is not listed, and starts empty when written.",
    Capability.EXPIRY,
)
def expires(trial: Trial) -> None:
    brief, wait = _short_lived(trial)
    read, appended, recorded = (trial.new_id() for _ in range(3))
    history = Capability.HISTORY in trial.capabilities
    brief.update(read, numbered(3))
    trial.store.get(read)
    trial.store.update(appended, numbered(2))
    brief.append(appended, numbered(1))
    brief.memory(recorded, MessageWindow(2), history=history).do("add", *numbered(6))
    trial.sleep(wait)
    if Capability.LISTING in trial.capabilities and read in trial.store.do("memory_ids"):
        raise BrokenPromiseError("an expired id is still listed")
    for handle in (trial.store, brief, trial.other):
        handle.expect(read, [], "after its ttl")
    fresh = numbered(1, "fresh")
    trial.store.append(appended, fresh)
    trial.other.expect(appended, fresh, "after an append to an expired memory")
    if history:
        memory = trial.store.memory(recorded, history=True)
        demand_same([], memory.do("history"), "the transcript after its ttl")
        memory.do("add", *fresh)
        demand_same(fresh, memory.do("history"), "the transcript of a memory begun anew")


@group.clause(
    "Each write sets the whole memory's expiry anew, and one with no ttl clears it.",
    Capability.EXPIRY,
)
def renewed(trial: Trial) -> None:
    (brief, wait), lasting = _short_lived(trial), trial.open(ttl=_HOUR)
    expected = {}
    for handle in (trial.store, lasting):
        for repeats in (False, True):
            memory_id, old = trial.new_id(), numbered(2)
            expected[memory_id] = old if repeats else [*old, *numbered(1, "new")]
            brief.update(memory_id, old)
            handle.update(memory_id, expected[memory_id])
    trial.sleep(wait)
    for memory_id, messages in expected.items():
        trial.other.expect(memory_id, messages, "after a write with a longer ttl or none")


@group.clause("`purge_expired` erases all that has expired, and nothing else.", built_in=True)
def purge(trial: Trial) -> None:
    (brief, wait), lasting = _short_lived(trial), trial.open(ttl=_HOUR)
    kept = {trial.new_id(): handle for handle in (trial.store, lasting)}
    messages = numbered(2)
    for memory_id, handle in {**kept, trial.new_id(): brief}.items():
        handle.update(memory_id, messages)
    trial.sleep(wait)
    trial.store.do("purge_expired")
    if trial.target.url and (left := trial.store.do("purge_expired")):
        raise BrokenPromiseError("a second purge still found expired memories", "0", str(left))
    for memory_id in kept:
        trial.other.expect(memory_id, messages, "after a purge")
