"""Getting a model's library and files, with errors that say what is missing."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from chatkeep.errors import ChatkeepError, ConfigError
from chatkeep.plugins import missing_extra

Source = str | os.PathLike[str]
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def library(name: str, feature: str, extra: str) -> Any:
    """The module called `name`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise missing_extra(feature, extra, error) from error


@contextmanager
def loading(model: object) -> Iterator[None]:
    """Turn whatever a library raises while it loads `model` into a `ConfigError`."""
    try:
        yield
    except ChatkeepError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"[:500]
        raise ConfigError(f"the model {str(model)[:200]!r} cannot be loaded: {reason}") from error


def model_file(model: Source, name: str, revision: str | None) -> Path:
    """A file of the model in the folder `model`, or else of the one so named on the hub."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        for path in (folder / name, folder / Path(name).name):
            if path.is_file():
                return path
        raise ConfigError(f"the folder {str(folder)!r} has no {name}")
    if not isinstance(model, str) or not _HUB_NAME.fullmatch(model):
        raise ConfigError(f"{str(model)[:200]!r} is neither a folder nor a model's name")
    hub = import_module("huggingface_hub")  # tokenizers depends on it
    return Path(hub.hf_hub_download(model, name, revision=revision))


def tokenizer_from(definition: str | bytes, max_tokens: int | None = None) -> Any:
    """The tokenizer in a `tokenizer.json`, less the padding and truncation it was saved with."""
    settings = json.loads(definition)
    settings["padding"] = None
    settings["truncation"] = max_tokens and {
        "direction": "Right",
        "max_length": max_tokens,
        "strategy": "LongestFirst",
        "stride": 0,
    }
    tokenizer = import_module("tokenizers").Tokenizer.from_str(json.dumps(settings))
    # tokenizers 1.0 added this step, and transformers still holds its users below 1.0.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
