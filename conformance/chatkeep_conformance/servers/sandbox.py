"""A temporary folder and the processes that run in it. Neither outlives its owner."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from chatkeep_conformance.servers import conda
from chatkeep_conformance.servers.server import (
    START_SECONDS,
    Progress,
    ServerError,
    to_stderr,
    wait_until,
    with_log,
)

Command = Sequence[str | int | Path]

# The process reports to the guardian itself, so there is no moment at which it runs unknown.
_REPORT_THEN_RUN = 'echo "$$ $0" >&0 && exec "$@" </dev/null'
# A client's settings (PGHOST, MYSQL_PWD, LC_ALL) must not reach a server.
_INHERITED = ("PATH", "LD_LIBRARY_PATH")


class Sandbox:
    """Use it in a `with` block, at whose end every process is ended and the folder removed.

    With `unprivileged`, root's processes run as `nobody`, as PostgreSQL and PgBouncer demand.
    """

    def __init__(self, *, unprivileged: bool = False, progress: Progress = to_stderr) -> None:
        if os.name != "posix":
            raise ServerError("servers start without a container engine only on Linux and macOS")
        self.progress = progress
        self._owner = os.getpid()
        self._account = _nobody() if unprivileged and os.geteuid() == 0 else {}
        self._processes: list[Process] = []
        parent = Path(tempfile.gettempdir())
        if self._account and not _open_to_all(parent):
            parent = Path("/tmp")
        self.folder = Path(tempfile.mkdtemp(prefix="chatkeep-server-", dir=parent))
        script = Path(__file__).with_name("guardian.py")
        guardian_end, self._reports = os.pipe()
        self._guardian = subprocess.Popen(
            [sys.executable, "-P", script, str(self._owner), self.folder],
            stdin=guardian_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(guardian_end)
        self._hand_over(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._owner:
            return
        try:
            for process in reversed(self._processes):
                process.stop()
        finally:
            # An empty line sets the guardian to work, and a second Ctrl-C does not reach it.
            self._report("")
            os.close(self._reports)
        self._guardian.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def install(self, *specs: str) -> Path:
        """The `bin` folder of conda-forge packages, where this sandbox's processes can reach it."""
        programs = conda.install(*specs, progress=self.progress)
        if not self._account or _open_to_all(programs):
            return programs
        copy = self.mkdir(f"packages-{programs.parent.name}")
        return conda.clone(programs, copy)

    def mkdir(self, name: str) -> Path:
        """Make a folder that only this sandbox's processes can use."""
        path = self.folder / name
        path.mkdir(mode=0o700, exist_ok=True)
        return self._hand_over(path)

    def write(self, name: str, content: str | bytes) -> Path:
        """Write a file that only this sandbox's processes can read."""
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o600)
        return self._hand_over(path)

    def run(self, command: Command, *, env: Mapping[str, str] | None = None) -> str:
        """Run a command to its end and return its output. A failure raises `ServerError`."""
        process = self.start(command, env=env)
        if status := process.wait():
            raise ServerError(with_log(f"{process.name} failed ({status})", process.log()))
        return process.log()

    def start(
        self,
        command: Command,
        ready: Callable[[], object] | None = None,
        *,
        env: Mapping[str, str] | None = None,
        stop_signal: int | None = None,
    ) -> "Process":
        """Start a process, and wait until `ready` neither raises nor returns False.

        It must stay in the foreground. `stop_signal` is tried before SIGKILL when it is stopped.
        """
        stop_signal = stop_signal or signal.SIGKILL
        name = Path(str(command[0])).name
        log = self.folder / f"{len(self._processes)}-{name}.log"
        inherited = {key: os.environ[key] for key in _INHERITED if key in os.environ}
        home = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "LC_ALL": "C"}

        def spawn() -> subprocess.Popen[bytes]:
            with log.open("ab") as output:
                self._hand_over(log)
                return subprocess.Popen(
                    ["/bin/sh", "-c", _REPORT_THEN_RUN, f"{stop_signal:d}", *map(str, command)],
                    stdin=self._reports,
                    stdout=output,
                    stderr=output,
                    cwd=self.folder,
                    env={**inherited, **home, **(env or {})},
                    start_new_session=True,
                    **self._account,
                )

        process = Process(name, spawn, ready, stop_signal, log, self._report)
        self._processes.append(process)
        process.restart()
        return process

    def _report(self, line: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._reports, f"{line}\n".encode())

    def _hand_over(self, path: Path) -> Path:
        if self._account:
            os.chown(path, self._account["user"], self._account["group"])
        return path


class Process:
    """A process of a sandbox, which can be killed and started again."""

    def __init__(
        self,
        name: str,
        spawn: Callable[[], subprocess.Popen[bytes]],
        ready: Callable[[], object] | None,
        stop_signal: int,
        log: Path,
        report_end: Callable[[int], None],
    ) -> None:
        self.name = name
        self._spawn = spawn
        self._ready = ready
        self._stop_signal = stop_signal
        self._log = log
        self._report_end = report_end
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """Its process id, or None if it does not run."""
        if self._child and self._child.poll() is not None:
            self.wait()
        return self._child.pid if self._child else None

    def log(self) -> str:
        """All that it has printed."""
        return self._log.read_text(errors="replace")

    def wait(self) -> int:
        """Wait for it to end by itself, and return its exit status."""
        if self._child is None:
            return 0
        try:
            status = self._child.wait(START_SECONDS)
        except subprocess.TimeoutExpired:
            raise ServerError(with_log(f"{self.name} did not finish", self.log())) from None
        self._report_end(self._child.pid)
        self._child = None
        return status

    def wait_until(self, ready: Callable[[], object], timeout: float = START_SECONDS) -> None:
        """Wait until `ready` neither raises nor returns False, for as long as the process runs."""
        wait_until(ready, self.name, timeout=timeout, alive=lambda: bool(self.pid), log=self.log)

    def kill(self) -> None:
        """End it and its children with SIGKILL."""
        self._end(signal.SIGKILL)

    def stop(self) -> None:
        """End it with its stop signal."""
        self._end(self._stop_signal)

    def restart(self) -> None:
        """Kill it if it runs, start it again, and return when it is ready."""
        self.kill()
        self._child = self._spawn()
        if self._ready:
            self.wait_until(self._ready)

    def _end(self, first_signal: int) -> None:
        from chatkeep_conformance.servers.guardian import end_tree

        if pid := self.pid:
            end_tree(pid, first_signal)
            self.wait()


def _nobody() -> dict[str, Any]:
    import pwd

    entry = pwd.getpwnam("nobody")
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}


def _open_to_all(folder: Path) -> bool:
    folder = folder.resolve()
    return all(path.stat().st_mode & 0o001 for path in (folder, *folder.parents))
