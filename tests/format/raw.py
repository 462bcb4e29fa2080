"""Each backend's records as they lie, taken out and put back with its own client."""

from contextlib import closing
from pathlib import Path

import bson
import pymongo
import redis
import sqlalchemy

from tests.backends import EMBEDDED, with_options

NAME = "format_sample"
_NAMING_OPTION = {
    "postgresql": "table",
    "mysql": "table",
    "mongodb": "collection",
    "redis": "prefix",
}


class Files:
    def __init__(self, backend, folder):
        self.folder = folder
        self.url = EMBEDDED[backend].format(path=folder / NAME)

    def take(self, schema):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        # LevelDB's LOG is a diary for people, with the paths of the machine that wrote it.
        kept = (path for path in files if not path.name.startswith("LOG"))
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in kept}

    def put(self, records):
        for name, data in records.items():
            path = Path(self.folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class Server:
    def __init__(self, backend, url):
        self.plain_url = url
        self.url = with_options(url, **{_NAMING_OPTION[backend]: NAME})


class Tables(Server):
    def _engine(self):
        url = sqlalchemy.make_url(self.plain_url)
        client = "pymysql" if url.get_backend_name() == "mysql" else "psycopg"
        url = url.set(drivername=f"{url.get_backend_name()}+{client}")
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    def _tables(self, connection):
        metadata = sqlalchemy.MetaData()
        metadata.reflect(connection, only=lambda name, _: name.startswith(NAME))
        return metadata.tables

    def take(self, schema):
        with self._engine().connect() as connection:
            rows = {
                name: [row._asdict() for row in connection.execute(table.select())]
                for name, table in self._tables(connection).items()
            }
        return {"schema": schema, "rows": rows}

    def put(self, records):
        with self._engine().begin() as connection:
            for table in self._tables(connection).values():
                table.drop(connection)
            for statement in filter(str.strip, records["schema"].split(";\n")):
                connection.exec_driver_sql(statement)
            for name, table in self._tables(connection).items():
                connection.execute(table.insert(), records["rows"][name])


class Collections(Server):
    def take(self, schema):
        with pymongo.MongoClient(self.plain_url) as client:
            database = client.get_database()
            names = (name for name in database.list_collection_names() if name.startswith(NAME))
            return {name: [bson.encode(d) for d in database[name].find()] for name in names}

    def put(self, records):
        with pymongo.MongoClient(self.plain_url) as client:
            for name, documents in records.items():
                client.get_database().drop_collection(name)
                client.get_database()[name].insert_many(map(bson.decode, documents))


class Hashes(Server):
    def take(self, schema):
        with closing(redis.Redis.from_url(self.plain_url)) as client:
            return {key: client.hgetall(key) for key in client.scan_iter(f"{NAME}:*")}

    def put(self, records):
        with closing(redis.Redis.from_url(self.plain_url)) as client:
            for key, fields in records.items():
                client.delete(key)
                client.hset(key, mapping=fields)


def place(backend, folder, server):
    """Where a backend's sample lies. `server(backend)` is asked only for those that need one."""
    if backend in EMBEDDED:
        return Files(backend, folder)
    kind = {"mongodb": Collections, "redis": Hashes}.get(backend, Tables)
    return kind(backend, server(backend).url)
