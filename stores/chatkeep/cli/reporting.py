"""Showing a transfer as it runs, and its report when it ends."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import typer

from chatkeep.cli.arguments import Format
from chatkeep.cli.terminal import complain, echo_json

if TYPE_CHECKING:
    from chatkeep.transfer import Outcome, Report


def run_and_report(
    verb: str,
    transfer: "Callable[[Callable[[Outcome], object]], Report]",
    format: Format = Format.TEXT,
    *,
    dry_run: bool = False,
    to_stderr: bool = False,
    named: bool = False,
) -> "Report":
    """Run `transfer(progress)`. Each outcome that has something to say goes to stderr at once.

    With `named`, the user chose the ids, and is told which of them are missing.
    """

    def advance(outcome: "Outcome") -> None:
        count_one()
        is_missing = named and outcome.status == "gone"
        if detail := "it does not exist" if is_missing else outcome.detail:
            whose = f" {outcome.memory_id[:200]!r}" if outcome.memory_id else ""
            complain(detail, f"{outcome.status}{whose}")

    with _counter(verb) as count_one:
        report = transfer(advance)
    if format is Format.JSON:
        counts = {str(status): count for status, count in report.counts.items()}
        problems = msgspec.to_builtins(report.problems)
        echo_json({"ok": report.ok, "dry_run": dry_run, "counts": counts, "problems": problems})
    else:
        typer.echo(f"{'Dry run: ' if dry_run else ''}{report}", err=to_stderr)
    return report


@contextmanager
def _counter(verb: str) -> Iterator[Callable[[], None]]:
    """A function that counts one more memory, on a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console  # slow to import
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), f"{verb}: {{task.completed:,.0f}} memories", TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(verb, total=None))
