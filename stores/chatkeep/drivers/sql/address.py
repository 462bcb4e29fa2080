"""Reading a server's URL, with errors that never repeat a part of its password."""

import re
from collections.abc import Collection

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from chatkeep.errors import ConfigError
from chatkeep.store.urls import refuse_unknown_options

OPTIONS = ("table", "pool_size")


def parse(url: str, options: Collection[str]) -> URL:
    """The URL's parts, if it has no option but these and the driver's own."""
    refuse_unknown_options(url, (*options, *OPTIONS))
    if "\0" in url or "%00" in url:
        raise ConfigError("the URL has a NUL character in it")
    if re.match(r"[^:]*://[^:/]*:[^@]*@[^?]*@", url):
        raise ConfigError("the URL's password has an '@' in it; write that as %40")
    try:
        url.encode()
        parsed = make_url(url)
        if 0 < (1 if parsed.port is None else parsed.port) < 65536:
            return parsed
    except (ArgumentError, ValueError):
        pass
    raise ConfigError(
        "the URL is not like scheme://user:password@host:port/database, with a port from 1 to 65535"
    )
