import io
import json
import re
import socket
import sqlite3
import time
from contextlib import closing

import pytest

from chatkeep import ChatMemory, Image, Message, MessageWindow, Reasoning, ToolCall, open_store
from tests.transfer.memories import contents, damage, fill, say, texts

URL = "sqlite:///chat.db"
HOSTILE = "\x1b]0;x\x07\x9b2J\r\u202e\x7f[red]x[/] [/oops] {0} :smile:"
SPELT_OUT = r"\x1b]0;x\x07\x9b2J\r\u202e\x7f[red]x[/] [/oops] {0} :smile:"


@pytest.fixture
def store(chatkeep):
    with open_store(URL) as store:
        yield store


@pytest.mark.parametrize("url", [URL, "file://chats", "leveldb://chats"])
def test_commands_that_read_make_no_database(chatkeep, tmp_path, url):
    for words in (
        *([name, url] for name in ("ls", "export", "purge", "health", "rewrite")),
        *([name, url, "a"] for name in ("show", "rm")),
        ["copy", url, "sqlite:///new.db"],
    ):
        assert chatkeep(*words).status == 2, words
    assert chatkeep("schema", url).status == 0
    assert chatkeep("copy", "memory://", url, "--dry-run").out == "Dry run: no memories\n"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("backend", ["postgresql", "mysql", "mongodb"])
def test_commands_that_read_make_no_tables(chatkeep, store, fresh_url, backend):
    url = fresh_url(backend) + ("&collection" if backend == "mongodb" else "&table") + "=never_made"
    say(store, "a", "x")
    assert chatkeep("copy", URL, url, "--dry-run").out == "Dry run: 1 written\n"
    assert [chatkeep("ls", url).status for _ in range(2)] == [2, 2]


def test_ls(chatkeep, store, tmp_path, monkeypatch):
    ChatMemory(store, "b", MessageWindow(1), history=True).add(*map(Message.user, "xyz"))
    say(store, "a", "x")
    assert chatkeep("ls", URL) == (0, "a\nb\n", "")
    monkeypatch.setenv("CHATKEEP_URL", URL)
    monkeypatch.setenv("CHATKEEP_POLICY", "summarizer=not.importable:here")
    assert json.loads(chatkeep("ls", "--format", "json").out) == ["a", "b"]
    assert chatkeep("ls", "--namespace", "other") == (0, "", "")
    assert re.search(r"\n +1 +3  \d{4}-\d\d-\d\d \d\d:\d\d +never  b\n", chatkeep("ls", "-l").out)
    damage(tmp_path / "chat.db", "a")
    status, out, err = chatkeep("ls", "-l", "--format", "json")
    bad, good = json.loads(out)
    assert (status, "damaged" in bad["error"], good["transcript"]) == (1, True, 3)
    assert "'a'" in err


def test_a_file_on_the_command_line_wins_over_the_environment(
    chatkeep, store, tmp_path, monkeypatch
):
    say(store, "a", "x")
    (tmp_path / "old.toml").write_text(f'url = "{URL}"')
    (tmp_path / "new.toml").write_text('url = "sqlite:///new.db"\nnamespace = "moved"')
    monkeypatch.setenv("CHATKEEP_URL", "memory://")
    assert chatkeep("copy", "old.toml", "new.toml").out == "1 written\n"
    assert chatkeep("ls", "sqlite:///new.db", "-n", "moved").out == "a\n"


def test_show_puts_each_result_beside_its_call(chatkeep, store):
    calls = [ToolCall(c, "weather", json.dumps({"in": f"{c}ü"})) for c in "abc"]
    store.update_messages(
        "a",
        [
            Message.summary("Earlier."),
            Message.user(["Two\r\nlines", Image(b"1234", "image/png")]),
            Message.assistant([Reasoning("hm")], calls),
            Message.tool("b", "no\nway", is_error=True),
            Message.tool("a", "x" * 1005),
            Message.tool("z", "stray"),
        ],
    )
    out = re.sub(r"  \d{4}.* UTC", "", chatkeep("show", URL, "a").out)
    assert out.splitlines() == [
        *("summary", "  Earlier.", ""),
        *("user", "  Two", "  lines", "  [image, image/png, 4 bytes]", ""),
        *("assistant", "  (thinking) hm", '  call weather({"in": "aü"})'),
        f"    result: {'x' * 1000}... (5 more characters; see --full)",
        *('  call weather({"in": "bü"})', "    error: no", "           way"),
        *('  call weather({"in": "cü"})', "    (no result)", ""),
        *("tool", "  result with no call: stray", ""),
    ]
    assert "x" * 1005 in chatkeep("show", URL, "a", "--full").out


def test_show_as_json_and_with_history(chatkeep, store):
    ChatMemory(store, "a", MessageWindow(1), history=True).add(*map(Message.user, "xy"))
    [shown] = json.loads(chatkeep("show", URL, "a", "--format", "json").out)
    assert (shown["role"], shown["text"]) == ("user", "y")
    shown = json.loads(chatkeep("show", URL, "a", "--history", "--dialect", "gemini").out)
    assert [content["parts"] for content in shown] == [[{"text": "x"}], [{"text": "y"}]]
    status, out, err = chatkeep("show", URL, "b")
    assert (status, out, "does not exist" in err) == (1, "", True)


def test_every_kind_of_memory_can_be_shown(chatkeep):
    for key in fill(URL, 5):
        assert "answer" in chatkeep("show", URL, key).out
        assert json.loads(chatkeep("show", URL, key, "--format", "json").out)


def test_text_stays_text(chatkeep, store):
    call = ToolCall("c", HOSTILE, json.dumps(HOSTILE))
    parts = [HOSTILE, Reasoning(HOSTILE), Image(url=HOSTILE)]
    store.update_messages(HOSTILE, [Message.assistant(parts, [call]), Message.tool("c", HOSTILE)])
    with open_store("sqlite:///other.db") as other:
        say(other, HOSTILE, "different")
    for words in (
        ["ls", URL],
        ["ls", URL, "-l"],
        ["show", URL, HOSTILE],
        ["show", URL, f"{HOSTILE}?"],
        ["copy", URL, "sqlite:///other.db"],
    ):
        shown = "".join(chatkeep(*words)[1:])
        assert SPELT_OUT in shown, words
        assert shown.replace("\n", "").isprintable(), words
    for words in (
        ["ls", URL, "--format=json"],
        ["show", URL, HOSTILE, "--format=json"],
        ["export", URL],
    ):
        out = chatkeep(*words).out
        assert out.strip().isprintable(), words
        assert json.dumps(HOSTILE)[:-1] in json.dumps(json.loads(out))


def test_rm_erases_all_that_was_named_or_nothing(chatkeep, store, tmp_path, monkeypatch):
    for key in "abcd":
        say(store, key, "x")
    damage(tmp_path / "chat.db", "b")
    monkeypatch.setenv("CHATKEEP_URL", URL)
    assert chatkeep("rm", "unknown", "a").status == 1
    for mistyped in "other.db", "./chats", "/var/chats", "redis:/cache", "redis//cache":
        assert chatkeep("rm", "-f", mistyped, "a").status == 2
    assert chatkeep("rm", "a", "b") == (0, "2 erased\n", "")
    assert chatkeep("rm", URL, "a", "c", "-f") == (0, "1 erased\n", "")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert chatkeep("rm", "--all").status == 1
    assert list(store.memory_ids()) == ["d"]
    assert chatkeep("rm", "--all", "--force").out == "1 erased\n"
    assert list(store.memory_ids()) == []


def test_purge(chatkeep, store):
    say(store, "lasting", "x")
    with open_store(URL, ttl=0.3) as brief:
        say(brief, "brief", "x")
    while store.get_messages("brief"):
        time.sleep(0.05)
    assert chatkeep("purge", URL).out == "1 purged\n"
    assert json.loads(chatkeep("purge", URL, "--format", "json").out) == {"purged": 0}
    assert texts(store, "lasting") == ["x"]


def test_the_schema_is_enough_for_a_store_that_may_not_make_one(chatkeep):
    with closing(sqlite3.connect("chat.db")) as connection:
        connection.executescript(chatkeep("schema", URL).out)
    with open_store(URL, create_schema=False) as store:
        say(store, "a", "x")
        assert texts(store, "a") == ["x"]


def test_health(chatkeep, store):
    status, out, _ = chatkeep("health", URL, "--format", "json")
    assert (status, json.loads(out)["ok"], json.loads(out)["durable"]) == (0, True, True)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"postgresql://app:hunter2@127.0.0.1:{unserved.getsockname()[1]}/chat?timeout=0.3"
        assert "CREATE TABLE" in chatkeep("schema", url).out
        status, out, _ = chatkeep("health", url)
    assert (status, out.split()[:2], "hunter2" in out) == (1, ["ok", "no"], False)


def test_copy_reports_and_exits_by_what_happened(chatkeep, store):
    say(store, "a", "x")
    say(store, "b", "y")
    with open_store(URL, namespace="new") as target:
        say(target, "b", "other")
        words = "copy", URL, URL, "--to-namespace", "new"
        status, out, err = chatkeep(*words, "--format", "json")
        report = json.loads(out)
        assert (status, report["counts"]) == (1, {"written": 1, "conflict": 1})
        assert (report["problems"][0]["memory_id"], "--overwrite" in err) == ("b", True)
        assert chatkeep(*words, "--overwrite") == (0, "1 overwritten, 1 unchanged\n", "")
        assert chatkeep(*words, "--id", "b?") == (1, "1 gone\n", "gone 'b?': it does not exist\n")
        store.delete_messages("a")
        assert "--prune" in chatkeep(*words).err
        assert chatkeep(*words, "--prune", "--quick").out == "1 unchanged, 1 pruned\n"
        assert contents(target) == contents(store)


def test_export_and_import_through_files_and_pipes(chatkeep, store, tmp_path, monkeypatch):
    ids = fill(URL, 10)
    status, out, err = chatkeep("export", URL)
    assert (status, err) == (0, "10 written\n")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(out.encode() + b"oops\n")))
    status, out, err = chatkeep("import", "-", "file://new")
    assert (status, out) == (1, "10 written, 1 failed\n")
    assert err.startswith("failed: line 11: not valid JSON")
    with open_store("file://new") as new:
        assert contents(new) == contents(store)
    assert chatkeep("export", URL, ids[0], "-o", "a.json", "--dialect", "langchain").status == 0
    [record] = json.loads((tmp_path / "a.json").read_bytes())
    (tmp_path / "theirs.json").write_text(json.dumps(record["messages"]))
    assert chatkeep("import", "a.json", URL, "--id", "renamed").out == "1 written\n"
    assert chatkeep("import", "--from", "langchain", "theirs.json", URL).out == "1 written\n"
    assert texts(store, "renamed") == texts(store, "theirs") == texts(store, ids[0])
    assert chatkeep("export", URL, "unknown", "-o", "empty.jsonl").status == 1
    assert chatkeep("import", "empty.jsonl", URL) == (1, "no memories\n", "")


@pytest.mark.parametrize(
    ("words", "namespace"),
    [
        (["file://x"], "default"),
        (["file://x?namespace=b"], "b"),
        (["key.toml"], "b"),
        (["url.toml"], "b"),
        (["file://x?namespace=b", "--to-namespace", "c"], "c"),
    ],
)
def test_a_target_keeps_its_own_namespace(chatkeep, store, tmp_path, monkeypatch, words, namespace):
    say(store, "a", "x")
    (tmp_path / "key.toml").write_text('url = "file://x"\nnamespace = "b"')
    (tmp_path / "url.toml").write_text('url = "file://x?namespace=b"')
    monkeypatch.setenv("CHATKEEP_NAMESPACE", "elsewhere")
    assert chatkeep("copy", URL, *words, "-n", "default").status == 0
    assert chatkeep("ls", "file://x", "-n", namespace).out == "a\n"


def test_a_namespace_that_may_be_a_mistake_is_pointed_out(chatkeep, store):
    say(store, "a", "x")
    assert "nothing in the namespace 'typo'" in chatkeep("copy", URL, "file://x", "-n", "typo").err
    assert chatkeep("copy", URL, "file://x", "--to-namespace", "").status == 2
    assert chatkeep("copy", URL, "file://x", "--to-namespace", "b").err == ""
    assert "is 'default', not 'b'" in chatkeep("copy", "file://x?namespace=b", "file://y").err
    assert [chatkeep("rewrite", URL, "-n", name).status for name in ("default", "typo")] == [0, 1]
