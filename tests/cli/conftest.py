import sys
from typing import NamedTuple

import pytest

from chatkeep.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def chatkeep(capfd, monkeypatch, tmp_path):
    """Run a command in an empty folder, in this process: any traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.excepthook", sys.excepthook)  # Typer replaces it

    def run(*words):
        capfd.readouterr()
        with pytest.raises(SystemExit) as caught:
            main(words)
        return Run(caught.value.code, *capfd.readouterr())

    return run
