"""The fuzz targets on fixed inputs, so that they keep up with the code between fuzzing runs."""

import subprocess
import sys

import pytest

from fuzz.targets import NAMES

_RUN = """
from fuzz.inputs import random_inputs
from fuzz.targets.{} import run
for data in random_inputs(500):
    run(data)
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_target_finds_no_fault(name, pytestconfig):
    # In a child, since a fault may be a crash and one target installs an audit hook for good.
    command = [sys.executable, "-c", _RUN.format(name)]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
