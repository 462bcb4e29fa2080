"""Nothing that a sandbox started outlives its owner."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from chatkeep.errors import ConfigError
from chatkeep_conformance.servers import Sandbox, ServerError, free_port, install, wait_until
from chatkeep_conformance.servers.conda import build_once

OWNER = """
import os, sys, time
from chatkeep_conformance.servers import Sandbox

with Sandbox() as sandbox:
    process = sandbox.start(["sh", "-c", "sleep 600 & echo started; wait"])
    process.wait_until(lambda: "started" in process.log())
    fork = os.fork() if sys.argv[1] == "forked" else -1
    if fork:
        print(sandbox.folder, fork, flush=True)
    time.sleep(600)
"""


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("ending", "forked"),
    [(signal.SIGINT, ""), (signal.SIGTERM, ""), (signal.SIGKILL, ""), (signal.SIGKILL, "forked")],
)
def test_nothing_is_left_when_the_owner_dies(ending, forked):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, forked],
        stdout=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        folder, fork = owner.stdout.readline().split()
        children = psutil.Process(owner.pid).children(recursive=True)
        started = [child for child in children if child.pid != int(fork)]
        try:
            owner.send_signal(ending)
            owner.wait()
            wait_until(lambda: all(map(is_gone, started)), "the clean-up", timeout=60)
        finally:
            if forked:
                os.kill(int(fork), signal.SIGKILL)
    assert len(started) == 3  # the guardian, the shell and its child
    assert not Path(folder).exists()


def test_a_failed_command_reports_its_status_and_last_lines():
    with Sandbox() as sandbox:
        assert sandbox.run(["echo", "a  b; $HOME"]) == "a  b; $HOME\n"
        with pytest.raises(ServerError, match=r"(?s)sh failed \(3\).*\n  100$") as caught:
            sandbox.run(["sh", "-c", "seq 100; exit 3"])
    assert "\n  1\n" not in str(caught.value)


def test_an_unprivileged_sandbox_is_never_root_and_is_private():
    with Sandbox(unprivileged=True) as sandbox:
        assert sandbox.run(["id", "-u"]).strip() != "0"
        assert sandbox.run(["cat", sandbox.write("secret", "text")]) == "text"
        assert sandbox.folder.stat().st_mode & 0o077 == 0


def test_waiting_ends_with_the_last_error():
    with pytest.raises(ServerError, match=r"thing was not ready after 0\.1 s: division by zero"):
        wait_until(lambda: 1 / 0, "thing", timeout=0.1)


def test_a_missing_client_library_is_not_waited_for():
    with pytest.raises(ConfigError, match="conformance extra: No module named 'no_such_client'"):
        wait_until(lambda: __import__("no_such_client"), "thing")


def test_no_port_is_given_twice():
    assert len({free_port() for _ in range(500)}) == 500


def test_an_interrupted_build_is_redone_once_by_racing_callers(tmp_path):
    folder, builds = tmp_path / "build", []

    def interrupted():
        (folder / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    def build():
        builds.append(folder.exists())
        folder.mkdir()
        time.sleep(0.1)
        (folder / "whole").touch()

    def use(_):
        return (build_once(folder, build, print) / "whole").exists()

    with pytest.raises(KeyboardInterrupt):
        build_once(folder, interrupted, print)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(4)))
    assert builds == [False]


def test_an_unusable_cache_is_a_clear_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CHATKEEP_TEST_CACHE", str(tmp_path / "file"))
    with pytest.raises(ServerError, match=r"could not install redis-server.*Not a directory"):
        install("redis-server")
