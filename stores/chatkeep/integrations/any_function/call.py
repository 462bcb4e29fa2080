"""One call of a model function, from the question to the stored reply."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from chatkeep import ConfigError, ConflictError, InvalidInputError, Message, Turn
from chatkeep.integrations.conversation import Conversation, unwrapped
from chatkeep.integrations.matching import is_answer, is_question, last_index
from chatkeep.integrations.run import Run


class ModelFunction:
    """A user's function, and what can be told of it without calling it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call = function
        # An SDK's method may be async under a sync decorator.
        layers = (function, inspect.unwrap(function), type(function).__call__)
        self.is_async = any(
            inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in layers
        )
        self.yields = inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)
        self.returns_text = False
        with suppress(ValueError):  # not every callable has a signature
            self.returns_text = inspect.signature(function).return_annotation in (str, "str")


class Call:
    """A question, and the function that answers it."""

    _run: Run

    def __init__(
        self,
        conversation: Conversation,
        function: ModelFunction,
        asked: list[Message],
        request_id: str | None,
        options: dict[str, Any],
        strict: bool,
    ) -> None:
        self._conversation, self._function = conversation, function
        self._asked, self._request_id = asked, request_id
        self._options, self._strict = options, strict
        self._stored_answer: list[Message] = []  # an earlier attempt's, which stands

    def make(self) -> Any:
        """Call a sync function, on a sync store."""
        arguments = self._conversation.run(self._ask)
        if (text := self._repeated_text()) is not None:
            return text
        result = self._function.call(**arguments)
        is_stream = _is_stream(result)
        if inspect.isawaitable(result) or (is_stream and not isinstance(result, Iterable)):
            if inspect.iscoroutine(result):
                result.close()
            raise ConfigError("the function under remember is async, so write it with async def")
        if is_stream:
            return self._stream(result)
        self._conversation.run(self._store, result)
        return result

    async def amake(self) -> Any:
        """Call any function, on any store, without blocking the event loop."""
        arguments = await self._conversation.wait(self._ask)
        if (text := self._repeated_text()) is not None:
            return text
        if self._function.is_async:
            result = self._function.call(**arguments)
        else:
            result = await asyncio.to_thread(self._function.call, **arguments)
        if inspect.isawaitable(result):
            result = await result
        elif not self._function.is_async and _is_stream(result) and isinstance(result, Iterable):
            # Some streams can be iterated both ways, and work only in that of their call.
            result = _sync_only(result)
        if _is_stream(result):
            return self._astream(result)
        await self._conversation.finish(self._store, result)
        return result

    async def _ask(self) -> dict[str, Any]:
        """The function's arguments."""
        self._run = run = await Run.read(self._conversation)
        await run.ask(self._asked, self._request_id)
        replies = run.turn.replies if run.holds_question else run.later_replies
        other = last_index(replies, lambda message: not is_answer(message))
        start = 0 if other is None else other + 1
        if replies[start:] and not (start and replies[start - 1].tool_calls):
            self._stored_answer = replies[start:]
            if run.holds_question:  # the model is asked as it was before it answered
                asked = [m for m in run.turn.question if is_question(m)] or run.turn.question
                run.resume([*asked, *replies[:start]][-1])
        return _combined(await run.prompt(self._strict), self._options)

    def _repeated_text(self) -> str | None:
        """The stored answer of a repeated request, if the function would have returned text."""
        if self._stored_answer and self._function.returns_text:
            return "".join(message.text for message in self._stored_answer)
        return None

    async def _store(self, reply: Any) -> None:
        if reply is None:
            raise InvalidInputError("the function under remember must return the model's reply")
        replies = reply if isinstance(reply, list | tuple) else [reply]
        if replies and not self._stored_answer:
            await self._run.add(replies)

    def _stream(self, source: Iterable[Any]) -> Generator[Any, None, None]:
        turn = unwrapped(self._run.turn)
        assert isinstance(turn, Turn)
        with self._unless_cleared():
            yield from source if self._stored_answer else turn.stream(source)

    async def _astream(self, source: Any) -> AsyncGenerator[Any, None]:
        turn = unwrapped(self._run.turn)
        if self._stored_answer:
            relayed = _passed_on(source)
        else:
            relayed = turn.astream(source) if isinstance(turn, Turn) else turn.stream(source)
        with self._unless_cleared():
            async with aclosing(relayed) as chunks:
                async for chunk in chunks:
                    yield chunk

    @contextmanager
    def _unless_cleared(self) -> Iterator[None]:
        """A reply is the caller's even if the memory was cleared while it came."""
        try:
            yield
        except ConflictError:
            if not self._run.is_cleared:
                raise


def _is_stream(result: object) -> bool:
    if isinstance(result, (Iterator, AsyncIterable)):
        return True
    # A pydantic object can be iterated too, and is slow to say that it lacks an attribute.
    holder = type(result) if hasattr(result, "model_dump") else result
    # boto3's stream can be iterated and closed, but is no iterator.
    return isinstance(result, Iterable) and hasattr(holder, "close")


def _sync_only(source: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from source
    finally:
        if close := getattr(source, "close", None):
            close()


async def _passed_on(source: Any) -> AsyncGenerator[Any, None]:
    if isinstance(source, AsyncIterable):
        async for chunk in source:
            yield chunk
    else:
        end = object()
        while (chunk := await asyncio.to_thread(next, source, end)) is not end:
            yield chunk


def _combined(prompt: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The prompt with the caller's own arguments. Gemini's system prompt joins their `config`."""
    arguments = {**prompt, **options}
    if "config" in prompt and "config" in options:
        config = options["config"] or {}
        own = {key: value for key, value in dict(config).items() if value is not None}
        arguments["config"] = {**prompt["config"], **own}
    return arguments
