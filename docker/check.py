"""Runs the conformance kit on all four servers, each started by testcontainers.

Uses the offline stand-in images, unless told to use the official ones. Other arguments go to
`chatkeep check`.
"""

import argparse
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import stand_ins

from chatkeep_conformance.servers import SERVERS
from chatkeep_conformance.servers.containers import engine_answers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--official", action="store_true", help="pull the official images")
    options, others = parser.parse_known_args()
    if not engine_answers():
        parser.error("no container engine answers; start Docker or Podman, or set DOCKER_HOST")
    if not options.official and sys.platform != "linux":
        parser.error("the stand-in images are built on Linux only; pass --official")
    env = {**os.environ, "CHATKEEP_TEST_SERVERS": "container"}
    if not options.official:
        # Testcontainers' clean-up container would have to be pulled.
        env |= {**stand_ins.build(), "TESTCONTAINERS_RYUK_DISABLED": "true"}
    for backend in SERVERS:
        env.pop(f"CHATKEEP_TEST_{backend.upper()}_URL", None)
    chatkeep = Path(sys.executable).with_name("chatkeep")
    backends = [f"--backend={backend}" for backend in SERVERS]
    with subprocess.Popen([chatkeep, "check", *backends, *others], env=env) as kit:
        # Ctrl-C reaches the kit too, which then needs time to remove its containers.
        with contextlib.suppress(KeyboardInterrupt):
            kit.wait()
        return kit.wait()


if __name__ == "__main__":
    sys.exit(main())
