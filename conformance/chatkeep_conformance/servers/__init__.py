"""Real database servers for tests, and the parts to build other deployments from."""

from chatkeep_conformance.servers.catalog import SERVERS, Description
from chatkeep_conformance.servers.certificates import Certificates, make_certificates
from chatkeep_conformance.servers.conda import install
from chatkeep_conformance.servers.probes import ping
from chatkeep_conformance.servers.sandbox import Process, Sandbox
from chatkeep_conformance.servers.server import (
    HOST,
    Progress,
    Server,
    ServerError,
    free_port,
    new_password,
    wait_until,
)
from chatkeep_conformance.servers.sources import provide

__all__ = [
    "HOST",
    "SERVERS",
    "Certificates",
    "Description",
    "Process",
    "Progress",
    "Sandbox",
    "Server",
    "ServerError",
    "free_port",
    "install",
    "make_certificates",
    "new_password",
    "ping",
    "provide",
    "wait_until",
]
