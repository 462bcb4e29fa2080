"""The logic of a `Turn`, written once for its sync and asyncio classes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from chatkeep.dialects.gemini_replies import contents_of
from chatkeep.errors import ConflictError, InvalidInputError
from chatkeep.memory.core import MemoryCore, Pending
from chatkeep.memory.editing import remove_earlier_copies
from chatkeep.memory.eviction.plan import Arrangement
from chatkeep.memory.eviction.turns import is_pinned
from chatkeep.memory.finding_turns import (
    is_answered,
    is_followed,
    position_of,
    replies_to,
    turn_in,
    was_evicted,
    without,
)
from chatkeep.memory.inputs import loaded, said_in, unwrapped
from chatkeep.memory.prompt.selection import check_sendable
from chatkeep.messages import RESULTS, STARTS_TURN, Message, check_label
from chatkeep.store.edits import Edit, View


class _ClearedError(ConflictError):
    """Tells a clear from a conflict with other writers."""


class _MissingError(ConflictError):
    """The turn's question is not in the window, and the transcript has yet to be asked."""


class TurnCore:
    """A question that is not stored until there is something to store with it."""

    def __init__(self, memory: MemoryCore, asked: list[Message], request_id: str | None) -> None:
        self.memory = memory
        self.contents_sent = 0  # in the last prompt for Gemini, whose SDK repeats them
        self._watches = memory.access.watch_for_clear()
        self._asked = asked
        self._request_id = request_id
        self._view = View([], 0)
        self._found_cleared = False
        self._refused: list[Message] = []  # added after the memory was cleared, so only prompted
        self._is_resumed = False
        self._hidden: set[str] = set()  # ids of stored replies that prompts leave out
        self._question: list[Message] = []  # as stored, once it is
        self._own: list[Message] = []  # the replies that this attempt has made, stored or not
        self._agreed: set[str] = set()  # ids of the stored replies that are this attempt's too
        self._resumes_after = ""  # the id of an earlier attempt's last reply, if that was no answer
        self._is_superseded = False  # another attempt has answered otherwise, and its answer stands
        self._is_first_add = True
        self._sent_otherwise = False  # the last prompt was not made of the stored window
        self.replies: list[Message] = []

    @classmethod
    async def begin(
        cls,
        memory: MemoryCore,
        items: Sequence[Any],
        metadata: Mapping[str, Any] | None,
        request_id: str | None,
        earlier: "TurnCore | None" = None,
    ) -> "TurnCore":
        """Read the window, or take an earlier turn's, and recognise a request that is in it."""
        if request_id is not None:
            check_label("request_id", request_id)
        given = [Message.user(item) if isinstance(item, str) else item for item in unwrapped(items)]
        turn = cls(memory, loaded(memory.dialect, given, metadata, request_id), request_id)
        if earlier:
            turn._share_read_of(earlier)
        else:
            turn._view = await memory.read()
        view = turn._view
        if memory.rules.needs_clock:
            turn._asked = await memory.timed(turn._asked)
        if question := turn._stored_question(view):
            turn._question = question
            turn.replies = replies_to(question, view.messages)
            said = [reply for reply in turn.replies if not reply.is_note]
            if said and not is_answered(said):
                turn._resumes_after = said[-1].id
            else:  # a prompt that ended on the answer could not be sent
                turn._hidden = {reply.id for reply in said}
                if said and said[-1].metadata.get("cut_short"):
                    turn._hidden = {said[-1].id}
                    turn._agreed = {reply.id for reply in said[:-1]}
        elif memory.rules.budgets:
            window = Arrangement(view, turn._asked).messages
            questions = [message for message in turn._asked if message._traits & STARTS_TURN]
            if questions:
                check_sendable(window, questions[-1:], memory.rules)
        return turn

    def _share_read_of(self, earlier: "TurnCore") -> None:
        self._view, self._watches = earlier._view, earlier._watches
        self._found_cleared = earlier._found_cleared

    def resume(self, message_id: str) -> "TurnCore":
        """A turn that goes on from a stored message, with no new read."""
        window = self._view.messages
        named = [message for message in window if message.id == message_id][-1:]
        if not named or is_pinned(named[0]):
            raise InvalidInputError(f"no turn in the window has the message {message_id!r:.80}")
        whole = [window[at] for at in turn_in(named, window)]
        turn = TurnCore(self.memory, [], None)
        turn._share_read_of(self)
        turn._is_resumed, turn._is_first_add = True, False
        turn._question, turn.replies = whole[:1], whole[1:]
        end = position_of(named, whole) + 1
        turn._own, turn._hidden = whole[1:end], {message.id for message in whole[end:]}
        return turn

    @property
    def stored(self) -> list[Message]:
        return list(self._view.messages)

    @property
    def question(self) -> list[Message]:
        return list(self._question or said_in(self._asked))

    @property
    def is_cleared(self) -> bool:
        return self._found_cleared or any(watch.cleared for watch in self._watches)

    def _stored_question(self, view: View) -> list[Message]:
        """The question as an earlier attempt stored it, if one did."""
        said = said_in(self._asked)
        if self._request_id:
            stored = said_in([m for m in view.messages if m.request_id == self._request_id])
            # An `add` marks the replies too. They follow the last message like the question's.
            kind = said[-1]._traits & (STARTS_TURN | RESULTS) if said else 0
            ends = [at for at, message in enumerate(stored, 1) if message._traits & kind]
            if stored:
                return stored[: ends[-1]] if ends else stored
        # Results are stored before the model is called again, and a retry brings them once more.
        if said and all(message._traits & RESULTS for message in said):
            tail = view.messages[-len(said) :]
            if [message.parts for message in tail] == [message.parts for message in said]:
                return tail
        return []

    async def prompt(
        self, dialect: str | None, pending: Pending, strict: bool, system: str | None
    ) -> dict[str, Any]:
        view, added = self._so_far()
        self._sent_otherwise = system is not None or view is not self._view
        added = [*added, *self._refused]
        prompt = await self.memory.prompt(dialect, pending, strict, system, view, added)
        self.contents_sent = len(prompt.get("contents", ()))
        return prompt

    def _so_far(self) -> tuple[View, Sequence[Message]]:
        """A stored window and messages to add to it, which together end on this turn."""
        view = self._view
        if not self._question:
            return view, self._asked
        stored = turn_in(self._question, view.messages, self._own)
        differs = self._is_superseded or self._hidden
        if stored and not differs and not is_followed(stored, view.messages):
            return view, ()
        replies = self._own if self._is_superseded or not stored else self.replies
        ids = {view.messages[at].id for at in stored}.union(message.id for message in replies)
        others = [message for message in view.messages if message.id not in ids]
        end = position_of(self._question, view.messages)
        opening = [view.messages[at] for at in stored if at <= end]
        shown = [reply for reply in replies if reply.id not in self._hidden]
        return View(others, len(others)), [*(opening or self._question), *shown]

    def load_replies(
        self, items: Sequence[Any], metadata: Mapping[str, Any] | None
    ) -> list[Message]:
        """What a caller gives `add`, as messages. Text is the model's."""
        given: list[Any] = []
        for item in unwrapped(items):
            if isinstance(item, str):
                given.append(Message.assistant(item))
            elif self.memory.dialect == "gemini" and not isinstance(item, Message):
                given += contents_of(item, self.contents_sent)
            else:
                given.append(item)
        return loaded(self.memory.dialect, given, metadata)

    async def add(self, items: Sequence[Any], metadata: Mapping[str, Any] | None) -> list[Message]:
        memory = self.memory
        new = self.load_replies(items, metadata)
        if items and unwrapped(items) and not new:  # a reply that was blocked leaves no trace
            return []
        new = await memory.timed(new)
        outcome = _Outcome()
        is_archived: bool | None = None

        def change(view: View) -> Edit | None:
            nonlocal outcome
            if self.is_cleared or memory.access.was_cleared(self._view, view):
                raise _ClearedError(
                    f"memory {memory.access.key[:80]!r} was cleared after this turn began"
                )
            outcome = _Outcome()
            edit = self._plan(view, new, outcome, is_archived)
            # The reply was made behind another prefix, so no process may send its thinking.
            if edit and (self._sent_otherwise or view.messages != self._view.messages):
                edit.cut = len(edit.window(view.messages))
            return edit

        try:
            try:
                view = await memory.access.edit(change, self._view)
            except _MissingError:  # the transcript tells an evicted question from an undone one
                is_archived = await memory.get(self._question[-1].id) is not None
                view = await memory.access.edit(change, self._view)
        except _ClearedError as error:
            self._found_cleared = True
            self._refused += new  # the caller may still want to finish its tool loop
            raise ConflictError(*error.args) from None
        self._question = outcome.question
        self._agreed.update(message.id for message in outcome.agreed)
        self._is_superseded |= outcome.is_superseded
        self._own += without(new, self._own) if self._is_resumed else new
        self._hidden.difference_update(message.id for message in new)
        self._is_first_add = False
        self.replies = outcome.replies
        if outcome.added_again and view.archived:
            view = await memory.access.revise(partial(remove_earlier_copies, outcome.added_again))
        if memory.rules.summarizing or memory.recall:
            view = await memory.follow_up(view)
        self._view = view
        return outcome.returned

    def _plan(
        self, view: View, new: list[Message], outcome: "_Outcome", is_archived: bool | None
    ) -> Edit | None:
        question = self._question or self._stored_question(view)
        stored_turn = turn_in(question, view.messages, self._own) if question else []
        if question and not stored_turn:
            if self._is_superseded or not new:
                outcome.question, outcome.replies = question, self.replies
                return None
            self._require_not_undone(view, is_archived)
            outcome.added_again = [message.id for message in (*question, *self.replies)]
        if not stored_turn:  # the first add, or the turn was evicted or has expired since the last
            carried = self.replies if question else []
            if self._is_resumed:
                new = without(new, carried)
            opening = question or self._asked
            edit, stored = self.memory.adding(view, [*opening, *carried, *new])
            outcome.question = said_in(stored[: len(opening)])
            outcome.replies = said_in(stored[len(opening) :])
            outcome.agreed = outcome.replies
            outcome.returned = stored[len(opening) + len(carried) :] if question else stored
            return edit if stored else None
        outcome.question = question
        replies = replies_to(question, view.messages, self._own)
        if self._is_resumed:
            new = without(new, view.messages)
        dropped = []
        if new and self._request_id and (partial_reply := self._left_cut_short(replies)):
            replies = [reply for reply in replies if reply is not partial_reply]
            dropped = [position_of([partial_reply], view.messages)]
        repeated, new = self._less_repeats(replies, new, outcome) if self._request_id else ([], new)
        outcome.replies = replies
        outcome.returned = [*question, *repeated] if self._is_first_add else repeated
        if not new:
            return None
        # Each question stays beside its answer, though another turn has been added in between.
        moved = stored_turn if is_followed(stored_turn, view.messages) else []
        edit, stored = self.memory.adding_behind(view, new, set(moved).difference(dropped), dropped)
        outcome.replies = [*replies, *said_in(stored)]
        outcome.agreed = outcome.replies
        outcome.returned += stored
        return edit

    def _left_cut_short(self, replies: list[Message]) -> Message | None:
        """The reply of an earlier attempt whose stream was stopped. A retry's takes its place."""
        if replies and replies[-1].metadata.get("cut_short") and replies[-1].id in self._hidden:
            return replies[-1]
        return None

    def _require_not_undone(self, view: View, is_archived: bool | None) -> None:
        """Refuse to bring back a question that was taken out, and not evicted or expired."""
        access = self.memory.access
        if view.has_transcript and is_archived is None:
            raise _MissingError
        if not view.has_transcript:
            is_archived = was_evicted(self._question, self._view.messages, view.messages)
        if not (is_archived or access.has_expired(self._view)):
            raise _ClearedError(f"this turn's question was taken out of memory {access.key[:80]!r}")

    def _less_repeats(
        self, replies: list[Message], new: list[Message], outcome: "_Outcome"
    ) -> tuple[list[Message], list[Message]]:
        """What other attempts have stored in place of `new`, and what is left to store."""
        agreed = (at for at, reply in enumerate(replies, 1) if reply.id in self._agreed)
        ahead = [reply for reply in replies[max(agreed, default=0) :] if not reply.is_note]
        if self._is_superseded:
            return ahead, []
        same = 0
        while same < min(len(ahead), len(new)) and ahead[same].parts == new[same].parts:
            outcome.agreed.append(ahead[same])
            same += 1
        if not new:
            return ahead, []
        if same in (len(ahead), len(new)) or ahead[-1].id == self._resumes_after:
            return ahead[:same], new[same:]
        outcome.is_superseded = True
        return ahead, []


class _Outcome:
    """What one attempt at a write comes to, if it is the one that lands."""

    def __init__(self) -> None:
        self.question: list[Message] = []
        self.replies: list[Message] = []
        self.returned: list[Message] = []
        self.agreed: list[Message] = []
        self.added_again: list[str] = []  # ids that the transcript may now have twice
        self.is_superseded = False
