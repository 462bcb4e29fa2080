"""What a server's settings mean for the data on it."""

from typing import Any

# INFO, unlike CONFIG, is open to clients on hosted servers.
QUESTIONS = [(b"INFO",), (b"CONFIG", b"GET", b"appendfsync")]

_APPEND_ONLY = {
    "always": "append-only file, synced before each reply",
    "everysec": "append-only file, synced each second: a power cut can lose a second or two",
    "no": "append-only file, synced by the operating system: a power cut can lose recent writes",
    None: "append-only file, with an appendfsync setting that this account cannot read",
}


def facts_of(info: Any, setting: Any) -> dict[str, Any]:
    """A primary's facts, from its replies to `QUESTIONS`, either of which may be an error."""
    if not isinstance(info, bytes):
        return {"backend": "redis", "durability": "unknown: this account may not run INFO"}
    lines = (line.partition(":") for line in info.decode(errors="replace").splitlines())
    status = {name: value for name, _, value in lines}
    backend = "valkey" if "valkey_version" in status else "redis"
    facts: dict[str, Any] = {
        "backend": backend,
        "version": status.get(f"{backend}_version", "unknown"),
        "eviction_policy": status.get("maxmemory_policy", "unknown"),
        "maxmemory": int(status.get("maxmemory", 0)),
        "replicas": int(status.get("connected_slaves", 0)),
    }
    sync = None
    if isinstance(setting, list | dict) and setting:  # a dict in version 3 of the protocol
        sync = (setting[b"appendfsync"] if isinstance(setting, dict) else setting[1]).decode()
    logged = status.get("aof_enabled") == "1"
    durability = (
        _APPEND_ONLY[sync]
        if logged
        else "no append-only file: a killed server loses every write since its last snapshot"
    )
    evicts = facts["maxmemory"] and facts["eviction_policy"].startswith("allkeys")
    if facts["maxmemory"] and facts["eviction_policy"] != "noeviction":
        which = "memories" if evicts else "memories that have a ttl"
        durability += f"; when full, {facts['eviction_policy']} evicts whole {which}"
    return facts | {"durability": durability, "durable": logged and sync == "always" and not evicts}
