"""Putting other people's text on a terminal, where it must stay text."""

import json
import re
import sys

import typer

# C0 and C1 controls, the marks that reorder a line, line separators and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028\u2029\ud800-\udfff]")


def inert(text: str, keep: str = "") -> str:
    """The text with every character that a terminal would obey spelt out, except those kept."""
    return _ACTIVE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def complain(problem: object, label: str = "Error") -> None:
    """Write one line to stderr."""
    # Not typer.echo, which would write past a progress bar instead of above it.
    print(inert(f"{label}: {' '.join(str(problem).splitlines())}"), file=sys.stderr)


def echo_json(value: object) -> None:
    """Write JSON in ASCII, which no terminal takes for anything else."""
    typer.echo(json.dumps(value).replace("\x7f", "\\u007f"))
