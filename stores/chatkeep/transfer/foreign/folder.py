"""LangChain's `FileChatMessageHistory`: a file for each conversation."""

from collections.abc import Iterator
from pathlib import Path

from chatkeep.errors import ConfigError
from chatkeep.store.urls import folder_of
from chatkeep.transfer.foreign.rows import Row


def rows(_system: str, url: str, name: str | None) -> Iterator[Row]:
    """One file, or a folder's files that match the pattern `name`. Each id is a file's name."""
    path = folder_of(url) if "://" in url else Path(url)
    if not path.exists():  # not shown: it may be a mistyped URL, with its password
        raise ConfigError("the source is neither a URL, nor a file or folder that exists")
    pattern = name or "*.json"
    files = sorted(file for file in path.glob(pattern) if file.is_file()) or [path]
    if not files[0].is_file():
        raise ConfigError(f"{str(path)!r} is neither a file nor a folder with {pattern} files")
    ids = {
        file.relative_to(path if path.is_dir() else path.parent).with_suffix("").as_posix(): file
        for file in files
    }
    if len(ids) < len(files):
        raise ConfigError(f"{pattern} matches files whose names differ only in their endings")
    for memory_id, file in ids.items():
        if (data := file.read_bytes()).startswith(b"SQLite format"):
            raise ConfigError(f"that is a database; name it as sqlite:///{file}")
        yield Row(memory_id, data)
