"""Commands about a store as a whole."""

from typing import Annotated, Any

import typer

from chatkeep.cli.arguments import Format, Namespace, Output, StoreName, configured, opened
from chatkeep.cli.reporting import run_and_report
from chatkeep.cli.terminal import complain, echo_json, inert
from chatkeep.errors import CorruptDataError, UnavailableError


def health(
    store: StoreName = None, namespace: Namespace = None, format: Output = Format.TEXT
) -> None:
    """Try one read, and show the backend's version, durability and size.

    Exit status: 0 it answered, 1 it did not, 2 the settings are wrong.

    Example: chatkeep health redis://cache --format json
    """
    facts: dict[str, Any]
    try:
        with opened(store, namespace) as live:
            probe = live.health()
            facts = {"ok": probe.ok, "seconds": round(probe.seconds, 6)}
            facts |= live.describe() if probe else {"error": probe.error}
    except (UnavailableError, CorruptDataError) as error:
        facts = {"ok": False, "error": str(error)}
    if format is Format.JSON:
        echo_json(facts)
    else:
        width = max(map(len, facts))
        for name, value in facts.items():
            shown = ("yes" if value else "no") if isinstance(value, bool) else value
            typer.echo(inert(f"{name:{width}}  {shown}"))
    raise typer.Exit(0 if facts["ok"] else 1)


def purge(
    store: StoreName = None, namespace: Namespace = None, format: Output = Format.TEXT
) -> None:
    """Erase the bytes of expired memories.

    Example: chatkeep purge sqlite:///chat.db
    """
    from rich.console import Console

    with opened(store, namespace) as live, Console(stderr=True).status("Purging"):
        purged = live.purge_expired()
    if format is Format.JSON:
        echo_json({"purged": purged})
    else:
        typer.echo(f"{purged:,} purged")


def schema(store: StoreName = None, namespace: Namespace = None) -> None:
    """Print the statements that create a store's tables, without connecting.

    Example: chatkeep schema postgresql://app@db/chat > chatkeep.sql
    """
    # The asyncio store is the one that does not connect when it is made.
    statements = configured(store, namespace, policy="none").open_async_store().schema()
    if statements:
        typer.echo(statements.rstrip("\n"))
    else:
        complain("this backend needs no schema", "Note")


def key(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="A short name for the key.")],
) -> None:
    """Print a new random encryption key.

    Example: export CHATKEEP_ENCRYPTION_KEYS=$(chatkeep key first)
    """
    from chatkeep.encryption import new_key

    typer.echo(new_key(key_id))


def rewrite(
    store: StoreName = None, namespace: Namespace = None, format: Output = Format.TEXT
) -> None:
    """Store every memory again, with today's serializer and newest key.

    Example: chatkeep rewrite 'sqlite:///chat.db?serializer=msgpack'
    """
    from chatkeep import transfer

    with opened(store, namespace) as live:
        report = run_and_report(
            "Rewriting", lambda progress: transfer.rewrite(live, progress=progress), format
        )
    if not report.counts:  # success is the sign that an old key may be dropped
        complain(f"there is nothing in the namespace {live.namespace!r}")
    raise typer.Exit(0 if report.ok and report.counts else 1)
