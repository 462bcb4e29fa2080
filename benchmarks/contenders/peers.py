"""Who competes on each backend. LevelDB has no peer, so it meets the file store."""

from benchmarks.contenders import agents_peers as agents
from benchmarks.contenders import langchain_peers as langchain
from benchmarks.contenders import llamaindex_peers as llamaindex

PEERS = {
    "redis": [agents.Redis, llamaindex.Redis],
    "postgresql": [langchain.Postgres, agents.Sql, llamaindex.Postgres],
    "mysql": [langchain.Sql, agents.Sql],
    "sqlite": [agents.Sqlite, langchain.Sql],
    "mongodb": [langchain.Mongo, agents.Mongo],
    "file": [langchain.File],
    "leveldb": [langchain.File],
}
ASYNC_PEERS = {
    "redis": [agents.Redis, llamaindex.RedisAsync],
    "postgresql": [langchain.PostgresAsync, agents.Sql, llamaindex.PostgresAsync],
    "mysql": [langchain.SqlAsync, agents.Sql],
    "sqlite": [agents.Sqlite, langchain.SqlAsync],
    "mongodb": [langchain.MongoAsync, agents.Mongo],
    "file": [langchain.FileAsync],
    "leveldb": [langchain.FileAsync],
}
