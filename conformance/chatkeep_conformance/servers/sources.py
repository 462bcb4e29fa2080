"""Getting a server: from the environment, else in a container, else from conda-forge."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from chatkeep_conformance.servers.catalog import SERVERS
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


@contextlib.contextmanager
def provide(
    backend: str,
    *,
    args: Sequence[str | Path] = (),
    source: str | None = None,
    sandbox: Sandbox | None = None,
    progress: Progress = to_stderr,
) -> Iterator[Server]:
    """A running server of `backend`, for the length of a `with` block."""
    description = SERVERS[backend]
    with contextlib.ExitStack() as stack:
        sandbox = sandbox or stack.enter_context(
            Sandbox(unprivileged=description.refuses_root, progress=progress)
        )
        programs = sandbox.install(description.package)
        port, password = free_port(), new_password()
        url = description.url.format(host=HOST, port=port, password=password)
        progress(f"Starting {description.title} on port {port}")
        arguments = [*description.args, *map(str, args)]
        process = description.start(Launch(sandbox, programs, port, arguments, password, url))
        stack.callback(process.stop)
        yield Server(backend, url, HOST, port, "conda", process)
