"""A turn in something large, interleaved with a turn in something small."""

import itertools
import uuid
from functools import partial
from itertools import chain, islice
from random import Random
from time import perf_counter
from zlib import crc32

import numpy

from benchmarks.filling import crowd, filled
from benchmarks.inputs import sdk_turns
from benchmarks.setting import Record
from chatkeep import (
    ChatMemory,
    Image,
    Message,
    MessageWindow,
    Text,
    VectorRecall,
    open_store,
)
from chatkeep_conformance.compare.timing import Timing
from chatkeep_conformance.compare.workload import WINDOW, Shape, invented_turns, take_turn

_DIMENSIONS = 384


def growth(setting):
    """A long transcript, many memories, wide and heavy windows, a long turn, and recall."""
    sizes = setting.sizes
    for backend in setting.backends:
        with setting.place(backend) as place, open_store(place.url) as store:
            for make in (_transcript, _window, _image, _heavy, _steps, _prompts, _recall):
                for case, small, large in make(store, sizes):
                    yield from pair("growth", backend, case, small, large, sizes.pairs)
        yield from _among("growth", setting, backend, sizes.memories)


def million(setting):
    """A turn among a million memories. Writing them takes some minutes a backend."""
    for backend in setting.backends:
        yield from _among("million", setting, backend, setting.sizes.million)


def embed(texts):
    """Stands in for a model, whose own time is not what is measured."""
    generators = (numpy.random.default_rng(crc32(text.encode())) for text in texts)
    return [generator.standard_normal(_DIMENSIONS, numpy.float32) for generator in generators]


def _transcript(store, sizes):
    small = filled(store, "short", WINDOW, 200)
    large = filled(store, "long", WINDOW, sizes.transcript)
    yield f"turn, transcript of {sizes.transcript:,} against 200", _turn(small), _turn(large)


def _window(store, sizes):
    small = filled(store, "narrow", WINDOW, sizes.window)
    large = filled(store, "wide", MessageWindow(sizes.window), sizes.window)
    case = f"window of {sizes.window:,} against 20"
    yield f"two adds, {case}", _adds(small), _adds(large)
    yield f"turn, {case}", _turn(small), _turn(large)


def _image(store, sizes):
    roomy = MessageWindow(100 + 5 * sizes.pairs)  # so that the image stays
    small, large = (filled(store, chat, roomy, 20) for chat in ("plain", "pictured"))
    image = Image(data=Random(0).randbytes(sizes.image_bytes), mime_type="image/png")
    small.add(Message.user("What is this?"), Message.assistant("Nothing."))
    large.add(Message.user([Text("What is this?"), image]), Message.assistant("Noise."))
    case = f"{sizes.image_bytes / 1e6:g} MB image in the window against none"
    yield f"two adds, {case}", _adds(small), _adds(large)
    yield f"turn, {case}", _turn(small), _turn(large)


def _heavy(store, sizes):
    image = Image(data=Random(0).randbytes(sizes.image_bytes), mime_type="image/png")
    small, large = (filled(store, chat, None, 20) for chat in ("light", "heavy"))
    for _ in range(sizes.images):
        large.add(Message.user([Text("What is this?"), image]), Message.assistant("Noise."))
    case = f"two adds, {sizes.images} such images, which outweigh the cache, against none"
    yield case, _adds(small), _adds(large)


def _steps(store, sizes):
    small, large = (ChatMemory(store, chat) for chat in ("brief", "endless"))
    for memory, count in ((small, sizes.window // 10), (large, sizes.window)):
        steps = (turn.step for turn in islice(invented_turns(0, Shape.TOOL_STEP), count))
        memory.add(Message.user("Go on."), *chain.from_iterable(steps))
    case = f"prompt, a turn of {sizes.window:,} tool steps against {sizes.window // 10:,}"
    yield case, lambda _: small.prompt(), lambda _: large.prompt()


def _prompts(store, sizes):
    def taking_turns(chat, earlier):
        memory, numbers = ChatMemory(store, chat), itertools.count()

        def take(turn):
            memory.add(Message.system(f"It is minute {next(numbers)}."), *turn.asked)
            memory.add(*turn.answered)

        for turn in islice(sdk_turns(), earlier):
            take(turn)
        return take

    turns = sizes.window // 2
    case = f"two adds, with no policy and a new system prompt each turn, after {turns:,} against 10"
    yield case, taking_turns("few prompts", 10), taking_turns("many prompts", turns)


def _recall(store, sizes):
    policy = VectorRecall(embed, 3, WINDOW)
    small = filled(store, "recent", policy, 200)
    large = filled(store, "distant", policy, 2 * sizes.recall_turns)
    yield f"turn, recall over {sizes.recall_turns:,} turns against 100", _turn(small), _turn(large)


def _among(section, setting, backend, count):
    """Namespaces share their tables, so the small side has a server of its own."""
    with (
        setting.place(backend) as empty,
        setting.place(backend) as crowded,
        open_store(empty.url) as few,
        open_store(crowded.url) as many,
    ):
        crowd(many, count)
        chat = str(uuid.uuid4())
        small, large = (_turn(filled(store, chat, WINDOW, 200)) for store in (few, many))
        case = f"turn, among {count:,} memories against 1"
        return pair(section, backend, case, small, large, setting.sizes.pairs)


def _turn(memory):
    return partial(take_turn, memory.store, memory.memory_id, policy=memory.policy)


def _adds(memory):
    return lambda turn: (memory.add(*turn.asked), memory.add(*turn.answered))


def pair(section, backend, case, small, large, count):
    """Time turns on two sides, which alternate every ten."""
    times = {"small": [], "large": []}
    sides = [("small", small), ("large", large)]
    turns = sdk_turns(2)
    for _ in range(count // 10 + 1):
        batch = list(islice(turns, 11))
        for side, take in sides:
            take(batch[0])  # wakes this side's server and caches
            for turn in batch[1 : count + 1]:
                started = perf_counter()
                take(turn)
                times[side].append(perf_counter() - started)
        sides.reverse()
    return [Record(section, backend, case, side, Timing.of(times[side])) for side in times]
