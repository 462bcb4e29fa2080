"""The logic of `ChatMemory`, written once for its sync and asyncio classes."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from chatkeep import dialects
from chatkeep._concurrency.signals import raise_if_interrupted
from chatkeep.errors import ConfigError, InvalidInputError
from chatkeep.memory import editing, summaries, undo
from chatkeep.memory.eviction.plan import Arrangement
from chatkeep.memory.eviction.policies import AllOf, Policy
from chatkeep.memory.eviction.rules import Rules
from chatkeep.memory.inputs import loaded, on_backend_clock, said_in, unwrapped
from chatkeep.memory.prompt.build import build_prompt
from chatkeep.memory.prompt.selection import to_send, with_recalled
from chatkeep.memory.summaries import has_own_summary, is_summarized, log
from chatkeep.messages import CALLS, RESPONSE, RESULTS, STARTS_TURN, Message
from chatkeep.plugins import missing_extra
from chatkeep.store.access import MemoryAccess
from chatkeep.store.edits import Edit, View, cut_after, replacement, require_content
from chatkeep.store.ids import MemoryId, key_of
from chatkeep.store.rereading import reread_on_conflict
from chatkeep.store.revision import Revise, Revision

if TYPE_CHECKING:
    from chatkeep.memory.recall.search import Recall

T = TypeVar("T")

Pending = Literal["raise", "interrupt"]

_NOTHING = View([], 0)
_KIND = STARTS_TURN | RESPONSE | CALLS | RESULTS


class MemoryCore:
    """One memory id under one policy. Holds nothing that a store does not."""

    def __init__(
        self,
        access: MemoryAccess,
        memory_id: MemoryId,
        policy: Policy | Sequence[Policy] | None,
        dialect: str,
        history: bool,
    ) -> None:
        dialects.require(dialect)
        if isinstance(policy, (list, tuple)):
            policy = AllOf(*policy)
        elif policy is not None and not isinstance(policy, Policy):
            raise ConfigError(
                f"policy must be a policy such as MessageWindow(20), not {policy!r:.80}"
            )
        self.access = access
        self.policy = policy
        self.dialect = dialect
        self.rules = Rules(policy, memory_id)
        self.recall = self._recall() if self.rules.recall else None
        self.history = bool(history or self.recall)
        if history:
            access.require_transcript("history=True")

    def _recall(self) -> "Recall":
        try:
            from chatkeep.memory.recall.search import Recall
        except ImportError as error:
            raise missing_extra("VectorRecall", "recall", error) from error
        assert self.rules.recall
        self.access.require_transcript("VectorRecall")
        return Recall(self.access, self.rules.recall)

    async def set_clock(self) -> None:
        """Learn the backend's time, if the policy depends on it."""
        if self.rules.needs_clock:
            self.rules.clock_skew = await self.access.clock_skew()

    async def timed(self, messages: list[Message]) -> list[Message]:
        """New messages, with their times by the backend's clock if the policy depends on it."""
        if not self.rules.needs_clock:
            return messages
        await self.set_clock()
        return on_backend_clock(messages, self.rules.clock_skew)

    def _visible(self, view: View) -> Arrangement:
        """The window as this handle reads it. Only a write makes a summary."""
        arrangement = Arrangement(view)
        if not self.rules.summarizing:
            arrangement.evict(self.rules)
        return arrangement

    def adding(self, view: View, added: Sequence[Message]) -> tuple[Edit, list[Message]]:
        """The edit that adds messages under the policy, and those messages as they are stored."""
        return self._under_policy(Arrangement(view, added), view)

    def adding_behind(
        self, view: View, added: Sequence[Message], moved: Collection[int], dropped: Collection[int]
    ) -> tuple[Edit, list[Message]]:
        """The same, once the stored messages `moved` have gone to the end, and `dropped` away."""
        if not (leaving := {*moved, *dropped}):
            return self.adding(view, added)
        stored = view.messages
        staying = [at for at in range(len(stored)) if at not in leaving]
        rest = View([stored[at] for at in staying], len(stored))
        arrangement = Arrangement(rest, [*(stored[at] for at in sorted(moved)), *added])
        edit, as_stored = self._under_policy(arrangement, view)
        indexes = [*staying, *range(len(stored), len(stored) + len(edit.added) + len(edit.derived))]
        edit.keep = [indexes[at] for at in arrangement.indexes()]
        edit.discard = {*leaving, *(indexes[at] for at in edit.discard)}
        edit.cut = len(edit.keep)
        return edit, as_stored[len(moved) :]

    def _under_policy(self, arrangement: Arrangement, view: View) -> tuple[Edit, list[Message]]:
        # Under a summary, whoever's policy it is, only the write that stores one may evict.
        if self.rules.summarizing:
            return arrangement.edit(self.history, summarized=True), arrangement.as_stored()
        if len(arrangement.messages) > self.rules.surely_fit and not is_summarized(view):
            arrangement.evict(self.rules)
        return arrangement.edit(self.history), arrangement.as_stored()

    async def add(
        self, items: Sequence[Any], metadata: Mapping[str, Any] | None, request_id: str | None
    ) -> list[Message]:
        added = stored = loaded(self.dialect, unwrapped(items), metadata, request_id)
        if not added:
            await self.check_owner()
            return added
        if self.rules.needs_clock:
            added = await self.timed(added)

        def change(view: View) -> Edit | None:
            nonlocal stored
            if request_id and (stored := _stored_earlier(view, added, request_id)):
                return None
            edit, stored = self.adding(view, added)
            return edit

        view = await self.access.edit(change, None, self.rules.takes_outlines)
        if self.rules.summarizing or self.recall:
            await self.follow_up(view)
        return stored

    async def check_owner(self) -> None:
        """For a call that has nothing to do, but must still refuse another's memory."""
        if self.access.names_owner:
            await self.access.info()

    async def set(self, items: Iterable[Any]) -> None:
        arranged = Arrangement(_NOTHING, await self.timed(dialects.load(self.dialect, items)))
        summarized = bool(self.rules.summarizing) or has_own_summary(arranged.messages)
        if not summarized:
            arranged.evict(self.rules)
        own = arranged.edit(self.history)

        def change(view: View) -> Edit | None:
            if not own.added and not view.messages:
                return None
            # The list takes the window's place, and then the policy's edit is made to it.
            placed = replacement(view, own.added)
            stored = len(view.messages) + len(placed.added)
            places = [*(placed.keep or ()), *range(stored, stored + len(own.derived))]
            # What the policy hides is evicted already, as far as the caller can see.
            replaced = set(placed.discard) - self._visible(view).left_out()
            return Edit(
                placed.added,
                [places[index] for index in arranged.indexes()],
                max(own.cut, cut_after(view, arranged.messages)),
                own.derived,
                {*replaced, *(places[index] for index in own.discard)},
                self.history,
                summarized=summarized,
            )

        await self.follow_up(await self.access.edit(change))

    async def follow_up(self, view: View) -> View:
        """Summarise and embed. The write has succeeded, so a failure here is only logged."""
        if self.rules.summarizing:
            view = await summaries.fold(self.access, self.rules, view)
        if self.recall:
            try:
                await self.recall.store_vectors(view)
            except Exception as error:
                raise_if_interrupted(error)
                log.warning(
                    "embedding failed with %s; a later add will catch up", type(error).__name__
                )
        return view

    async def read(self) -> View:
        """What is stored, with the policy ready to be applied to it."""
        view = await self.access.read()
        if self.rules.needs_clock:
            await self.set_clock()
        return view

    async def messages(self) -> list[Message]:
        return list(self._visible(await self.read()).messages)

    async def prompt(
        self,
        dialect: str | None,
        pending: Pending,
        strict: bool,
        system: str | None,
        stored: View | None = None,
        added: Sequence[Message] = (),
    ) -> dict[str, Any]:
        """The prompt of what is stored, or of `stored` with `added`."""
        if self.recall:
            known = [stored] if stored else []

            async def attempt() -> View:
                assert self.recall
                read = known.pop() if known else await self.read()
                view = to_send(read, added, self.rules, system)
                return with_recalled(view, await self.recall.recalled(read, view.messages))

            view = await reread_on_conflict(attempt)
        else:
            view = to_send(stored or await self.read(), added, self.rules, system)
        chosen = self.dialect if dialect is None else dialect
        return build_prompt(view.messages, chosen, pending=pending, cut=view.cut, strict=strict)

    async def _revise(self, work: Callable[[Revision], Awaitable[T]]) -> T:
        """Store what `work` does to a revision, if it returns anything, and return that."""
        results: list[T] = []

        async def revise(revision: Revision) -> bool:
            results[:] = [await work(revision)]
            return bool(results[0])

        await self.set_clock()
        await self.access.revise(revise)
        return results[0]

    async def _revise_and_summarise(self, work: Callable[[Revision], Awaitable[T]]) -> T:
        """The same, for a change that may have taken the summary back to an earlier one."""
        result = await self._revise(work)
        if result and self.rules.summarizing:
            await summaries.fold(self.access, self.rules, await self.access.read())
        return result

    async def rewind(self, turns: int | None, before: str | None) -> None:
        if before is not None:
            if turns is not None:
                raise InvalidInputError("give turns or before, not both")
            await self._revise(self._undoing(before))
            return
        turns = 1 if turns is None else turns
        if type(turns) is not int or turns < 0:
            raise InvalidInputError(f"turns must be an integer of 0 or more, not {turns!r:.80}")
        if turns:
            await self._revise(partial(undo.rewind, rules=self.rules, turns=turns))
        else:
            await self.check_owner()

    def _undoing(self, before: str) -> Revise:
        return partial(undo.rewind_before, rules=self.rules, message_id=before)

    async def pop(self) -> Message | None:
        return await self._revise(partial(undo.pop, rules=self.rules))

    async def fork(self, memory_id: MemoryId, before: str | None) -> None:
        key = key_of(memory_id)
        await self.set_clock()
        await self.access.fork(key, None if before is None else self._undoing(before))

    async def get(self, message_id: str) -> Message | None:
        async def find() -> Message | None:
            entry = await editing.find(await self.access.inspect(), message_id)
            return entry.message if entry else None

        return await reread_on_conflict(find)

    async def replace(self, message_id: str, item: Any) -> Message:
        new = item
        if not isinstance(item, str):
            messages = dialects.load(self.dialect, [item])
            if len(messages) != 1:
                raise InvalidInputError(f"a replacement is one message, not {len(messages)}")
            (new,) = messages
        return await self._revise_and_summarise(
            partial(editing.replace, rules=self.rules, message_id=message_id, new=new)
        )

    async def remove(self, message_ids: Sequence[str]) -> None:
        await self._revise_and_summarise(
            partial(editing.remove, rules=self.rules, message_ids=message_ids)
        )

    async def annotate(self, message_id: str, metadata: Mapping[str, Any]) -> Message:
        work = partial(editing.annotate, message_id=message_id, metadata=metadata)
        return await self._revise(work)


def _stored_earlier(view: View, added: Sequence[Message], request_id: str) -> list[Message]:
    """What the window has of a request that is being repeated."""
    stored = said_in([message for message in view.messages if message.request_id == request_id])
    require_content(stored)
    kinds = {message._traits & _KIND for message in stored}
    if stored and (new := said_in(added)) and not kinds & {m._traits & _KIND for m in new}:
        raise InvalidInputError(
            f"the request_id {request_id[:80]!r} was used for other messages; "
            "give each add its own, or use ask for a whole turn"
        )
    return stored
