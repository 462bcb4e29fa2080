"""Servers from conda-forge's builds and from the environment."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import redis
import yaml

from chatkeep.errors import ConfigError
from chatkeep_conformance.servers import (
    SERVERS,
    Sandbox,
    ServerError,
    free_port,
    make_certificates,
    ping,
    provide,
)


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_is_private_and_comes_back_after_a_kill(name, capfd):
    steps = []
    with provide(name, source="conda", progress=steps.append) as server:
        password = urlsplit(server.url).password
        process = psutil.Process(server.control.pid)
        folder = Path(process.cwd())
        listening = {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
        assert server.owned
        assert listening == {("127.0.0.1", server.port)}
        assert password not in f"{server!r} {steps} {process.cmdline()}"

        tree = [process, *process.children(recursive=True)]
        server.kill()
        assert not [p for p in tree if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        server.restart()
        ping(server.url)
        with pytest.raises(Exception, match=r"(?i)authentication failed|denied|invalid username"):
            ping(server.url.replace(password, "wrong"))

    assert not folder.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((server.host, server.port))
    assert steps[-1].startswith(f"Starting {SERVERS[name].title}")
    assert capfd.readouterr().out == ""


def test_redis_keeps_an_acknowledged_write_unless_told_otherwise():
    for args, expected in [([], b"kept"), (["--appendonly", "no"], None)]:
        with provide("redis", args=args, source="conda") as server:
            with redis.Redis.from_url(server.url) as client:
                client.set("key", "kept")
            server.restart()
            with redis.Redis.from_url(server.url) as client:
                assert client.get("key") == expected


def test_a_server_that_cannot_start_shows_its_log():
    with (
        pytest.raises(ServerError, match=r"(?s)stopped before it was ready.*no-such-setting"),
        provide("redis", args=["--no-such-setting", "1"], source="conda"),
    ):
        pass


def test_a_server_speaks_tls_with_the_sandbox_certificates():
    with Sandbox() as sandbox:
        files, port = make_certificates(sandbox), free_port()
        args = ["--tls-port", str(port), "--tls-auth-clients", "no"]
        args += ["--tls-cert-file", files.certificate, "--tls-key-file", files.key]
        with provide("redis", args=args, sandbox=sandbox) as server:
            url = server.url.replace("redis:", "rediss:").replace(f":{server.port}/", f":{port}/")
            ping(f"{url}?ssl_ca_certs={files.ca}")
            with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
                ping(f"{url}?ssl_ca_certs={files.other_ca}")


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("mongodb://app:hunter2@db.invalid:1234/chat", "db.invalid", 1234),
        ("mongodb://app:hun@ter2@one.invalid:1,two.invalid:2/?replicaSet=a", "one.invalid", 1),
        (" mongodb://[::1]/chat\n", "::1", 27017),
    ],
)
def test_a_url_from_the_environment_is_used_and_never_disturbed(monkeypatch, url, host, port):
    monkeypatch.setenv("CHATKEEP_TEST_MONGODB_URL", url)
    with provide("mongodb") as server:
        assert (server.url, server.host, server.port) == (url.strip(), host, port)
        assert not server.owned
        assert "ter2" not in repr(server)
        for disturb in (server.kill, server.restart):
            with pytest.raises(ConfigError, match="someone else's"):
                disturb()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CHATKEEP_TEST_REDIS_URL", "db.invalid:6379", "not a URL like redis://"),
        ("CHATKEEP_TEST_REDIS_URL", "redis://:hunter2/x@db.invalid", "not a URL like redis://"),
        ("CHATKEEP_TEST_SERVERS", "dokcer", "choose from auto, container, conda"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, variable, value, message):
    monkeypatch.delenv("CHATKEEP_TEST_REDIS_URL", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=message) as caught, provide("redis"):
        pass
    assert "hunter2" not in f"{caught.value} {caught.value.__context__}"


def test_with_no_engine_conda_takes_over_unless_containers_are_demanded(monkeypatch, tmp_path):
    from testcontainers.core.config import testcontainers_config

    monkeypatch.setattr(testcontainers_config, "tc_properties", {})
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    with provide("redis", source="auto") as server:
        assert server.source == "conda"
    with pytest.raises(ServerError, match="container engine"), provide("redis", source="container"):
        pass


def test_the_compose_file_has_the_same_servers_on_loopback():
    compose = Path(__file__).parents[2] / "docker" / "compose.yaml"
    settings = yaml.safe_load(compose.read_text())
    password = settings["x-password"]
    assert list(settings["services"]) == list(SERVERS)
    for name, service in settings["services"].items():
        known = SERVERS[name]
        assert service["image"].endswith(f":-{known.image}}}")
        assert service["ports"] == [f"127.0.0.1:{known.port}:{known.port}"]
        assert service["command"] == [
            word.format(password=password) for word in (*known.image_command, *known.args)
        ]
        assert service.get("environment", {}) == {
            key: value.format(password=password) for key, value in known.image_env.items()
        }
