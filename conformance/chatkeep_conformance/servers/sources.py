"""Getting a server: from the environment, else in a container, else from conda-forge."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from chatkeep.errors import ConfigError
from chatkeep_conformance.servers.catalog import SERVERS
from chatkeep_conformance.servers.containers import engine_answers, in_container
from chatkeep_conformance.servers.recipes import Launch
from chatkeep_conformance.servers.sandbox import Sandbox
from chatkeep_conformance.servers.server import (
    HOST,
    Progress,
    Server,
    free_port,
    new_password,
    to_stderr,
)

_SOURCES = ("auto", "container", "conda")


@contextlib.contextmanager
def provide(
    backend: str,
    *,
    args: Sequence[str | Path] = (),
    source: str | None = None,
    sandbox: Sandbox | None = None,
    progress: Progress = to_stderr,
) -> Iterator[Server]:
    """A running server of `backend`, for the length of a `with` block.

    `args` are added to the server's command line. `source` is "container", "conda" or "auto", and
    overrides `$CHATKEEP_TEST_SERVERS`. With a `sandbox`, conda-forge's build runs in it, beside
    your files. Any of these three asks for a server of your own, whatever URL the environment has.
    """
    if backend not in SERVERS:
        raise ConfigError(f"unknown server {backend!r}; choose from {', '.join(SERVERS)}")
    url = os.environ.get(f"CHATKEEP_TEST_{backend.upper()}_URL", "").strip()
    if url and not (args or source or sandbox):
        yield _named(backend, url)
        return
    source = source or os.environ.get("CHATKEEP_TEST_SERVERS", "").strip().lower() or "auto"
    if source not in _SOURCES:
        raise ConfigError(f"unknown server source {source!r}; choose from {', '.join(_SOURCES)}")
    description = SERVERS[backend]
    arguments = [*description.args, *map(str, args)]
    with contextlib.ExitStack() as stack:
        if not sandbox and (source == "container" or (source == "auto" and engine_answers())):
            yield stack.enter_context(in_container(backend, arguments, progress))
            return
        sandbox = sandbox or stack.enter_context(
            Sandbox(unprivileged=description.refuses_root, progress=progress)
        )
        programs = sandbox.install(description.package)
        port, password = free_port(), new_password()
        url = description.url.format(host=HOST, port=port, password=password)
        progress(f"Starting {description.title} on port {port}")
        process = description.start(Launch(sandbox, programs, port, arguments, password, url))
        stack.callback(process.stop)
        yield Server(backend, url, HOST, port, "conda", process)


def _named(backend: str, url: str) -> Server:
    """Someone else's server. Of several hosts, `host` and `port` are the first's."""
    try:
        first = urlsplit("//" + urlsplit(url).netloc.rpartition("@")[2].partition(",")[0])
        host, port = first.hostname or "localhost", first.port or SERVERS[backend].port
        if "://" in url:
            return Server(backend, url, host, port, "environment")
    except ValueError:  # its text may repeat a password
        pass
    example = SERVERS[backend].url.format(
        host="HOST", port=SERVERS[backend].port, password="SECRET"
    )
    raise ConfigError(f"CHATKEEP_TEST_{backend.upper()}_URL is not a URL like {example}")
