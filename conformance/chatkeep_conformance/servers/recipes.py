"""How each server's own programs are set up and started in a sandbox."""

import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from chatkeep_conformance.servers.conda import build_once
from chatkeep_conformance.servers.probes import ping
from chatkeep_conformance.servers.sandbox import Process, Sandbox
from chatkeep_conformance.servers.server import HOST


@dataclass(frozen=True)
class Launch:
    """One start of a server. Its password goes through files, since anyone can see arguments."""

    sandbox: Sandbox
    programs: Path
    port: int
    args: Sequence[str]
    password: str = field(repr=False)
    url: str = field(repr=False)

    def ping(self) -> None:
        ping(self.url)


def postgresql(launch: Launch) -> Process:
    sandbox, data = launch.sandbox, launch.sandbox.folder / "data"
    password_file = sandbox.write("password", launch.password)
    sandbox.run(
        [
            launch.programs / "initdb",
            *("-D", data, "-U", "postgres", "--pwfile", password_file, "--auth=scram-sha-256"),
            *("--encoding=UTF8", "--locale=C", "--no-sync"),
            *("-c", "max_connections=100", "-c", "shared_buffers=128MB", "-c", "timezone=UTC"),
            # In the data folder, so that a kill leaves nothing in /dev/shm.
            *("-c", "dynamic_shared_memory_type=mmap"),
        ],
        env={"TZ": "UTC"},
    )
    return sandbox.start(
        [
            launch.programs / "postgres",
            *("-D", data, "-h", HOST, "-p", launch.port, "-k", ""),
            *launch.args,
        ],
        launch.ping,
        stop_signal=signal.SIGQUIT,
    )


def mysql(launch: Launch) -> Process:
    sandbox, data = launch.sandbox, launch.sandbox.folder / "data"
    # `--user=root` lets root run it, and is ignored for anyone else.
    mysqld = [str(launch.programs / "mysqld"), "--no-defaults", "--user=root", "--mysqlx=OFF"]
    blank = launch.programs.parent / "blank-data"

    def initialize() -> None:
        sandbox.progress("Preparing MySQL's data folder, once")
        blank.mkdir(mode=0o700)
        small = ["--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF"]
        sandbox.run([*mysqld, "--initialize-insecure", f"--datadir={blank}", *small])
        (blank / "auto.cnf").unlink()  # the server's identity

    shutil.copytree(build_once(blank, initialize, sandbox.progress), data)
    # Runs before the first connection is taken, at every start.
    accounts = sandbox.write(
        "accounts.sql",
        "CREATE DATABASE IF NOT EXISTS chatkeep;\n"
        f"ALTER USER root@localhost IDENTIFIED BY '{launch.password}';\n",
    )
    return sandbox.start(
        [
            *mysqld,
            *(f"--datadir={data}", f"--init-file={accounts}", "--socket=mysql.sock"),
            *(f"--bind-address={HOST}", f"--port={launch.port}", "--performance-schema=OFF"),
            *launch.args,
        ],
        launch.ping,
    )


def mongodb(launch: Launch) -> Process:
    import pymongo

    anonymous = f"mongodb://{HOST}:{launch.port}"
    process = launch.sandbox.start(
        [
            launch.programs / "mongod",
            *("--dbpath", launch.sandbox.mkdir("data"), "--auth", "--nounixsocket"),
            *("--bind_ip", HOST, "--port", launch.port, "--quiet"),
            *("--setParameter", "diagnosticDataCollectionEnabled=false"),
            *launch.args,
        ],
        lambda: ping(anonymous),
    )
    client: pymongo.MongoClient[dict[str, object]]
    with pymongo.MongoClient(anonymous, directConnection=True) as client:
        # Allowed from loopback while there is no user. Journaled, so that a kill keeps it.
        client.admin.command(
            "createUser", "root", pwd=launch.password, roles=["root"], writeConcern={"j": True}
        )
    return process


def redis(launch: Launch) -> Process:
    settings = launch.sandbox.write("redis.conf", f"requirepass {launch.password}\n")
    return launch.sandbox.start(
        [
            launch.programs / "redis-server",
            settings,
            *("--dir", launch.sandbox.mkdir("data"), "--bind", HOST, "--port", launch.port),
            *launch.args,
        ],
        launch.ping,
    )
