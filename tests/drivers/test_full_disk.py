"""A write that finds no room is refused, and loses nothing before or after it."""

import contextlib
import multiprocessing
import random
import resource
import subprocess
import sys

import pytest

from chatkeep import Message, UnavailableError, open_store
from tests.backends import EMBEDDED

ON_DISK = [backend for backend in EMBEDDED if backend != "memory"]
ROOM = 1024 * 1024


def message(seed, size):
    return Message.user(random.Random(seed).randbytes(size // 2).hex())


def run_out_of_room(url, scarcity):
    stored = [message(0, 100)]
    with open_store(url) as store:
        store.update_messages("k", stored)
        with scarcity:
            for write, key in [
                (store.append_messages, "k"),
                (store.update_messages, "k"),
                (store.update_messages, "new"),
            ]:
                with pytest.raises(UnavailableError):
                    write(key, [message(1, 2 * ROOM)])
                with open_store(url) as other:
                    assert (other.get_messages("k"), other.get_messages("new")) == (stored, [])
            with contextlib.suppress(UnavailableError):
                for seed in range(2, 100):
                    store.append_messages("k", [message(seed, ROOM // 20)])
                    stored.append(message(seed, ROOM // 20))
            assert store.get_messages("k") == stored
        stored += [message(100, 2 * ROOM), message(101, 100)]
        store.append_messages("k", stored[-2:])
    with open_store(url) as store:
        assert store.get_messages("k") == stored
        assert list(store.memory_ids()) == ["k"]


@contextlib.contextmanager
def file_size_limit():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def ballast(folder):
    with open(f"{folder}/ballast", "wb") as file:
        file.write(bytes(15 * ROOM))
        file.flush()
        yield
        file.truncate(0)


def under_a_size_limit(url):
    run_out_of_room(url, file_size_limit())


@pytest.mark.parametrize("backend", ON_DISK)
def test_a_file_size_limit(backend, fresh_url):
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=under_a_size_limit, args=(fresh_url(backend),))
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.slow
@pytest.mark.parametrize("backend", ON_DISK)
def test_a_full_file_system(backend, tmp_path, pytestconfig):
    """The mount lives in the child's own namespace, so it needs no rights and ends with it."""
    mount = 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"'
    url = EMBEDDED[backend].format(path=tmp_path / "store")
    child = [sys.executable, "-m", "tests.drivers.test_full_disk", url, tmp_path]
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path, *child]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    run_out_of_room(sys.argv[1], ballast(sys.argv[2]))
