"""Stores that change an id or a message on its way in."""

import os
import re
import unicodedata
import zlib
from datetime import UTC, datetime
from urllib.parse import unquote

from msgspec.structs import replace

from chatkeep import Message, Reasoning, Text, ToolCall, ToolResult
from chatkeep.serializers import dumps
from tests.kit.broken.registry import breaks
from tests.kit.correct_stores import Blobs


def keyed(name, clause, key):
    """A store that files memories under `key(id)`."""
    breaks(clause)(type(name, (Blobs,), {"key": lambda _, memory_id: key(str(memory_id))}))


def rewriting(name, clause, rewrite):
    """A store that saves `rewrite(messages)`."""
    breaks(clause)(type(name, (Blobs,), {"encode": lambda _, messages: dumps(rewrite(messages))}))


def altering(name, clause, changes):
    """A store that saves each message with the fields `changes(message)`."""
    rewriting(name, clause, lambda messages: [replace(m, **changes(m)) for m in messages])


def altering_parts(name, clause, kind, changes):
    def parts(message):
        return tuple(replace(p, **changes(p)) if isinstance(p, kind) else p for p in message.parts)

    altering(name, clause, lambda message: {"parts": parts(message)})


def editing_text(name, clause, edit):
    altering_parts(name, clause, Text, lambda part: {"text": edit(part.text)})


def editing_values(name, kind, edit):
    def changes(message):
        return {
            "metadata": {k: edit(v) if type(v) is kind else v for k, v in message.metadata.items()}
        }

    altering(name, "content.metadata", changes)


keyed("FoldsCase", "ids.distinct", str.lower)
keyed("IgnoresTrailingSpace", "ids.distinct", str.rstrip)
keyed("NormalisesAccents", "ids.distinct", lambda key: unicodedata.normalize("NFC", key))
keyed("StopsAtNul", "ids.distinct", lambda key: key.partition("\0")[0])
keyed("ReplacesSlashes", "ids.distinct", lambda key: key.replace("/", "_"))
keyed("TreatsIdsAsPaths", "ids.distinct", os.path.normpath)
keyed("DecodesPercentSigns", "ids.distinct", unquote)
keyed(
    "EquatesEmoji", "ids.distinct", lambda key: re.sub("[\U00010000-\U0010ffff]", "\U0001f600", key)
)
keyed("ParsesNumbers", "ids.distinct", lambda key: int(key) if re.fullmatch("[0-9]+", key) else key)
keyed("UsesAShortHash", "ids.distinct", lambda key: zlib.crc32(key.encode()))
keyed("TruncatesIds", "ids.long", lambda key: key[:768])

rewriting("KeepsAThousand", "contract.order", lambda messages: messages[-1000:])
rewriting("LosesAFullLastBatch", "contract.order", lambda ms: ms if len(ms) % 500 else ms[:-500])
rewriting("KeepsTenThousand", "contract.order", lambda messages: messages[:10_000])
rewriting(
    "SortsPositionsAsText",
    "contract.order",
    lambda messages: [messages[at] for at in sorted(range(len(messages)), key=str)],
)
rewriting("DropsEqualMessages", "contract.repeats", lambda messages: list(dict.fromkeys(messages)))
rewriting("OneRowPerMessageId", "contract.repeats", lambda ms: list({m.id: m for m in ms}.values()))
rewriting("SortsByTime", "content.identity", lambda ms: sorted(ms, key=lambda m: m.created_at))
rewriting(
    "PutsSystemFirst", "content.as_given", lambda ms: sorted(ms, key=lambda m: m.role != "system")
)
rewriting("DropsEmptyMessages", "content.as_given", lambda ms: [m for m in ms if m.parts])
rewriting("DropsOpenCalls", "content.tools", lambda ms: ms[:-1] if ms and ms[-1].tool_calls else ms)

altering("MakesNewIds", "content.identity", lambda _: {"id": os.urandom(8).hex()})
altering(
    "RoundsTimesToMilliseconds",
    "content.identity",
    lambda m: {
        "created_at": m.created_at.replace(microsecond=m.created_at.microsecond // 1000 * 1000)
    },
)
altering(
    "DropsToolMetadata", "content.metadata", lambda m: {"metadata": {}} if m.role == "tool" else {}
)
altering(
    "KeepsTimesAsFloats",
    "content.identity",
    lambda m: {"created_at": datetime.fromtimestamp(m.created_at.timestamp(), UTC)},
)
altering(
    "UnescapesDotsInKeys",
    "content.metadata",
    lambda m: {"metadata": {k.replace("\uff0e", "."): v for k, v in m.metadata.items()}},
)
altering("ForgetsWhereItWasCut", "eviction.cut_is_kept", lambda _: {"ends_cut": False})
altering("ForgetsSummaryMarks", "policies.summaries", lambda _: {"is_summary": False})
altering("ForgetsNativeBodies", "content.dialects", lambda _: {"native": None})
altering(
    "KeepsOnlyTheFirstCall",
    "pairing.parallel_calls",
    lambda m: {"parts": m.tool_calls[:1]} if m.tool_calls else {},
)
altering_parts("DropsErrorFlags", "content.tools", ToolResult, lambda _: {"is_error": False})
altering_parts("FillsEmptyCallIds", "pairing.unusable_ids", ToolCall, lambda p: {"id": p.id or "1"})
altering_parts(
    "ReformatsArguments",
    "content.tools",
    ToolCall,
    lambda p: {"arguments": p.arguments.replace(": ", ":")},
)
altering_parts(
    "TurnsSignaturesIntoText",
    "content.parts",
    Reasoning,
    lambda p: {"signature": p.signature.decode("latin-1")} if type(p.signature) is bytes else {},
)
editing_text("StripsNul", "content.text", lambda text: text.replace("\0", ""))
editing_text("TranslatesLineEnds", "content.text", lambda text: text.replace("\r\n", "\n"))
editing_text("TruncatesAt64Kilobytes", "content.large", lambda text: text[:65_535])
editing_text("TruncatesAt16Mebibytes", "content.large", lambda text: text[: 16 * 1024 * 1024])
editing_values("KeepsIntegersAsDoubles", int, lambda value: int(float(value)))
editing_values("KeepsBooleansAsIntegers", bool, int)
editing_values(
    "KeepsWholeFloatsAsIntegers", float, lambda value: int(value) if value == 1 else value
)


altering("RestampsOnWrite", "policies.time", lambda _: {"created_at": Message.user("").created_at})
