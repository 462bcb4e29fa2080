"""The ONNX embedder, on a tiny model and on the real one."""

import itertools
import json

import numpy as np
import pytest

from chatkeep import (
    ChatMemory,
    ConfigError,
    InvalidInputError,
    Message,
    MessageWindow,
    VectorRecall,
    open_store,
)
from chatkeep.models import OnnxEmbedder
from tests.models.samples import DATA
from tests.models.tiny import write_model


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path)


def test_vectors_are_the_mean_of_real_tokens_at_length_one_and_in_order(folder):
    texts = ["dog", "cat cat cat dog dog dog dog", "", "fish " * 300 + "cat"] * 50
    expected = [[0, 1, 0], [0.6, 0.8, 0], [0, 0, 0], [0, 0, 1]] * 50
    embed = OnnxEmbedder(folder)
    np.testing.assert_allclose(embed(texts), expected, atol=1e-6)
    assert embed([]).shape == (0, 3)
    assert embed(["\ud800"]).shape == (1, 3)


def test_pooling_and_length_are_options(folder):
    assert OnnxEmbedder(folder, pooling="cls")(["dog cat cat"]).tolist() == [[0, 1, 0]]
    assert OnnxEmbedder(folder, max_tokens=4)(["cat cat cat cat dog"]).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("texts", ["cat", [b"cat"], [None], None])
def test_only_a_list_of_text_is_taken(folder, texts):
    with pytest.raises(InvalidInputError, match="list of str"):
        OnnxEmbedder(folder)(texts)


def test_a_wrong_model_fails_when_it_is_loaded(folder):
    with pytest.raises(ConfigError, match="unknown pooling"):
        OnnxEmbedder(folder, pooling="max")
    with pytest.raises(ConfigError, match=r"has no other\.onnx"):
        OnnxEmbedder(folder, file="other.onnx")
    with pytest.raises(ConfigError, match="wants pixel_values"):
        OnnxEmbedder(write_model(folder, b"pixel_values"))
    (folder / "model.onnx").write_text("version 1, a pointer to a large file")
    with pytest.raises(ConfigError, match="cannot be loaded"):
        OnnxEmbedder(folder)


def test_it_recalls_a_turn(folder):
    memory = ChatMemory(open_store("memory://"), "k", VectorRecall(OnnxEmbedder(folder), 1, 1))
    for text in ("cat", "dog dog", "fish", "dog"):
        memory.add(Message.user(text))
    assert [m["content"] for m in memory.prompt()["messages"]] == ["dog dog", "dog"]


TOPICS = """
volcanoes, compound interest, sourdough bread, the Roman Empire, electric cars, chess openings,
sleep, jazz, vaccines, dog training, tax returns, black holes, house plants, marathon shoes, SQL
indexes, wedding speeches, coffee roasting, the offside rule, learning languages, job
interviews, tides, mortgages, film editing, knitting, air travel
"""
ASKS = [
    ("Can you explain {} simply?", "The simplest way into {} is one everyday example."),
    ("What do people get wrong about {}?", "Most myths about {} come from outdated advice."),
    ("Give me a quiz question on {}.", "Here is one: what changed {} most in the last century?"),
    ("Is there a good podcast about {}?", "Several shows cover {}; begin with a short episode."),
    (
        "Write a haiku about {}.",
        "Morning light arrives, thinking quietly of {}, the kettle is warm.",
    ),
    ("I read an article on {} today.", "What stood out to you about {}?"),
    ("How would you teach {} to a child?", "Turn {} into a story with a game at the end."),
    ("List three terms used in {}.", "A glossary of {} would be a better start than three terms."),
    ("What is the history of {}?", "The story of {} is longer than most people expect."),
    ("Why should anyone care about {}?", "Because {} touches daily life in small ways."),
    ("Suggest a title for an essay on {}.", "Try: A second look at {}."),
    ("What will happen to {} in ten years?", "Forecasts about {} are rarely right."),
    ("Tell me a joke about {}.", "I had one about {}, but it needs work."),
    ("My friend keeps talking about {}.", "Ask what first drew them to {}."),
    ("Summarise the debate around {}.", "Experts on {} disagree mostly about the evidence."),
    ("Which museum covers {}?", "Large city museums often have a room on {}."),
    ("How long does it take to understand {}?", "A weekend is enough for the basics of {}."),
    ("Draft a tweet about {}.", "Today I learned something surprising about {}."),
    ("Is there any maths in {}?", "A little arithmetic goes a long way in {}."),
    ("Let's change the subject to {}.", "Gladly. Where shall we start with {}?"),
]


@pytest.mark.model
def test_a_fact_told_500_turns_earlier_comes_back_for_a_reworded_question():
    facts = json.loads((DATA / "facts.json").read_text("utf-8"))
    topics = [" ".join(topic.split()) for topic in TOPICS.split(",")]
    turns = [(fact, "Thanks, I'll remember that.") for fact, _ in facts]
    turns += [(q.format(t), a.format(t)) for (q, a), t in itertools.product(ASKS, topics)]
    assert (len(facts), len(turns)) == (50, 550)

    def facts_found(policy):
        memory = ChatMemory(open_store("memory://"), "k", policy)
        for said, answered in turns:
            memory.add(Message.user(said), Message.assistant(answered))
        found = 0
        for fact, question in facts:
            memory.add(Message.user(question))
            found += any(message["content"] == fact for message in memory.prompt()["messages"])
            memory.rewind()
        return found

    recalled = facts_found(VectorRecall(OnnxEmbedder(), 4, MessageWindow(10)))
    print(f"recalled {recalled} of 50")
    assert recalled >= 45
    assert facts_found(MessageWindow(10)) == 0
