"""A comparison as words and cells, for the terminal and the page alike, and as JSON."""

import json
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from chatkeep_conformance.compare.results import Comparison, Row
from chatkeep_conformance.compare.timing import show_seconds
from chatkeep_conformance.compare.workload import WINDOW

FIGURES = ("Median", "p99", "Turns/s", "Stored")
COLUMNS = ("Store", "Serializer", "Clauses", *FIGURES, "Durable")


def cells(row: Row) -> list[str]:
    """The text of each of `COLUMNS`."""
    if not row.conformance:
        clauses = "not run"
    elif row.failed:
        clauses = f"{len(row.conformance.failed)} FAILED"
    else:
        clauses = f"{row.conformance.passed} pass"
    return [
        row.store,
        row.serializer,
        clauses,
        show_seconds(row.turn.median),
        show_seconds(row.turn.p99),
        f"{row.turns_per_second:,.0f}",
        "unknown" if row.bytes_stored is None else decimal(row.bytes_stored),
        {True: "yes", False: "no", None: "unknown"}[row.durable],
    ]


def method(comparison: Comparison) -> list[str]:
    """What was measured, and where."""
    return [
        f"Workload: {comparison.workload}. Conversations: {comparison.conversations:,}. "
        f"Messages: {comparison.messages:,}.",
        f"A turn adds a question, builds the prompt from a window of {WINDOW.limit} messages, and "
        f"adds the reply. Turns/s is from {comparison.threads} threads in one process.",
        f"Measured on {comparison.machine}.",
    ]


def notes(comparison: Comparison) -> list[str]:
    """Each store's version and durability, and each clause that failed."""
    lines = []
    for row in comparison.rows:
        name = f"{row.store} {row.version}" if row.version else row.store
        line = f"{name}: {row.durability or 'durability unknown'}"
        if row.conformance and row.conformance.skipped:
            line += f" (clauses skipped: {row.conformance.skipped})"
        lines.append(line)
        if row.conformance and row.failed:
            failed = ", ".join(row.conformance.failed)
            lines.append(f"{row.store} with {row.serializer} failed {failed}")
    return list(dict.fromkeys(lines))


def print_table(comparison: Comparison, console: Console) -> None:
    """Show the comparison in a terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in COLUMNS:
        table.add_column(column, justify="right" if column in FIGURES else "left", overflow="fold")
    for row in comparison.rows:
        table.add_row(*map(Text, cells(row)), style="red" if row.failed else None)
    console.print(table, "")
    console.print(Text("\n".join(notes(comparison))), end="\n\n")
    console.print(Text("\n".join(method(comparison)), style="dim"))


def to_json(comparison: Comparison) -> str:
    """Every field, with times in seconds."""
    return json.dumps(asdict(comparison), indent=2) + "\n"
