"""Ends a sandbox's processes and removes its folder once their owner is gone, even by SIGKILL.

Runs as a script. Its input has a line `PID SIGNAL` for each process that starts, and a line `PID`
for each that has ended.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time


def end_tree(pid: int, first_signal: int = signal.SIGKILL) -> None:
    """End a process and its descendants, and return when none of them runs."""
    import psutil

    def runs(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    def wait(processes: list[psutil.Process], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(map(runs, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)

    tree = []
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        # Stopped, it cannot start a child that the listing misses.
        root.suspend()
        tree = [root, *root.children(recursive=True)]
        root.send_signal(first_signal)
        if first_signal != signal.SIGKILL:
            root.resume()
            wait([root], 10)
    for process in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    wait(tree, 30)


def _guard(owner: int, folder: str) -> None:
    running: dict[int, int] = {}
    with open(0, "rb", buffering=0) as lines:
        while True:
            if not select.select([lines], [], [], 0.5)[0]:
                # The owner's forks keep the pipe open after the owner has died.
                if os.getppid() != owner:
                    break
                continue
            words = [int(word) for word in lines.readline().split()]
            if not words:
                break
            if len(words) == 2:
                running[words[0]] = words[1]
            else:
                running.pop(words[0], None)
    for pid, first_signal in reversed(running.items()):
        end_tree(pid, first_signal)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _guard(int(sys.argv[1]), sys.argv[2])
