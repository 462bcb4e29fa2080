"""The backends that tests run on."""

import os
from importlib.util import find_spec
from urllib.parse import quote, urlencode

EMBEDDED = {
    "memory": "memory://{name}",
    "sqlite": "sqlite:///{path}.db",
    "file": "file://{path}",
    "leveldb": "leveldb://{path}",
}
# plyvel has wheels for few platforms. Elsewhere the tests go without LevelDB, but CI never does.
WITH_LEVELDB = bool(find_spec("plyvel") or os.environ.get("CI"))
if not WITH_LEVELDB:
    del EMBEDDED["leveldb"]
SERVERS = ["postgresql", "mysql", "mongodb", "redis"]
BACKENDS = [*EMBEDDED, *SERVERS]
PERSISTENT = [backend for backend in BACKENDS if backend != "memory"]
MULTI_PROCESS = [backend for backend in PERSISTENT if backend != "leveldb"]
SERIALIZERS = ["json", "msgpack", "pickle"]


def with_options(url, **options):
    return f"{url}{'&' if '?' in url else '?'}{urlencode(options, quote_via=quote)}"
