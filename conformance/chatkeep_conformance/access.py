"""Ways to reach beneath a store without touching what is not the kit's."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from chatkeep import ChatkeepError
from chatkeep_conformance.clause import NotApplicable
from chatkeep_conformance.handle import Handle
from chatkeep_conformance.proxy import HOST, Proxy
from chatkeep_conformance.target import ON_DISK, PORTS
from chatkeep_conformance.trial import Trial

_DISCOVERING = ("srv", "cluster", "sentinel")


class Address:
    """A URL that names one server, taken apart."""

    def __init__(self, trial: Trial) -> None:
        if not trial.target.url:
            raise NotApplicable("a factory hides where its store is")
        self._scheme, _, rest = trial.target.url.partition("://")
        location, mark, query = rest.partition("?")
        self._login, at, location = location.rpartition("@")
        server, slash, path = location.partition("/")
        self._login += at
        self._tail = slash + path + mark + query
        kind, _, variant = self._scheme.lower().partition("+")
        host, _, port = (
            server.rpartition(":") if server.rpartition(":")[2].isdigit() else (server, "", "")
        )
        self.host, self.port = host.strip("[]"), int(port or PORTS.get(kind, 0))
        if not self.host or not self.port or "%" in self.host:
            raise NotApplicable("the store is not reached over TCP")
        if variant in _DISCOVERING or "," in server or "replicaset=" in query.lower():
            raise NotApplicable("the client finds its own servers, so no proxy can stand between")

    def local(self, port: int, login: str | None = None) -> str:
        """The same URL, on a loopback port."""
        login = self._login if login is None else f"{login}@"
        return f"{self._scheme}://{login}{HOST}:{port}{self._tail}"


@contextlib.contextmanager
def proxied(trial: Trial, **options: object) -> Iterator[tuple[Proxy, Handle]]:
    """A handle whose connections go through a proxy, which harms none but these."""
    address = Address(trial)
    with Proxy(address.host, address.port) as proxy:
        try:
            handle = trial.open(url=address.local(proxy.port), **options)
            handle.get(trial.new_id())
        except ChatkeepError as error:
            if any(word in str(error).lower() for word in ("certificate", "ssl", "tls")):
                raise NotApplicable("the server's certificate does not cover a proxy") from None
            raise
        before = proxy.requests
        handle.get(trial.new_id())
        if proxy.requests == before:
            raise NotApplicable("the client went around the proxy")
        try:
            yield proxy, handle
        finally:
            proxy.release()
            proxy.silence(False)
            trial.close(handle)


def is_on_disk(trial: Trial) -> bool:
    """Whether the URL names a local file or folder."""
    scheme, _, path = (trial.target.url or "").partition("?")[0].partition("://")
    known = scheme.lower().partition("+")[0] in ON_DISK
    return known or (len(path) > 1 and path.startswith("/") and Path(unquote(path)).exists())


@contextlib.contextmanager
def scratch(trial: Trial) -> Iterator[tuple[Path, str]]:
    """A temporary folder, and the URL of a store of the same kind inside it."""
    with tempfile.TemporaryDirectory(prefix="chatkeep-check-") as folder:
        scheme = trial.target.scheme or ""
        try:
            yield Path(folder), url_in(Path(folder), scheme)
        finally:
            trial.close()


def url_in(folder: Path, scheme: str) -> str:
    """The URL of an embedded store in this folder."""
    path = quote((folder / scheme).as_posix(), safe="/:")
    return f"{scheme}:///{path if scheme.startswith('sqlite') else path.lstrip('/')}"


def contents(folder: Path) -> dict[Path, bytes]:
    """Every file under the folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
