"""The `chatkeep` command. Other packages add commands through `chatkeep.commands` entry points."""

import os
import sys
from collections.abc import Callable, Sequence
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from chatkeep.cli import chat, memories, moving, upkeep
from chatkeep.cli.terminal import complain
from chatkeep.errors import ChatkeepError, ConfigError
from chatkeep.plugins import installed

_OWN: dict[str, Callable[..., None]] = {
    "ls": memories.ls,
    "show": memories.show,
    "rm": memories.rm,
    "chat": chat.chat,
    "copy": moving.copy,
    "export": moving.export,
    "import": moving.import_,
    "health": upkeep.health,
    "purge": upkeep.purge,
    "schema": upkeep.schema,
    "key": upkeep.key,
    "rewrite": upkeep.rewrite,
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exit status: 0 done, 1 a part failed or is missing, 2 could not run."""
    _replace_closed_streams()
    if isinstance(sys.stdout, TextIOWrapper):  # its encoding may lack a message's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if arguments is None else arguments
    try:
        _application(words[0] if words else "")(args=arguments, prog_name="chatkeep")
    except (ChatkeepError, OSError) as error:
        complain(error)
        _drop_unwritable_output()
        raise SystemExit(2) from None


def _replace_closed_streams() -> None:
    """Python gives None for a stream that was closed, as by `<&-` or `>&-`.

    Input is then empty and complaints are dropped. Output is opened read-only, so that writing
    to it fails: an export that went nowhere must not pass for a success.
    """
    for name, access, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))


def _drop_unwritable_output() -> None:
    """Otherwise Python tries to write it again as it exits, and changes the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _application(wanted: str) -> typer.Typer:
    """The program with all commands, or only with `wanted` if that is one of our own."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # help through Rich takes twice as long to appear
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_chatkeep)
    if wanted in _OWN:  # finding and loading plug-ins takes longer than most commands do
        app.command(wanted)(_OWN[wanted])
        return app
    for name, command in _OWN.items():
        app.command(name)(command)
    for name, entry in installed("chatkeep.commands").items():
        if name not in _OWN:
            _mount(app, name, entry)
    return app


def _mount(app: typer.Typer, name: str, entry: Any) -> None:
    """Add a plug-in's command, or one that says why it is broken."""
    try:
        command, trial = entry.load(), typer.Typer()
        trial.command()(command)
        typer.main.get_command(trial)
    except Exception as error:
        problem = f"the plug-in {name!r} cannot be loaded: {type(error).__name__}: {error}"

        def broken() -> None:
            """This plug-in cannot be loaded. Run it to see why."""
            raise ConfigError(problem)

        anything = {"allow_extra_args": True, "ignore_unknown_options": True}
        app.command(name, context_settings=anything)(broken)
    else:
        app.command(name)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"chatkeep {version('chatkeep')}")
        raise typer.Exit


def _chatkeep(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Look into, move and check stores of LLM conversations."""
