"""Finding things by name: other people's entry points, and the hint for a misspelt name."""

from collections.abc import Iterable
from typing import Any

from chatkeep.errors import ConfigError


def installed(group: str) -> dict[str, Any]:
    """The entry points of a group, by name."""
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    return {entry.name: entry for entry in entry_points(group=group)}


def load_plugin(group: str, name: str) -> Any:
    """What the entry point names, or None if there is no such entry point."""
    entry = installed(group).get(name)
    try:
        return entry.load() if entry else None
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"the plug-in {name!r} cannot be loaded: {error}") from error


def missing_extra(feature: str, extra: str, error: ImportError) -> ConfigError:
    """The error for a library that is not installed."""
    return ConfigError(f"{feature} needs the {extra!r} extra: install chatkeep[{extra}] ({error})")


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ConfigError:
    """The error for a misspelt name, with the nearest right one or else all of them."""
    from difflib import get_close_matches

    choices = sorted(known)
    shown = str(name)[:80]
    nearest = get_close_matches(shown.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return ConfigError(f"unknown {kind} {shown!r}; {hint}")
