"""What all commands share."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from chatkeep import Message, open_store

COMMANDS = ["ls", "show", "rm", "chat", "copy", "export", "import"]
COMMANDS += ["health", "purge", "schema", "key", "rewrite"]
PROGRAM = [sys.executable, "-m", "chatkeep"]


@pytest.mark.parametrize("command", [*COMMANDS, "check", "compare"])
def test_help_has_an_example(chatkeep, command):
    status, out, _ = chatkeep(command, "--help")
    assert status == 0
    assert f"chatkeep {command} " in out.partition("Example:")[2]
    assert "--namespace" in out or command in ("key", "check", "compare")


def test_version(chatkeep):
    assert chatkeep("--version") == (0, f"chatkeep {version('chatkeep')}\n", "")


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    heavy = {"sqlalchemy", "openai", "redis", "pymongo", "numpy", "hypothesis", "cryptography"}
    assert ("typer" in imported, imported & heavy, run.returncode) == (True, set(), 0)


def test_a_broken_plug_in_breaks_only_itself(chatkeep, tmp_path, monkeypatch):
    package = tmp_path / "extra-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[chatkeep.commands]\nhello = extra_ok:hello\nodd = extra_ok:odd\nboom = extra_bad:x\n"
        "schema = extra_ok:hello\n"
    )
    (tmp_path / "extra_ok.py").write_text("def hello(): print('hi')\ndef odd(x: set[dict]): ...")
    (tmp_path / "extra_bad.py").write_text("raise RuntimeError('no fuel')")
    monkeypatch.syspath_prepend(tmp_path)
    assert chatkeep("hello") == (0, "hi\n", "")
    del sys.modules["extra_ok"]
    assert "CREATE TABLE" in chatkeep("schema", "sqlite:///chat.db").out
    assert "extra_ok" not in sys.modules  # our own commands load no plug-in
    assert chatkeep("odd").status == 2
    status, _, err = chatkeep("boom", "--any", "thing")
    assert (status, "no fuel" in err) == (2, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ls"], "no store is named"),
        (["ls", "chat.db"], "such as sqlite:///chat.db"),
        (["ls", "app:hunter2@db/chat"], "by its URL"),
        (["ls", "postgers://app:hunter2@db/chat"], "did you mean 'postgres'"),
        (["ls", "sqlite:///chat.db?namespce=a"], "did you mean 'namespace'"),
        (["ls", "missing.toml"], "missing.toml: No such file"),
        (["show", "memory://"], "name one memory"),
        (["rm", "memory://"], "name the memories"),
        (["export", "memory://", "-o", "no/such/folder"], "does not exist"),
        (["export", "memory://", "--dialect", "antropic"], "did you mean 'anthropic'"),
        (["import", "missing.jsonl", "sqlite:///chat.db"], "no file 'missing.jsonl'"),
        (["import", "redis:/app:hunter2@cache", "memory://"], "no file"),
        (["import", "--from", "langchain", "password=hunter2", "memory://"], "neither a URL"),
        (["import", "--from", "spring-ai", "jdbc:mysql://db", "memory://"], "leave out 'jdbc:'"),
        (["show", "chat.db", "a"], "by its URL"),
        (["ls", "~no-such-user/chat.toml"], "chat.toml: "),
        (["import", ".", "memory://"], "the folder has no conversations.json"),
        (["import", "redis://app:hunter2@cache", "sqlite:///chat.db"], "--from"),
        (["copy", "memory://a", "memory://a"], "same store"),
        (["key", "no spaces"], "letters"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing_behind(chatkeep, tmp_path, words, cause):
    status, out, err = chatkeep(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert "hunter2" not in err
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def large(tmp_path):
    """A store whose output is more than a pipe holds."""
    url = f"sqlite:///{tmp_path}/chat.db"
    with open_store(url) as store:
        for key in range(30):
            store.update_messages(key, [Message.user("line\n" * 20_000)] * 2)
    return url


@pytest.mark.parametrize("words", [["export"], ["show", "1"]])
def test_a_closed_pipe_is_silent(large, words):
    command = [*PROGRAM, words[0], large, *words[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_is_one_line_even_if_the_output_is_small(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open_store(url := f"file://{tmp_path}") as store:
        store.update_messages("a", [Message.user("x")])
    with open("/dev/full", "wb") as full:
        run = subprocess.run([*PROGRAM, "export", url], stdout=full, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (2, b"Error: [Errno 28] No space left on device\n")


def test_ctrl_c_is_silent(large):
    with subprocess.Popen(
        [*PROGRAM, "export", large],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job's children would otherwise inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(10)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


@pytest.mark.parametrize(
    ("words", "closed", "status", "said"),
    [
        (["import", "-", "memory://"], 0, 1, b"no memories\n"),
        (["rm", "--all"], 0, 1, b"Aborted"),
        (["export"], 1, 2, b"Bad file descriptor\n"),
        (["ls"], 1, 2, b"Bad file descriptor\n"),
        (["export", "a", "typo"], 2, 1, b'"window":[0]'),
    ],
)
def test_a_closed_stream_gives_no_traceback(tmp_path, monkeypatch, words, closed, status, said):
    monkeypatch.setenv("CHATKEEP_URL", f"file://{tmp_path}")
    with open_store() as store:
        store.update_messages("a", [Message.user("x")])
    command = [*PROGRAM, *words]
    run = subprocess.run(command, capture_output=True, preexec_fn=lambda: os.close(closed))
    output = run.stdout + run.stderr
    assert (run.returncode, said in output, output.count(b"\n")) == (status, True, 1), output


def test_a_terminal_is_shown_a_count(chatkeep, large, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    status, _, err = chatkeep("copy", large, "memory://")
    assert (status, "30 memories" in err) == (0, True)
