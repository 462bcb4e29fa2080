"""Fuzz each target for a bounded time, in a process of its own, and keep the inputs that fail."""

import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from fuzz.inputs import random_inputs
from fuzz.targets import NAMES

_LIMITS = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=2048"]


def _work(name: str, options: list[str]) -> None:
    import atheris

    with atheris.instrument_imports(include=["chatkeep"]):
        target = import_module(f"fuzz.targets.{name}")
        for data in random_inputs(300):  # reaches what chatkeep imports lazily
            try:
                target.run(data)
            except Exception:  # they are the first corpus too, so libFuzzer will report it
                break
    atheris.Setup([name, *options], target.run)
    atheris.Fuzz()


def _fuzz(name: str, seconds: int, seed: int, findings: Path) -> bool:
    findings.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as corpus:
        for number, data in enumerate(random_inputs(300)):
            Path(corpus, str(number)).write_bytes(data)
        options = [f"-max_total_time={seconds}", f"-seed={seed}", *_LIMITS]
        options.append(f"-artifact_prefix={findings / name}-")
        result = subprocess.run(
            [sys.executable, "-m", "fuzz", name, "--worker", *options, corpus],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=seconds + 300,
        )
    lines = result.stdout.splitlines()
    print(f"{name}:", *lines[-40 if result.returncode else -1 :], sep="\n    ", flush=True)
    return not result.returncode


def main() -> int:
    """Exit with 1 if any target failed."""
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(NAMES)}; all by default")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--seed", type=int, default=1, help="0 picks a random one")
    parser.add_argument("--findings", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", type=Path, help="run the targets once, on this file")
    parser.add_argument("--worker", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = parser.parse_args()
    names = given.targets or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"unknown target {min(unknown)!r}")
    if given.seconds < 1:
        parser.error("--seconds must be at least 1")
    if given.worker:
        _work(names[0], given.worker)
    if given.replay:
        for name in names:
            import_module(f"fuzz.targets.{name}").run(given.replay.read_bytes())
        return 0
    passed = [_fuzz(name, given.seconds, given.seed, given.findings) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
