"""Running `chatkeep check` as a user does."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-P", "-c", "from chatkeep.cli import main; main()", "check"]


def run_check(*arguments, cwd=None, env=None):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
    )


def results_of(run):
    return json.loads(run.stdout)["results"]
