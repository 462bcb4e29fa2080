import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from rich.pretty import pretty_repr

from chatkeep import (
    ConfigError,
    Message,
    MessageWindow,
    Summary,
    SummaryBuffer,
    TimeWindow,
    TokenWindow,
    TurnWindow,
    VectorRecall,
)
from chatkeep.config import load_config
from tests.backends import PERSISTENT

URL = "memory://"
FILE = 'url = "memory://é"\nnamespace = "shop"\nttl = 60\n\n[policy]\nmessages = 20\n'


@pytest.fixture
def toml(tmp_path):
    def write(content):
        path = tmp_path / "chatkeep.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_every_place_gives_the_same_settings(toml, monkeypatch):
    settings = {"url": "memory://é", "namespace": "shop", "ttl": 60, "policy": {"messages": 20}}
    configs = [
        load_config("memory://é?namespace=shop&ttl=60&policy=messages=20"),
        load_config(toml(FILE)),
        load_config(str(toml("\ufeff" + FILE.replace("\n", "\r\n").replace("ttl", "TTL")))),
        load_config(settings),
        load_config(**settings | {"policy": MessageWindow(20)}),
    ]
    monkeypatch.setenv("CHATKEEP_CONFIG", str(toml(FILE)))
    configs.append(load_config())
    monkeypatch.setenv("CHATKEEP_CONFIG", "")
    for name, value in (settings | {"policy": "messages:20"}).items():
        monkeypatch.setenv(f"CHATKEEP_{name.upper()}", str(value))
    configs.append(load_config())
    for config in configs:
        with config.open_store() as store:
            found = config.url, store.namespace, store.ttl, repr(config.memory(store, 1).policy)
        assert found == ("memory://é", "shop", 60, "MessageWindow(limit=20)")


def test_the_order_of_precedence(monkeypatch):
    def namespace(*source, **settings):
        return load_config(*source, **settings).options.get("namespace")

    file = {"url": f"{URL}?namespace=file-url"}
    assert namespace(file) == "file-url"
    assert namespace(file, url=URL) is None
    file["namespace"] = "file"
    assert namespace(file) == namespace(file, url=URL) == "file"
    monkeypatch.setenv("CHATKEEP_URL", f"{URL}?namespace=variable-url")
    assert namespace(file) == "variable-url"
    monkeypatch.setenv("CHATKEEP_NAMESPACE", "variable")
    assert namespace(file) == namespace(URL) == namespace(file, namespace=None) == "variable"
    assert namespace(f"{URL}?namespace=argument-url") == "argument-url"
    assert namespace(f"{URL}?namespace=argument-url", namespace="argument") == "argument"


def test_secrets_come_from_the_environment_and_are_never_shown(monkeypatch):
    monkeypatch.setenv("CHATKEEP_PASSWORD", "p@ss/w?rd&")
    monkeypatch.setenv("CHATKEEP_DB_URL", "redis://:hunter2@cache:1/0?ttl=5")
    monkeypatch.setenv("HOST", "db:5432")
    config = load_config({"url": "postgresql://app:${CHATKEEP_PASSWORD}@${HOST}/chat"})
    assert config.url == "postgresql://app:p%40ss%2Fw%3Frd%26@db:5432/chat"
    config = load_config({"url": "${CHATKEEP_DB_URL}", "encryption_keys": "k:hunter2"})
    assert (config.url, config.options["ttl"]) == ("redis://:hunter2@cache:1/0", "5")
    assert "hunter2" not in repr(config) + pretty_repr(config)


def test_a_misspelt_variable_is_refused_but_other_programs_are_not(monkeypatch):
    for name in "PORT", "SERVICE_HOST", "PORT_80_TCP", "TEST_CACHE", "CHAT_MODEL", "SEED":
        monkeypatch.setenv(f"CHATKEEP_{name}", "x")
    assert load_config(URL).options == {}
    monkeypatch.setenv("CHATKEEP_NAMESPCE", "x")
    with pytest.raises(ConfigError, match="did you mean CHATKEEP_NAMESPACE"):
        load_config(URL)


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("none", None),
        ("Turns = 3, keep = 2", TurnWindow(3, keep=2)),
        ("messages=9,age=60", TimeWindow(60) & MessageWindow(9)),
        ("tokens=9,counter=builtins:id,overflow=allow", TokenWindow(9, id, overflow="allow")),
        ("summarizer=builtins:max", Summary(max)),
        ("summarizer=builtins:max,tokens=9", SummaryBuffer(max, 9)),
        ("embedder=builtins:id,recall=2,turns=3", VectorRecall(id, 2, TurnWindow(3))),
    ],
)
def test_policies(text, policy):
    assert repr(load_config(URL, policy=text).policy) == repr(policy)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no store is named"),
        ("url = 5", "url must be text"),
        ("url = memory://", r"chatkeep.toml: it is not valid TOML.*line 1"),
        (FILE.encode("utf-16"), "not UTF-8"),
        ('url = "${UNSET_PASSWORD}"', "UNSET_PASSWORD} is used, but"),
        ('url = "memory://${NAME:-chat}"', "shell's defaults are not read"),
        ('encryption_keys = ["a", "b"]\n' + FILE, "with commas between"),
        ('url = "memory://?histroy=1"', "'histroy'; did you mean 'history'"),
        ('url = "memory://?ttl=5&polcy="', "did you mean 'policy'"),
        ('url = "sqlite:///chat.db?Dialect=gemini"', "did you mean 'dialect'"),
        ('url = "sqlit:///chat.db"', "did you mean 'sqlite'"),
        (
            'serialiser = "json"\n' + FILE,
            "chatkeep.toml: unknown setting.*did you mean 'serializer'",
        ),
        ('serializer = "jsno"\n' + FILE, "did you mean 'json'"),
        ('dialect = "antropic"\n' + FILE, "did you mean 'anthropic'"),
        ('history = "maybe"\n' + FILE, "true or false"),
        ('URL = "memory://"\n' + FILE, "given twice"),
        (FILE.replace("60", '"soon"'), "ttl must be"),
        (FILE.replace("messages", "mesages"), "did you mean 'messages'"),
        (FILE.replace("20", "0"), "at least 1"),
        (FILE.replace("20", "true"), "whole number"),
        (FILE + "turns = 3\nkeep = 2", "exactly one of"),
        (FILE + "recall = 3", "needs embedder"),
        (FILE + 'summarizer = "no.such:thing"', "can be imported"),
        (FILE + 'summarizer = "builtins:max"', "alone, or with tokens"),
        ('url = "memory://"\npolicy = 20', "like 'messages=20'"),
        ('url = "memory://"\npolicy = "turns=1,turns=2"', "each key once"),
    ],
)
def test_mistakes_are_named(toml, content, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(toml(content)).open_store()


def test_one_config_serves_sync_and_asyncio(tmp_path):
    url = f"sqlite:///{tmp_path}/chat.db"
    config = load_config(url, policy="turns=1", dialect="gemini", history="yes")

    async def add():
        async with config.open_async_store() as store:
            await config.memory(store, "a").add(Message.user("x"), Message.user("y"))

    asyncio.run(add())
    with config.open_store() as store:
        memory = config.memory(store, "a")
        assert memory.prompt() == {"contents": [{"role": "user", "parts": [{"text": "y"}]}]}
        assert [message.text for message in memory.history()] == ["x", "y"]


@pytest.mark.parametrize("backend", PERSISTENT)
def test_the_example_app_runs_unchanged(backend, fresh_url, monkeypatch, tmp_path):
    monkeypatch.setenv("CHATKEEP_URL", fresh_url(backend))
    app = Path(__file__).parents[1] / "examples" / "any_backend" / "app.py"
    replies = [
        subprocess.check_output([sys.executable, app, "ada", *said], text=True, cwd=tmp_path)
        for said in (["one", "two", "three"], ["four"])
    ]
    assert replies[1] == "I remember: two, three, four\n"
    assert list(tmp_path.glob("chat.db")) == []


def test_a_setting_below_the_policy_is_refused_even_if_that_is_overridden(toml, monkeypatch):
    monkeypatch.setenv("CHATKEEP_URL", URL)
    with pytest.raises(ConfigError, match="namespace is inside the policy"):
        load_config(toml('[policy]\nturns = 1\nnamespace = "shop"'), policy="none")


def test_a_whole_url_from_the_environment_is_not_escaped(monkeypatch):
    monkeypatch.setenv("BASE", URL)
    assert load_config({"url": "${BASE}?namespace=a@b"}).url == URL


def test_a_url_in_the_variable_for_a_file(monkeypatch):
    monkeypatch.setenv("CHATKEEP_CONFIG", URL)
    with pytest.raises(ConfigError, match="goes in CHATKEEP_URL"):
        load_config()


def test_a_module_that_fails_as_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "needs_a_key.py").write_text("{}['API_KEY']")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match="KeyError: 'API_KEY'"):
        load_config(URL, policy="summarizer=needs_a_key:summarize")
