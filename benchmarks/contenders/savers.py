"""`ChatkeepSaver` and the official savers.

Each is imported where it is used, so that a new process loads only its own.
"""

import contextlib
import pickle
import sqlite3
import subprocess
import sys
import uuid
from time import perf_counter

from benchmarks.contenders.graphs import one_node, turn

OURS, THEIRS, THEIR_DELTA = "chatkeep", "official", "official, DeltaChannel"
# Like chatkeep, `THEIRS` waits for MongoDB's journal. By its own default it does not.
THEIR_UNJOURNALED = "official, unjournaled"


class Side:
    """One saver, with a database of its own on the place's server."""

    def __init__(self, name, place):
        self.name, self.backend = name, place.backend
        self.kind = "chatkeep" if name == OURS else "peer"
        self._database = database = f"side_{uuid.uuid4().hex}"
        self._path = place.folder / f"{database}.db"
        if place.backend == "sqlite":
            self._url = f"sqlite:///{self._path}"
        else:
            address, mark, options = place.url.partition("?")
            self._url = f"{address.rpartition('/')[0]}/{database}{mark}{options}"
        if place.backend == "postgresql":
            import psycopg

            with psycopg.connect(place.url, autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {database}")
        with self.graph():
            pass

    @contextlib.contextmanager
    def graph(self):
        """A one-node graph on a new saver."""
        with contextlib.ExitStack() as stack:
            yield self._builder().compile(checkpointer=self.saver(stack))

    async def asyncio_graph(self, stack):
        return self._builder().compile(checkpointer=await self._asyncio_saver(stack))

    def in_new_process(self, thread):
        """The seconds of a process's first turn, and those from its start to that turn's end."""
        command = [sys.executable, "-m", __name__, pickle.dumps(self).hex(), thread]
        started = perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            return float(process.stdout.readline()), perf_counter() - started

    def settle(self):
        """Have the journal written, so that the next side does not wait for this one's writes."""
        if self.name == THEIR_UNJOURNALED:
            import pymongo

            with pymongo.MongoClient(self._url, journal=True) as client:
                client[self._database].settled.insert_one({})

    def fill(self, thread, turns):
        with self.graph() as graph:
            return [turn(graph, thread) for _ in range(turns)]

    def stored_bytes(self):
        """Tables with their indexes. On MongoDB, documents before compression."""
        import psycopg
        import pymongo

        if self.backend == "sqlite":
            with contextlib.closing(sqlite3.connect(self._path)) as connection:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                return connection.execute(query).fetchone()[0]
        if self.backend == "postgresql":
            with psycopg.connect(self._url) as connection:
                query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
                return int(connection.execute(query).fetchone()[0])
        with pymongo.MongoClient(self._url) as client:
            return int(client[self._database].command("dbStats")["dataSize"])

    def _builder(self):
        return one_node(delta=self.name == THEIR_DELTA)

    def saver(self, stack):
        if self.name == OURS:
            from chatkeep import open_store
            from chatkeep.integrations.langgraph import ChatkeepSaver

            return ChatkeepSaver(stack.enter_context(open_store(self._url)))
        if self.backend == "mongodb":
            import pymongo
            from langgraph.checkpoint.mongodb import MongoDBSaver

            options = {} if self.name == THEIR_UNJOURNALED else {"journal": True}
            client = stack.enter_context(pymongo.MongoClient(self._url, **options))
            return MongoDBSaver(client, self._database)
        if self.backend == "sqlite":
            from langgraph.checkpoint.sqlite import SqliteSaver

            saver = stack.enter_context(SqliteSaver.from_conn_string(str(self._path)))
        else:
            from langgraph.checkpoint.postgres import PostgresSaver

            saver = stack.enter_context(PostgresSaver.from_conn_string(self._url))
        saver.setup()
        return saver

    async def _asyncio_saver(self, stack):
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        from chatkeep import aio
        from chatkeep.integrations.langgraph import ChatkeepSaver

        enter = stack.enter_async_context
        if self.name == OURS:
            return ChatkeepSaver(await enter(aio.open_store(self._url)))
        if self.backend == "sqlite":
            return await enter(AsyncSqliteSaver.from_conn_string(str(self._path)))
        if self.backend == "postgresql":
            return await enter(AsyncPostgresSaver.from_conn_string(self._url))
        return self.saver(stack)  # MongoDB has one saver for both


if __name__ == "__main__":
    with pickle.loads(bytes.fromhex(sys.argv[1])).graph() as compiled:
        print(turn(compiled, sys.argv[2]), flush=True)
