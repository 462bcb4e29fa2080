"""A window rearranged into whole steps: each call once, with its one result directly behind it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from chatkeep.dialects.base import EMPTY_MESSAGE, EMPTY_RESULT, NO_REPLY, Dialect
from chatkeep.dialects.rendering import Piece, spans
from chatkeep.memory.prompt.mending import mended_parts, without_refused_media
from chatkeep.messages import CALLS, RESPONSE, RESULTS, STARTS_TURN, SYSTEM, Message, Role
from chatkeep.pairing import Pairing, Place
from chatkeep.parts import Opaque, Part, Reasoning, Text, ToolCall, ToolResult, is_bound

INTERRUPTED = "The tool call was interrupted, and there is no result."
ATTACHMENTS = "The tool results above came with these:"


def made_up(role: Role, *parts: Part) -> Piece:
    """A piece that no stored message holds."""
    return Piece(role, dict(enumerate(parts)))


class Conditions(msgspec.Struct):
    """What the outcome for some messages rests on, and how they bear on others in a window."""

    cut: int | None = None  # that they were given, if they have thinking
    pending: list[ToolCall] = []  # with no result, and nobody has spoken since
    leaves_calls_open: bool = False
    has_stray_results: bool = False  # that an earlier call might fit better


class Surroundings(NamedTuple):
    """The window around some of its messages."""

    role_before: Role | None  # of the last piece before them, if there is one
    turn_follows: bool  # whether a user message comes next
    cut: int  # how many of them must go without their thinking


class Repair(msgspec.Struct):
    """One pass over some adjacent messages of a window, which is made as this is.

    Attributes:
        system: The pieces of the system prompt.
        turns: The pieces of each other message, or of each response.
        calls: Each call as it is before it is given another id.
        conditions: None if the pieces would be the same, and bear on no others, in any window.
        minds_neighbours: Whether the role before, or the message after, has mattered.
    """

    _messages: Sequence[Message]
    _target: Dialect
    _strict: bool
    _call_ids: Sequence[str]  # to give the calls, in place of their own
    _surroundings: Surroundings

    system: list[Piece] = []
    turns: list[list[Piece]] = []
    calls: list[ToolCall] = []
    conditions: Conditions | None = None
    minds_neighbours: bool = False

    _pieces: list[Piece] = []  # each message whole, with its parts mended
    _results: dict[Place, list[Place]] = {}
    _follow_ups: dict[Place, ToolResult] = {}  # further results of a running call, which stay put
    _sent_whole: set[int] = set()
    _last_late_result: int = 0

    def __post_init__(self) -> None:
        messages, target, strict = self._messages, self._target, self._strict
        own_name = None if strict and target.strict_rewrites else target.name
        traits = 0
        for position, message in enumerate(messages):
            is_native = message.native is not None and message.native.dialect == own_name
            parts = mended_parts(message, target, strict)
            self._pieces.append(Piece(message.role, parts, message, position, is_native))
            traits |= message._traits
        responses = spans(messages)
        if traits & (CALLS | RESULTS):
            self._pair()
            if len(responses) > 2 or messages[-1]._traits & RESPONSE:
                self._find_late_results(responses)
        for span in responses:
            if messages[span.start]._traits & RESPONSE:
                self._add_step(span)
            elif span.start not in self._sent_whole:
                self._add_message(span.start)

    def _conditions(self) -> Conditions:
        if self.conditions is None:
            self.conditions = Conditions()
        return self.conditions

    def _pair(self) -> None:
        pairing, conditions = Pairing(self._messages), self._conditions()
        conditions.leaves_calls_open = pairing.leaves_calls_open()
        conditions.has_stray_results = pairing.has_strays
        for result, call in pairing.pairs.items():
            self._results.setdefault(call, []).append(result)

    def _find_late_results(self, responses: list[range]) -> None:
        """A late result replaces an "interrupted" one that was sent, so the prefix has changed."""
        newest: list[int] = []
        for span in responses:
            is_response = self._messages[span.start]._traits & RESPONSE
            newest += [span.start if is_response or not newest else newest[-1]] * len(span)
        for (call, _), ((result, _), *_) in self._results.items():
            if newest[result] > call:
                self._last_late_result = max(self._last_late_result, result)

    def _part_of(self, position: int, parts: dict[int, Part]) -> Piece:
        return replace(self._pieces[position], parts=parts)

    def _last_role(self) -> Role | None:
        if self.turns:
            return self.turns[-1][0].role
        self.minds_neighbours = True
        return self._surroundings.role_before

    def _is_blank(self, part: Part) -> bool:
        if type(part) is not Text:
            return False
        text = part.text
        return not text or (text.isspace() and (self._strict or self._target.refuses_blank_text))

    def _content(self, position: int) -> tuple[Piece, bool]:
        """A message less its results and any outdated thinking; and whether that says something.

        Blank text, reasoning, and what only another dialect has, say nothing.
        """
        whole, says_something = self._pieces[position], False
        content: dict[int, Part] = {}
        for at, part in whole.parts.items():
            if type(part) is Text:
                if (part.text and not part.text.isspace()) or not self._is_blank(part):
                    says_something = True
                elif not whole.is_native or self._target.refuses_blank_text:
                    continue
            elif type(part) is ToolResult:
                if (position, at) not in self._follow_ups:
                    continue
                part, says_something = self._follow_ups[position, at], True
            elif type(part) is Reasoning:
                if is_bound(part) and self._is_before_cut(position):
                    continue
            elif type(part) is not Opaque or part.dialect == self._target.name:
                says_something = True
            content[at] = part
        return replace(whole, parts=content), says_something

    def _is_before_cut(self, position: int) -> bool:
        self._conditions().cut = cut = self._surroundings.cut
        return position < max(cut, self._last_late_result)

    def _add_message(self, position: int) -> None:
        piece, says_something = self._content(position)
        message = self._messages[position]
        is_mixed = message._traits & SYSTEM and message.role != "system"
        if is_mixed and (self._strict or not piece.is_native):
            self._move_system_parts(piece)
            piece, says_something = self._content(position)
        if message._traits & STARTS_TURN:
            if self.conditions:
                self.conditions.pending = []
            if says_something:
                self.turns.append([piece])
            # It is empty, or none of it translates, but the user's turn must not vanish.
            elif all(map(self._is_blank, piece.parts.values())) or self._last_role() != "user":
                self.turns.append([made_up("user", Text(EMPTY_MESSAGE))])
        elif not piece.parts or all(map(self._is_blank, piece.parts.values())):
            return
        elif message.is_note:
            self.turns.append([self._note(piece)])
        elif message.role == "system":
            self._add_to_system(piece)
        else:
            self.turns.append([piece])

    def _move_system_parts(self, piece: Piece) -> None:
        parts = piece.parts.items()
        system: dict[int, Part] = {at: p for at, p in parts if isinstance(p, Text) and p.system}
        for at in system:
            del self._pieces[piece.position].parts[at]
        if system:
            self._add_to_system(replace(piece, role="system", parts=system))

    def _add_to_system(self, piece: Piece) -> None:
        self._conditions()
        self.system.append(piece)

    def _note(self, piece: Piece) -> Piece:
        """A note in its place: as the user's words, for a provider that has no other role there."""
        if not self._strict and (piece.is_native or self._target.takes_notes):
            return piece
        return replace(piece, role="user", is_native=False)

    def _add_step(self, span: range) -> None:
        if self.conditions:
            self.conditions.pending = []
        pieces: list[Piece] = []
        said = traits = 0
        for position in span:
            piece, says_something = self._content(position)
            if piece.parts:
                pieces.append(piece)
            if says_something:
                said = len(pieces)
            traits |= self._messages[position]._traits
        if not said:
            self._fill_silence(span)
            return
        self.turns.append(pieces[:said])  # reasoning is sent only with what it led to
        if traits & CALLS:
            self._add_results(self._calls_with_ids(pieces), span.stop)

    def _calls_with_ids(self, pieces: list[Piece]) -> dict[Place, ToolCall]:
        calls = {}
        for piece in pieces:
            for at, call in piece.parts.items():
                if type(call) is ToolCall:
                    self.calls.append(call)
                    if self._call_ids:
                        call = replace(call, id=self._call_ids[len(self.calls) - 1])
                    calls[piece.position, at] = piece.parts[at] = call
        return calls

    def _fill_silence(self, span: range) -> None:
        """Keep an empty reply's place, if the user spoke on both sides of it."""
        messages, self.minds_neighbours = self._messages, True
        if span.stop == len(messages):
            turn_follows = self._surroundings.turn_follows
        else:
            turn_follows = messages[span.stop]._traits & STARTS_TURN > 0
        if (
            turn_follows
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
        is_one_native = is_one_native and self._pieces[behind].is_native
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
                pieces.append(self._part_of(source[0], {source[1]: result}))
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
        whole = self._pieces[place[0]]
        result, is_native = whole.parts[place[1]], whole.is_native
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
        content = self._content(piece.position)[0].parts
        if not content or min(content) > max(piece.parts):
            piece.parts.update(content)
            self._sent_whole.add(piece.position)
