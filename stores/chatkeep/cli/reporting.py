"""Showing a transfer as it runs, and its report when it ends."""

from collections.abc import Callable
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
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = SpinnerColumn(), f"{verb}: {{task.completed:,.0f}} memories", TimeElapsedColumn()
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(verb, total=None)

    def advance(outcome: "Outcome") -> None:
        bar.advance(task)
        is_missing = named and outcome.status == "gone"
        if detail := "it does not exist" if is_missing else outcome.detail:
            whose = f" {outcome.memory_id[:200]!r}" if outcome.memory_id else ""
            complain(detail, f"{outcome.status}{whose}")

    with bar:
        report = transfer(advance)
    if format is Format.JSON:
        counts = {str(status): count for status, count in report.counts.items()}
        problems = msgspec.to_builtins(report.problems)
        echo_json({"ok": report.ok, "dry_run": dry_run, "counts": counts, "problems": problems})
    else:
        typer.echo(f"{'Dry run: ' if dry_run else ''}{report}", err=to_stderr)
    return report
