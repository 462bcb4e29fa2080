"""conda-forge's builds, installed once into the user's cache."""

import asyncio
import hashlib
import os
import platform
import re
import shutil
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chatkeep_conformance.servers.server import Progress, ServerError, to_stderr

if TYPE_CHECKING:
    from rattler import RepoDataRecord


def cache_folder() -> Path:
    """Where builds are kept: `$CHATKEEP_TEST_CACHE`, else the user's cache."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("CHATKEEP_TEST_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("chatkeep")


def build_once(folder: Path, build: Callable[[], object], progress: Progress) -> Path:
    """Have `build` make `folder`, unless some process has done so to the end."""
    from filelock import FileLock, Timeout

    done = folder / ".complete"
    if done.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(f"Waiting for another process to prepare {folder.name}")
        lock.acquire()
    try:
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            build()
            done.touch()
    finally:
        lock.release()
    return folder


def install(*specs: str, progress: Progress = to_stderr) -> Path:
    """Install conda-forge packages, such as `"valkey-server"`, and return their `bin` folder."""
    wanted = ", ".join(specs)
    cache = cache_folder()
    # A build has its own path written into it, so a cache that was moved is not used.
    digest = hashlib.sha256(f"{wanted} {platform.machine()} {cache}".encode()).hexdigest()
    prefix = cache / "servers" / f"{re.split(r'[^a-z0-9_-]', specs[0])[0]}-{digest[:8]}"

    async def download() -> None:
        from rattler import Gateway, VirtualPackage, solve

        progress(f"Looking up {wanted} on conda-forge")
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=cache / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        progress(f"Installing {wanted} ({len(records)} packages, {megabytes:.0f} MB) in {cache}")
        await _link(records, prefix)

    try:
        return build_once(prefix, lambda: _run(download()), progress) / "bin"
    except ModuleNotFoundError:
        raise
    except Exception as error:  # rattler's errors share no base class
        raise ServerError(f"could not install {wanted} from conda-forge: {error}") from error


def clone(programs: Path, prefix: Path) -> Path:
    """Link an installation's packages into `prefix` too, and return the new `bin` folder."""
    from rattler import PrefixRecord

    records = [PrefixRecord.from_path(path) for path in programs.parent.glob("conda-meta/*.json")]
    try:
        _run(_link(records, prefix))
    except Exception as error:
        raise ServerError(f"could not copy {programs.parent} to {prefix}: {error}") from error
    for folder, _, _ in os.walk(prefix):  # whatever the umask
        os.chmod(folder, 0o755)
    return prefix / "bin"


async def _link(records: Sequence["RepoDataRecord"], prefix: Path) -> None:
    import rattler

    await rattler.install(
        list(records),
        prefix,
        cache_dir=cache_folder() / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Run `work` on a thread, since the caller's may have an event loop. Ctrl-C cancels it."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    finally:
        loop.close()
