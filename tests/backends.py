"""The backends that tests run on."""

from urllib.parse import quote, urlencode

EMBEDDED = {
    "memory": "memory://{name}",
    "sqlite": "sqlite:///{path}.db",
    "file": "file://{path}",
    "leveldb": "leveldb://{path}",
}
SERVERS = ["postgresql", "mysql", "mongodb", "redis"]
BACKENDS = [*EMBEDDED, *SERVERS]
PERSISTENT = [backend for backend in BACKENDS if backend != "memory"]
MULTI_PROCESS = [backend for backend in PERSISTENT if backend != "leveldb"]
SERIALIZERS = ["json", "msgpack", "pickle"]


def with_options(url, **options):
    return f"{url}{'&' if '?' in url else '?'}{urlencode(options, quote_via=quote)}"
