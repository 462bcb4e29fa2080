"""Asking a server, through its own client library, whether it is ready."""

from urllib.parse import unquote, urlsplit


def ping(url: str) -> None:
    """Log in at `url` and raise if the server does not answer."""
    _PINGS[urlsplit(url).scheme](url)


def _postgresql(url: str) -> None:
    import psycopg

    psycopg.connect(url, connect_timeout=5).close()


def _mysql(url: str) -> None:
    import pymysql

    parts = urlsplit(url)
    pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        database=parts.path[1:] or None,
        connect_timeout=5,
        read_timeout=5,
    ).close()


def _mongodb(url: str) -> None:
    import socket

    import pymongo

    # pymongo looks at a closed port only twice a second.
    parts = urlsplit(url)
    socket.create_connection((parts.hostname, parts.port or 27017), 5).close()
    client: pymongo.MongoClient[dict[str, object]]
    with pymongo.MongoClient(url, directConnection=True, timeoutMS=5000) as client:
        client.admin.command("ping")


def _redis(url: str) -> None:
    import redis

    with redis.Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5) as client:
        client.ping()


_PINGS = {
    "postgresql": _postgresql,
    "mysql": _mysql,
    "mariadb": _mysql,
    "mongodb": _mongodb,
    "redis": _redis,
    "rediss": _redis,
}
