"""What every source of servers has in common."""

import errno
import secrets
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from chatkeep.errors import ConfigError, UnavailableError

HOST = "127.0.0.1"
START_SECONDS = 180.0

Progress = Callable[[str], None]

# Below the range given to outgoing connections, which could take a killed server's port.
_PORTS = range(12000, 32000)
_given_ports: set[int] = set()


class ServerError(UnavailableError):
    """A server could not be installed, started or reached."""


class Control(Protocol):
    """The switch of a server that we started."""

    def kill(self) -> None: ...

    def restart(self) -> None: ...


@dataclass(frozen=True)
class Server:
    """A running server. If we started it, `url` is its administrator's."""

    backend: str
    url: str = field(repr=False)
    host: str
    port: int
    source: str
    control: Control | None = field(default=None, repr=False)

    @property
    def owned(self) -> bool:
        """Whether we started it, and so may disturb it."""
        return self.control is not None

    def kill(self) -> None:
        """End it with SIGKILL, as a crash would."""
        self._switch().kill()

    def restart(self) -> None:
        """Kill it if it runs, start it on the same port and data, and return when it is ready."""
        self._switch().restart()

    def _switch(self) -> Control:
        if self.control is None:
            raise ConfigError(f"this {self.backend} server is someone else's, so it is left alone")
        return self.control


def to_stderr(step: str) -> None:
    """The default progress display: a line for each step."""
    print(step, file=sys.stderr, flush=True)


def new_password() -> str:
    """A random password that needs no quoting in a URL, SQL or a settings file."""
    return secrets.token_hex(16)


def free_port() -> int:
    """A loopback port that nothing uses, and that this process has not been given before."""
    while True:
        port = secrets.choice(_PORTS)
        if port in _given_ports:
            continue
        with socket.socket() as listener:
            try:
                listener.bind((HOST, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise ServerError(f"cannot listen on {HOST}: {error}") from error
        _given_ports.add(port)
        return port


def wait_until(
    ready: Callable[[], object],
    what: str,
    *,
    timeout: float = START_SECONDS,
    alive: Callable[[], bool] = lambda: True,
    log: Callable[[], str] = str,
) -> None:
    """Call `ready` until it neither raises nor returns False. Give up once `alive` is false."""
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if ready() is not False:
                return
        except ImportError as error:
            raise ConfigError(f"{what} needs the conformance extra: {error}") from error
        except Exception as error:
            cause = error
        if not alive():
            problem = "stopped before it was ready"
        elif time.monotonic() > deadline:
            problem = f"was not ready after {timeout:g} s" + (f": {cause}" if cause else "")
        else:
            time.sleep(0.05)
            continue
        raise ServerError(with_log(f"{what} {problem}", log())) from cause


def with_log(problem: str, log: str) -> str:
    """An error's text, followed by the last lines of the server's log."""
    tail = [f"  {line[:400]}" for line in log.strip().splitlines()[-15:]]
    return "\n".join([f"{problem}. Its log ends:", *tail]) if tail else problem
