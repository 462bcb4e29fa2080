"""The default counter against real tokenizers, and the counters that use one."""

import subprocess
import sys

import pytest
import tokenizers

from chatkeep import (
    ChatMemory,
    ConfigError,
    File,
    Image,
    Message,
    Reasoning,
    TokenWindow,
    ToolCall,
    estimate_tokens,
    models,
    open_store,
)
from chatkeep.models import HuggingFaceCounter, TiktokenCounter
from tests.models.samples import ENCODINGS, HUB_TOKENIZERS, ratios, tiktoken_counter
from tests.models.tiny import write_model


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_default_counter_errs_high_against_tiktoken(encoding):
    counter = tiktoken_counter(encoding)
    found = ratios(counter)
    assert {kind: ratio for kind, ratio in found.items() if ratio < 1} == {}
    assert max(found[kind] for kind in ("English", "Python", "JSON")) < 2
    for text in ["a", "ok", "No", "I", "7", "é", "好", "🙂", "\n", "e e e e e", "t,h,e", "1 2 3"]:
        assert estimate_tokens(Message.user(text)) >= counter(Message.user(text))


@pytest.mark.model
@pytest.mark.parametrize("name", HUB_TOKENIZERS)
def test_the_default_counter_errs_high_against_hub_tokenizers(name):
    low = {kind for kind, ratio in ratios(HuggingFaceCounter(name)).items() if ratio < 1}
    assert low == ({"Hebrew", "Tamil", "Vietnamese"} if name.endswith("gpt2") else set())


@pytest.fixture(params=["default", "tiktoken", "tokenizers"])
def counter(request, tmp_path):
    if request.param == "tokenizers":
        return HuggingFaceCounter(write_model(tmp_path))
    return tiktoken_counter("gpt-4o") if request.param == "tiktoken" else estimate_tokens


LONG = "cat dog " * 5000


@pytest.mark.parametrize(
    "message",
    [
        Message.user(["", LONG]),
        Message.assistant(tool_calls=[ToolCall("1", "f", {"text": LONG})]),
        Message.assistant(Reasoning(LONG)),
        Message.tool("1", LONG),
        Message.user(File(LONG.encode(), "text/csv")),
        Message.user(File(LONG.encode(), "application/json")),
        Message.tool("1", [Image(url="https://example.com/a.png")] * 7),
    ],
    ids=["text", "arguments", "reasoning", "result", "csv", "json", "images"],
)
def test_every_part_that_is_sent_is_counted(counter, message):
    assert 10_000 <= counter(message) < 25_000


def test_a_counter_drives_a_window(counter):
    limit = 3 * counter(Message.user("cat dog"))
    memory = ChatMemory(open_store("memory://"), "k", TokenWindow(limit, counter))
    memory.add(*[Message.user("cat dog") for _ in range(9)])
    assert len(memory.messages()) == 3


def test_tiktoken_takes_special_tokens_and_endless_runs_as_text():
    counter = tiktoken_counter("o200k_base")
    assert counter.count_text("Hello, world") == 3
    assert counter.count_text("<|endoftext|>") > 1
    assert counter.count_text("x" * 2**21) == 2**18
    assert counter == tiktoken_counter("gpt-4o") != tiktoken_counter("gpt-4")


def test_a_tokenizer_counts_the_same_however_it_is_given(tmp_path):
    path = write_model(tmp_path) / "tokenizer.json"
    given = tokenizers.Tokenizer.from_file(str(path))
    resaved = tmp_path / "resaved.json"
    resaved.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    for source in (tmp_path, str(tmp_path), path, resaved, given):
        assert HuggingFaceCounter(source).count_text("cat dog fish cat") == 4
    assert given.truncation is not None


def test_a_wrong_model_is_a_config_error(tmp_path):
    (tmp_path / "broken.json").write_text("{")
    for make, source, cause in [
        (TiktokenCounter, "o200k", "did you mean 'o200k_base'"),
        (TiktokenCounter, 5, "not int"),
        (HuggingFaceCounter, None, "not NoneType"),
        (HuggingFaceCounter, tmp_path, "has no tokenizer.json"),
        (HuggingFaceCounter, str(tmp_path / "missing"), "neither a folder nor"),
        (HuggingFaceCounter, tmp_path / "broken.json", "cannot be loaded"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            make(source)


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        ("TiktokenCounter", "tiktoken", "tiktoken"),
        ("HuggingFaceCounter", "tokenizers", "tokenizers"),
        ("OnnxEmbedder", "onnxruntime", "embeddings"),
        ("OpenAISummarizer", "openai", "openai"),
    ],
)
def test_a_missing_library_names_its_extra(monkeypatch, name, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ConfigError, match=rf"chatkeep\[{extra}\]"):
        getattr(models, name)("any")


def test_importing_the_package_imports_no_model_library():
    heavy = {"numpy", "onnxruntime", "openai", "tiktoken", "tokenizers", "huggingface_hub"}
    code = "import sys, chatkeep.models; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
