"""A window rearranged into whole steps: each call once, with its one result directly behind it."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from chatkeep.dialects.base import EMPTY_MESSAGE, EMPTY_RESULT, NO_REPLY, Dialect
from chatkeep.dialects.rendering import Piece, spans
from chatkeep.memory.prompt.mending import mended_parts, without_refused_media
from chatkeep.messages import CALLS, RESPONSE, RESULTS, STARTS_TURN, Message, Role
from chatkeep.pairing import Place, pair_results
from chatkeep.parts import Opaque, Part, Reasoning, Text, ToolCall, ToolResult, is_bound

INTERRUPTED = "The tool call was interrupted, and there is no result."
ATTACHMENTS = "The tool results above came with these:"


def made_up(role: Role, *parts: Part) -> Piece:
    """A piece that no stored message holds."""
    return Piece(role, dict(enumerate(parts)))


class Conditions(msgspec.Struct):
    """What the outcome for some messages rests on, and how they bear on others in a window."""

    cut: int | None = None  # that they were given, if they have thinking
    calls: list[ToolCall] = []  # that were given ids
    call_ids: list[str] = []
    pending: list[ToolCall] = []  # with no result, and nobody has spoken since
    leaves_calls_open: bool = False
    has_stray_results: bool = False  # that an earlier call might fit better


class Repair:
    """One pass over some messages of a window.

    Args:
        messages: Adjacent messages.
        target: The dialect to be written.
        strict: Whether chat templates must take the outcome.
        cut: How many of the messages must go without their thinking.
        role_before: Of the last piece before these, if there is one.
        turn_follows: Whether a user message comes next.
        assign_id: Gives each call the id that it is sent with.

    Attributes:
        system: The pieces of the system prompt.
        turns: The pieces of each other message, or of each response.
        conditions: None if the pieces would be the same, and bear on no others, in any window.
        minds_neighbours: Whether `role_before` or `turn_follows` has mattered.
    """

    conditions: Conditions | None = None
    minds_neighbours = False

    def __init__(
        self,
        messages: Sequence[Message],
        target: Dialect,
        strict: bool,
        cut: int,
        role_before: Role | None,
        turn_follows: bool,
        assign_id: Callable[[ToolCall], str],
    ) -> None:
        self.system: list[Piece] = []
        self.turns: list[list[Piece]] = []
        self._messages, self._target, self._strict = messages, target, strict
        self._given_cut = self._cut = cut
        self._role_before, self._turn_follows = role_before, turn_follows
        self._assign_id = assign_id
        self._results: dict[Place, list[Place]] = {}
        # Further results of a running call, which stay where they are.
        self._follow_ups: dict[Place, ToolResult] = {}
        self._sent_whole: set[int] = set()
        self._parts: list[dict[int, Part]] = []
        self._is_native: list[bool] = []
        own_name = None if strict and target.strict_rewrites else target.name
        traits = 0
        for message in messages:
            native = message.native
            self._is_native.append(native is not None and native.dialect == own_name)
            self._parts.append(mended_parts(message, target, strict))
            traits |= message._traits
        responses = spans(messages)
        if traits & (CALLS | RESULTS):
            self._pair()
            if len(responses) > 2 or messages[-1]._traits & RESPONSE:
                self._cut_at_late_results(responses)
        for span in responses:
            traits = messages[span.start]._traits
            if self.conditions and traits & (RESPONSE | STARTS_TURN):
                self.conditions.pending = []
            if traits & RESPONSE:
                self._add_step(span)
            elif span.start not in self._sent_whole:
                self._add_message(span.start)
        if self.system:
            self._conditions()

    def _conditions(self) -> Conditions:
        if self.conditions is None:
            self.conditions = Conditions()
        return self.conditions

    def _pair(self) -> None:
        messages, conditions = self._messages, self._conditions()
        pairs, open_calls = pair_results(messages), 0
        for position, message in enumerate(messages):
            for at, part in enumerate(message.parts):
                if type(part) is ToolCall:
                    open_calls += 1
                elif type(part) is ToolResult:
                    place = pairs.get((position, at))
                    if place:
                        self._results.setdefault(place, []).append((position, at))
                        open_calls -= part.final
                    if not (place and _names(part, messages[place[0]].parts[place[1]])):
                        conditions.has_stray_results = True
        conditions.leaves_calls_open = open_calls > 0

    def _cut_at_late_results(self, responses: list[range]) -> None:
        """A late result replaces an "interrupted" one that was sent, so the prefix has changed."""
        newest: list[int] = []
        for span in responses:
            is_response = self._messages[span.start]._traits & RESPONSE
            newest += [span.start if is_response or not newest else newest[-1]] * len(span)
        for (call, _), ((result, _), *_) in self._results.items():
            if newest[result] > call:
                self._cut = max(self._cut, result)

    def _piece(self, position: int, parts: dict[int, Part]) -> Piece:
        message = self._messages[position]
        return Piece(message.role, parts, message, position, self._is_native[position])

    def _last_role(self) -> Role | None:
        if self.turns:
            return self.turns[-1][0].role
        self.minds_neighbours = True
        return self._role_before

    def _is_blank(self, part: Part) -> bool:
        if type(part) is not Text:
            return False
        text = part.text
        return not text or (text.isspace() and (self._strict or self._target.refuses_blank_text))

    def _content(self, position: int) -> dict[int, Part]:
        """What a message says, apart from its results and from thinking that is out of date."""
        keeps_blank = self._is_native[position] and not self._target.refuses_blank_text
        content: dict[int, Part] = {}
        for at, part in self._parts[position].items():
            if type(part) is ToolResult:
                if follow_up := self._follow_ups.get((position, at)):
                    content[at] = follow_up
            elif type(part) is Reasoning and is_bound(part):
                self._conditions().cut = self._given_cut
                if position >= self._cut:
                    content[at] = part
            elif keeps_blank or not self._is_blank(part):
                content[at] = part
        return content

    def _add_message(self, position: int) -> None:
        message, content = self._messages[position], self._content(position)
        if message.role != "system" and (self._strict or not self._is_native[position]):
            system: dict[int, Part] = {
                at: p for at, p in content.items() if isinstance(p, Text) and p.system
            }
            if system:
                self.system.append(replace(self._piece(position, system), role="system"))
                content = {at: part for at, part in content.items() if at not in system}
        if message._traits & STARTS_TURN:
            if self._says_something(content):
                self.turns.append([self._piece(position, content)])
            # It is empty, or none of it translates, but the user's turn must not vanish.
            elif all(map(self._is_blank, content.values())) or self._last_role() != "user":
                self.turns.append([made_up("user", Text(EMPTY_MESSAGE))])
        elif not content or all(map(self._is_blank, content.values())):
            return
        elif message.is_note:
            self.turns.append([self._note(position, content)])
        elif message.role == "system":
            self.system.append(self._piece(position, content))
        else:
            self.turns.append([self._piece(position, content)])

    def _note(self, position: int, content: dict[int, Part]) -> Piece:
        """A note in its place: as the user's words, for a provider that has no other role there."""
        piece = self._piece(position, content)
        if not self._strict and (piece.is_native or self._target.takes_notes):
            return piece
        return replace(piece, role="user", is_native=False)

    def _add_step(self, span: range) -> None:
        pieces = []
        for position in span:
            if content := self._content(position):
                pieces.append(self._piece(position, content))
        # Reasoning is sent only with what it led to.
        while pieces and not self._says_something(pieces[-1].parts):
            pieces.pop()
        if not pieces:
            self._fill_silence(span)
            return
        calls: dict[Place, ToolCall] = {}
        for piece in pieces:
            for at, part in piece.parts.items():
                if type(part) is ToolCall:
                    calls[piece.position, at] = piece.parts[at] = self._with_id(part)
        self.turns.append(pieces)
        if calls:
            self._add_results(calls, span.stop)

    def _with_id(self, call: ToolCall) -> ToolCall:
        conditions, call_id = self._conditions(), self._assign_id(call)
        conditions.calls.append(call)
        conditions.call_ids.append(call_id)
        return call if call_id == call.id else replace(call, id=call_id)

    def _says_something(self, parts: dict[int, Part]) -> bool:
        for part in parts.values():
            if type(part) is Opaque:
                if part.dialect == self._target.name:
                    return True
            elif type(part) is not Reasoning and not self._is_blank(part):
                return True
        return False

    def _fill_silence(self, span: range) -> None:
        """Keep an empty reply's place, if the user spoke on both sides of it."""
        messages, self.minds_neighbours = self._messages, True
        is_last = span.stop == len(messages)
        if (
            (self._turn_follows if is_last else messages[span.stop]._traits & STARTS_TURN)
            and self._last_role() not in (None, "assistant")
            and all(type(part) is Text for position in span for part in messages[position].parts)
        ):
            self.turns.append([made_up("assistant", Text(NO_REPLY))])

    def _add_results(self, calls: dict[Place, ToolCall], behind: int) -> None:
        target, answers, is_one_native = self._target, [], behind < len(self._messages)
        for place, call in calls.items():
            if not (results := self._results.get(place)):
                as_stored = self._messages[place[0]].parts[place[1]]
                assert isinstance(as_stored, ToolCall)
                self._conditions().pending.append(as_stored)
            source, answer = self._answer(call, results)
            answers.append((source, answer))
            is_one_native = is_one_native and source is not None and source[0] == behind
        is_one_native = is_one_native and self._is_native[behind]
        in_order_of_calls = self._strict or (target.matches_results_by_order and not is_one_native)
        if len(answers) > 1 and not in_order_of_calls:
            answers.sort(key=lambda answer: answer[0] or (len(self._messages), 0))
        pieces: list[Piece] = []
        attachments: list[Part] = []
        previous: Place | None = None
        for source, answer in answers:
            result, refused = without_refused_media(answer, target)
            attachments += refused
            if source is None:
                pieces.append(made_up("tool", result))
            elif previous and previous[0] == source[0] and previous < source:
                pieces[-1].parts[source[1]] = result
            else:
                pieces.append(self._piece(source[0], {source[1]: result}))
            previous = source
        if is_one_native and target.text_may_follow_results and not self._strict:
            self._keep_following_text(pieces[0])
        for piece in pieces:
            self.turns.append([piece])
        if attachments and not self._strict:
            self.turns.append([made_up("user", Text(ATTACHMENTS), *attachments)])

    def _answer(
        self, call: ToolCall, places: list[Place] | None
    ) -> tuple[Place | None, ToolResult]:
        if not places:
            return None, ToolResult(call.id, (Text(INTERRUPTED),), is_error=True, name=call.name)
        if not self._target.takes_running_results or self._strict:
            last = self._fit_result(places[-1], call)
            return places[-1], last if last.final else replace(last, final=True)
        for place in places[1:]:
            self._follow_ups[place] = self._fit_result(place, call)
        return places[0], self._fit_result(places[0], call)

    def _fit_result(self, place: Place, call: ToolCall) -> ToolResult:
        result, is_native = self._parts[place[0]][place[1]], self._is_native[place[0]]
        assert isinstance(result, ToolResult)
        name = result.name if is_native and not self._target.matches_results_by_order else call.name
        content = result.content
        if self._strict or (self._target.refuses_blank_text and not is_native):
            content = tuple(part for part in content if not self._is_blank(part))
            content = content or (Text(EMPTY_RESULT),)
        if (call.id, name, content) == (result.call_id, result.name, result.content):
            return result
        return replace(result, call_id=call.id, name=name, content=content)

    def _keep_following_text(self, piece: Piece) -> None:
        """Leave a message whole if it holds a step's results first, and then more."""
        content = self._content(piece.position)
        if not content or min(content) > max(piece.parts):
            piece.parts.update(content)
            self._sent_whole.add(piece.position)


def _names(result: ToolResult, call: Part) -> bool:
    """Whether a result says that it answers this call, and was not just given the nearest."""
    assert isinstance(call, ToolCall)
    return result.call_id == call.id if result.call_id else result.name in (None, "", call.name)
