"""Runs inside a stand-in image: sets a server up from its official image's variables."""

import os
import subprocess
import sys
from pathlib import Path

env = os.environ


def postgres():
    data = Path("/var/lib/postgresql/data")
    if not data.exists():
        subprocess.run(
            [
                *("initdb", "-D", data, "-U", env.get("POSTGRES_USER", "postgres")),
                *("--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", "--no-sync"),
                *("--pwfile", _write("password", env["POSTGRES_PASSWORD"])),
            ],
            check=True,
        )
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        database = env.get("POSTGRES_DB", env.get("POSTGRES_USER", "postgres"))
        if database != "postgres":
            statement = f'CREATE DATABASE "{database}"\n'
            single_user = ["postgres", "--single", "-D", data, "postgres"]
            subprocess.run(single_user, input=statement, text=True, check=True)
    return ["-D", data, "-h", "*"]


def mysqld():
    data = Path("/var/lib/mysql")
    options = ["--no-defaults", f"--datadir={data}", "--socket=mysql.sock", "--mysqlx=OFF"]
    if not (data / "mysql").exists():
        password = env["MYSQL_ROOT_PASSWORD"].replace("\\", "\\\\").replace("'", "''")
        statements = [
            f"ALTER USER root@localhost IDENTIFIED BY '{password}';",
            f"CREATE USER root@'%' IDENTIFIED BY '{password}';",
            "GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;",
        ]
        if database := env.get("MYSQL_DATABASE"):
            statements.append(f"CREATE DATABASE `{database}`;")
        subprocess.run(["mysqld", *options, "--initialize-insecure"], check=True)
        options.append(f"--init-file={_write('accounts.sql', chr(10).join(statements))}")
    return options


def mongod():
    import pymongo

    options = ["--dbpath", "/data/db", "--nounixsocket"]
    user = env.get("MONGO_INITDB_ROOT_USERNAME")
    if user and not Path("/data/db/WiredTiger").exists():
        with subprocess.Popen(["mongod", *options, "--bind_ip", "127.0.0.1"]) as private:
            try:
                with pymongo.MongoClient("127.0.0.1") as client:
                    password = env["MONGO_INITDB_ROOT_PASSWORD"]
                    client.admin.command("createUser", user, pwd=password, roles=["root"])
            finally:
                private.terminate()
    return [*options, "--bind_ip_all", *(["--auth"] if user else [])]


def redis_server():
    return ["--dir", "/data", "--protected-mode", "no"]


def _write(name, text):
    path = Path("/tmp", name)
    path.write_text(text + "\n")
    return path


if __name__ == "__main__":
    program, *arguments = sys.argv[1:]
    set_up = {
        "postgres": postgres,
        "mysqld": mysqld,
        "mongod": mongod,
        "redis-server": redis_server,
    }
    os.execvp(program, [program, *set_up[program](), *arguments])
