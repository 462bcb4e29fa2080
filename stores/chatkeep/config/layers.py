"""Reading settings from each place where they may be written."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from chatkeep.errors import ConfigError
from chatkeep.plugins import unknown_name
from chatkeep.store.urls import STORE_OPTIONS, redact, take_options

_MEMORY_OPTIONS = ("policy", "dialect", "history")
_IN_URL = (*STORE_OPTIONS, *_MEMORY_OPTIONS)
_SETTINGS = ("url", *_IN_URL, "encryption_keys")
_PREFIX = "CHATKEEP_"
_REFERENCE = re.compile(r"\$\{(\w+)(:?[-?=][^}]*)?\}")


def known_keys(kind: str, given: Mapping[Any, Any], known: Collection[str]) -> dict[str, Any]:
    """The entries that are not None, by their proper names. Case, and '-' for '_', are forgiven."""
    entries: dict[str, Any] = {}
    for key, value in given.items():
        name = str(key).strip().lower().replace("-", "_")
        if name not in known:
            raise unknown_name(kind, key, known)
        if name in entries:
            raise ConfigError(f"the {kind} {name!r} is given twice")
        if value is not None:
            entries[name] = value
    return entries


def layer_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with those that their URL carries taken out of it and put under `in_url`."""
    layer = known_keys("setting", settings, _SETTINGS)
    if "url" in layer:
        if not isinstance(layer["url"], str):
            raise ConfigError(f"url must be text, not {type(layer['url']).__name__}")
        layer["url"], layer["in_url"] = take_options(layer["url"].strip(), _IN_URL)
        # The driver judges the other options, but has never heard of these.
        for pair in filter(None, layer["url"].partition("?")[2].split("&")):
            name = pair.partition("=")[0]
            if _near_miss(name.lower(), _MEMORY_OPTIONS, cutoff=0.8):
                raise unknown_name("URL option", name, _MEMORY_OPTIONS)
    return layer


def _near_miss(name: str, known: Collection[str], cutoff: float) -> str | None:
    from difflib import get_close_matches

    alike = [each for each in known if abs(len(each) - len(name)) <= 2]
    return next(iter(get_close_matches(name, alike, n=1, cutoff=cutoff)), None)


def read_environment() -> dict[str, Any]:
    """The layer of `CHATKEEP_*` variables. An empty one counts as not set."""
    settings = {}
    for variable, value in os.environ.items():
        name = variable[len(_PREFIX) :].lower()
        if not variable.startswith(_PREFIX) or not value.strip() or name == "config":
            continue
        if name in _SETTINGS:
            settings[name] = value.strip()
            continue
        # Only a near miss is refused: secrets, and Kubernetes, use this prefix too.
        if near := _near_miss(name, (*_SETTINGS, "config"), cutoff=0.66):
            meant = _PREFIX + near.upper()
            raise ConfigError(f"unknown variable {variable}; did you mean {meant}?")
    return layer_of(settings)


def read_source(source: object) -> dict[str, Any]:
    """The layer of a mapping or a TOML file."""
    if isinstance(source, Mapping):
        return layer_of(_with_secrets(source))
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"give a URL, a TOML file or a mapping, not {type(source).__name__}")
    return layer_of(read_file(source))


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML file, with each `${NAME}` filled in."""
    import tomllib

    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
        return _with_secrets(tomllib.loads(text))
    except OSError as error:
        problem = f"{error.strerror}; name a TOML file, or a URL such as sqlite:///chat.db"
    except UnicodeError:
        problem = "it is not UTF-8 text, which TOML must be"
    except (ValueError, RecursionError) as error:
        problem = f"it is not valid TOML: {error}"
    except (ConfigError, RuntimeError) as error:  # the latter for an unknown ~user
        problem = str(error)
    raise ConfigError(f"{redact(os.fspath(path))}: {problem}")


def _with_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    known = known_keys("setting", settings, _SETTINGS)
    # Checked here, since a policy that is overridden is never looked at.
    if isinstance(policy := known.get("policy"), Mapping) and (stray := policy.keys() & _SETTINGS):
        raise ConfigError(f"{min(stray)} is inside the policy; move it above [policy]")
    return {name: _filled_in(value, name == "url") for name, value in known.items()}


def _filled_in(value: Any, is_url: bool = False) -> Any:
    def secret(reference: re.Match[str]) -> str:
        if reference[2]:
            raise ConfigError(f"write just ${{{reference[1]}}}; a shell's defaults are not read")
        if not (found := os.environ.get(reference[1])):
            raise ConfigError(f"{reference[0]} is used, but that environment variable is not set")
        before, after = value[: reference.start()], value[reference.end() :]
        in_login, in_query = bool(before) and "@" in after, "?" in before
        escaped = is_url and (in_login or in_query)
        return quote(found, safe="", errors="surrogateescape") if escaped else found

    if isinstance(value, Mapping):
        return {key: _filled_in(item) for key, item in value.items()}
    return _REFERENCE.sub(secret, value) if isinstance(value, str) else value
