"""Each importer, export and copy, in the process and on `memory://`, where only our time shows."""

import asyncio
import io
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import exports
from benchmarks.sections.width import SMALL
from chatkeep import aio, open_store, transfer
from chatkeep.transfer import aio as async_transfer
from chatkeep_conformance.compare.workload import earlier_messages

_EMPTY = "memory://"


def transfers(size):
    """Yield `(case, prepare)` for `size` messages: in one conversation, and in short ones."""
    said = [{"role": m["role"], "content": m["content"]} for m in earlier_messages(size)]
    length = SMALL // 2
    shapes = {
        "one conversation": {"chat": said},
        f"conversations of {length}": {
            f"chat{at}": said[at : at + length] for at in range(0, size, length)
        },
    }
    for shape, chats in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            for case, call in _calls(chats, Path(folder)):
                yield f"{case}, {shape}", partial(partial, _checked, call, len(chats))


def _calls(chats, folder):
    for name, write in exports.FILES.items():
        yield f"import {name}", partial(_import, write(chats).encode())
    for system in (*exports.TABLES, "langgraph"):
        path = folder / f"{system}.db"
        if system == "langgraph":
            exports.write_checkpoints(chats, path)
        else:
            exports.write_table(system, chats, path)
        read = partial(transfer.import_from, system, f"sqlite:///{path}")
        yield f"import from {system}", partial(_into_new_store, read)
    with open_store(_EMPTY) as source:
        transfer.import_file(io.BytesIO(exports.FILES["JSON Lines"](chats).encode()), source)
        transfer.export(source, own := io.BytesIO())
        yield "import an export", partial(_import, own.getvalue())
        yield "import an export, asyncio", lambda: asyncio.run(_import_async(own.getvalue()))
        yield "export", lambda: transfer.export(source, io.BytesIO())
        yield "export in a dialect", lambda: transfer.export(source, io.BytesIO(), dialect="gemini")
        yield "copy", partial(_into_new_store, partial(transfer.copy, source))


def _import(data):
    return _into_new_store(partial(transfer.import_file, io.BytesIO(data)))


async def _import_async(data):
    async with aio.open_store(_EMPTY) as store:
        return await async_transfer.import_file(io.BytesIO(data), store)


def _into_new_store(fill):
    with open_store(_EMPTY) as store:
        return fill(store)


def _checked(call, conversations):
    report = call()
    if not report.ok or report.counts[transfer.Status.WRITTEN] != conversations:
        raise RuntimeError(f"a transfer went wrong: {report}")
