"""A conversation as people read it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import typer

from chatkeep.cli.terminal import inert
from chatkeep.messages import Message
from chatkeep.pairing import Place, pair_results
from chatkeep.parts import Media, Part, Reasoning, Text, ToolCall, ToolResult

_COLOURS = {"system": "magenta", "user": "green", "assistant": "cyan", "tool": "yellow"}
_LONGEST_RESULT = 1000
_INDENT = "  "


def print_conversation(messages: Sequence[Message], full: bool = False) -> None:
    """Print each message under a heading. Its text is indented, so it cannot pass for one."""
    pairs = pair_results(messages)
    answers: dict[Place, list[Part]] = defaultdict(list)
    for (index, position), call in pairs.items():
        answers[call].append(messages[index].parts[position])
    for index, message in enumerate(messages):
        lines = [
            line
            for position, part in enumerate(message.parts)
            if (index, position) not in pairs
            for line in _lines(part, answers.get((index, position), ()), full)
        ]
        if lines or not message.parts:
            typer.echo("\n".join([_heading(message), *(_INDENT + line for line in lines), ""]))


def _heading(message: Message) -> str:
    """Who wrote the message, and when."""
    who = "summary" if message.is_summary else message.role
    when = message.created_at.strftime("%Y-%m-%d %H:%M:%S UTC")
    return f"{typer.style(who, _COLOURS[message.role], bold=True)}  {typer.style(when, dim=True)}"


def _lines(part: Part, answers: Sequence[Part], full: bool) -> Iterator[str]:
    if isinstance(part, ToolCall):
        yield from _marked("call ", f"{part.name}({_readable(part.arguments)})", "yellow")
        for answer in answers:
            yield from (_INDENT + line for line in _result(answer, "", full))
        if not answers:
            yield _INDENT + typer.style("(no result)", dim=True)
    elif isinstance(part, ToolResult):
        yield from _result(part, " with no call", full)
    elif isinstance(part, Reasoning):
        yield from (typer.style(line, dim=True) for line in _split(_described(part)))
    else:
        yield from _split(_described(part))


def _result(result: Part, remark: str, full: bool) -> Iterator[str]:
    text = _described(result)
    if not full and len(text) > _LONGEST_RESULT:
        more = len(text) - _LONGEST_RESULT
        text = f"{text[:_LONGEST_RESULT]}... ({more:,} more characters; see --full)"
    failed = isinstance(result, ToolResult) and result.is_error
    label = f"{'error' if failed else 'result'}{remark}: "
    return _marked(label, text, "red" if failed else "yellow")


def _marked(label: str, text: str, colour: str) -> Iterator[str]:
    first, *rest = _split(text)
    yield typer.style(label, colour) + first
    yield from (" " * len(label) + line for line in rest)


def _split(text: str) -> list[str]:
    return inert(text.replace("\r\n", "\n"), keep="\n\t").split("\n")


def _described(part: Part) -> str:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, ToolResult):
        return "\n".join(map(_described, part.content))
    if isinstance(part, Reasoning):
        return f"(thinking) {part.text}".rstrip()
    if isinstance(part, Media):
        source = f"{len(part.data):,} bytes" if part.data is not None else part.url or part.file_id
        facts = filter(None, (type(part).__name__.lower(), part.name, part.mime_type, source))
        return f"[{', '.join(fact[:200] for fact in facts)}]"
    return f"[{msgspec.json.encode(part).decode()[:200]}]"


def _readable(arguments: str) -> str:
    """A call's arguments with their escapes undone, if they are JSON."""
    try:
        return json.dumps(json.loads(arguments), ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments
