"""Builds stand-ins for the four official images, for a Linux engine that cannot pull any.

Each holds conda-forge's build of a server, this machine's C library and shell, and entrypoint.py.
Prints the variables that make the kit and compose.yaml use them.
"""

import argparse
import contextlib
import hashlib
import json
import re
import subprocess
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

from testcontainers.core.docker_client import DockerClient

from chatkeep_conformance.servers import SERVERS, install
from chatkeep_conformance.servers.containers import image_variable
from chatkeep_conformance.servers.server import to_stderr

ENTRYPOINT = Path(__file__).with_name("entrypoint.py")
# conda-forge has no MongoDB shell, so the first account is made from Python.
TOOLS = ("python 3.12.*", "pymongo")
ACCOUNT = 999
WRITABLE = ["tmp", "data", "data/db", "var/lib/postgresql", "var/lib/mysql"]
GLIBC = ["libc", "libm", "libdl", "libpthread", "librt", "libresolv", "libutil", "libnss_files"]
UNNEEDED = {"include", "conda-meta", "blank-data", "mongos", "doc", "man", "__pycache__"}


def download() -> None:
    """Fill the cache, after which building needs no network."""
    install(*TOOLS)
    for description in SERVERS.values():
        install(description.package)


def build() -> dict[str, str]:
    """Give the engine each image that it lacks, and return the variables that name them."""
    with contextlib.closing(DockerClient(timeout=900).client) as engine:
        return {image_variable(backend): _build(engine, backend) for backend in SERVERS}


def _build(engine, backend: str) -> str:
    description = SERVERS[backend]
    programs, tools = install(description.package), install(*TOOLS)
    recipe = f"{programs} {tools} {ENTRYPOINT.read_text()} {Path(__file__).read_text()}"
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    name = f"localhost/chatkeep-stand-in-{backend}:{digest[:12]}"
    if any(name in image.tags for image in engine.images.list()):
        return name
    to_stderr(f"Building {name}")
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        with tarfile.open(archive.name, "w") as root:
            _add_system(root)
            _add(root, "entrypoint.py", f"#!{tools}/python\n{ENTRYPOINT.read_text()}".encode())
            for prefix in (programs.parent, tools.parent):
                _add_packages(root, prefix)
        settings = [
            'ENTRYPOINT ["/entrypoint.py"]',
            f"CMD {json.dumps(description.image_command[:1])}",
            f"ENV PATH={programs}:/bin",
            f"EXPOSE {description.port}",
            f"USER {ACCOUNT}",
        ]
        engine.api.import_image(archive.name, repository=name, changes=settings)
    return name


def _add_system(root: tarfile.TarFile) -> None:
    linked = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True).stdout
    files = {Path("/bin/sh"), *map(Path, re.findall(r"(/\S+) \(0x", linked))}
    libraries = next(path.parent for path in files if path.name.startswith("libc.so"))
    files |= {path for name in GLIBC for path in libraries.glob(f"{name}.so.*")}
    for path in files:
        _add(root, str(path), path.read_bytes())
    _add(root, "etc/passwd", f"server:x:{ACCOUNT}:{ACCOUNT}::/tmp:/bin/sh\n".encode())
    _add(root, "etc/group", f"server:x:{ACCOUNT}:\n".encode())
    for folder in WRITABLE:
        _add(root, folder, owner=ACCOUNT)


def _add_packages(root: tarfile.TarFile, prefix: Path) -> None:
    """At the same path as here, since the builds have it written into them."""

    def readable(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if Path(entry.name).name in UNNEEDED or entry.name.endswith(".a"):
            return None
        entry.mode, entry.uid, entry.gid = 0o755, 0, 0
        return entry

    for folder in reversed(prefix.parents[:-1]):
        if str(folder)[1:] not in root.getnames():
            _add(root, str(folder))
    root.add(prefix, filter=readable)


def _add(root: tarfile.TarFile, name: str, content: bytes | None = None, owner: int = 0) -> None:
    """Add a file, or a folder if there is no content."""
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
    entry.size, entry.mode, entry.uid, entry.gid = len(content or b""), 0o755, owner, owner
    root.addfile(entry, BytesIO(content or b""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--download", action="store_true", help="only fill the cache; no engine")
    if parser.parse_args().download:
        download()
    else:
        for variable, image in build().items():
            print(f"export {variable}={image}")
