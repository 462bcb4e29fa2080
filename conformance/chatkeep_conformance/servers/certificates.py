"""A throwaway certificate authority and certificates, for servers that speak TLS."""

from dataclasses import dataclass
from pathlib import Path

from chatkeep_conformance.servers.sandbox import Sandbox
from chatkeep_conformance.servers.server import HOST


@dataclass(frozen=True)
class Certificates:
    """Paths of PEM files. `other_ca` signed nothing here, so trusting it must fail."""

    ca: Path
    certificate: Path
    key: Path
    key_and_certificate: Path
    other_ca: Path


def make_certificates(sandbox: Sandbox, *names: str) -> Certificates:
    """Write a certificate for `names` (127.0.0.1 and localhost by default) into the sandbox."""
    import trustme

    authority = trustme.CA()
    names = names or (HOST, "localhost")
    issued = authority.issue_cert(*names, common_name=names[0])
    return Certificates(
        ca=sandbox.write("ca.pem", authority.cert_pem.bytes()),
        certificate=sandbox.write("certificate.pem", issued.cert_chain_pems[0].bytes()),
        key=sandbox.write("key.pem", issued.private_key_pem.bytes()),
        key_and_certificate=sandbox.write(
            "key-and-certificate.pem", issued.private_key_and_cert_chain_pem.bytes()
        ),
        other_ca=sandbox.write("other-ca.pem", trustme.CA().cert_pem.bytes()),
    )
