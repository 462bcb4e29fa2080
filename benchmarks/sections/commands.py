"""Whole processes: each command on a small and a large store, and the cost of importing."""

import os
import subprocess
import sys
from collections import defaultdict
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter

from benchmarks.inputs import mixed
from benchmarks.sections.transfers import transfers
from benchmarks.sections.width import SMALL, both_sizes
from benchmarks.setting import Record
from chatkeep import open_store
from chatkeep_conformance.compare.timing import Timing

_CHATKEEP = Path(sys.executable).with_name("chatkeep")
_PEER = "from langchain_community.chat_message_histories import SQLChatMessageHistory"


def commands(setting):
    """On SQLite, with one conversation of the stated size and a tenth as many small ones.

    Then each kind of transfer, without the cost of a process or a database.
    """
    yield from both_sizes("commands", "sqlite", partial(_commands, setting), setting)
    yield from both_sizes("transfers", "", transfers, setting)


def imports(setting):
    """Import times, without the interpreter's own start, and the whole of `chatkeep --help`."""
    times = defaultdict(list)
    for _ in range(setting.sizes.rounds + 1):
        for statement in ("import chatkeep", "from chatkeep import *", _PEER):
            timed = f"from time import perf_counter as t; at = t(); {statement}; print(t() - at)"
            times[statement].append(float(_run(sys.executable, "-c", timed)))
        started = perf_counter()
        _run(_CHATKEEP, "--help")
        times["chatkeep --help"].append(perf_counter() - started)
    for case, (_, *taken) in times.items():  # the first run compiles
        kind = "peer" if case == _PEER else "chatkeep"
        yield Record("imports", "", f"`{case}`", kind, Timing.of(taken), kind)


def _commands(setting, size):
    with setting.place("sqlite") as place, open_store(place.url) as store:
        url, export, numbers = place.url, place.folder / "export.jsonl", count()
        store.update_messages("long", mixed(size))
        for number in range(size // 10):
            store.update_messages(number, mixed(SMALL))

        def new_store():
            return f"sqlite:///{place.folder / str(next(numbers))}.db"

        def doomed():
            store.update_messages("doomed", mixed(size))
            return "doomed"

        lines = {
            "ls": [url],
            "show": [url, "long"],
            "export": [url, "--output", export],
            "import": [export, new_store],
            "copy": [url, new_store],
            "rewrite": [url],
            "rm": [url, doomed],
            "purge": [url],
            "health": [url],
            "schema": [url],
        }
        for name, words in lines.items():

            def prepare(name=name, words=words):
                return partial(_run, _CHATKEEP, name, *(w() if callable(w) else w for w in words))

            yield f"chatkeep {name}", prepare


def _run(*command):
    # No setting of the user's may point a command at their own store.
    env = {name: value for name, value in os.environ.items() if not name.startswith("CHATKEEP_")}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(f"{command[1]} failed: {done.stderr}")
    return done.stdout
