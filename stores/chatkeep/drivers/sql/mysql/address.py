"""From a MySQL URL, as SQLAlchemy or the mysql client would take it, to PyMySQL's settings."""

import ssl
from typing import Any

from chatkeep.drivers.sql.address import parse
from chatkeep.drivers.sql.mysql.statements import whole_seconds
from chatkeep.errors import ConfigError
from chatkeep.plugins import unknown_name
from chatkeep.store.urls import as_flag, as_seconds

_PASSED_ON = ("user", "unix_socket", "bind_address", "program_name", "read_default_file")
_TIMEOUTS = ("connect_timeout", "read_timeout", "write_timeout")
# These concern text or a session's habits, and only bytes are stored.
_NOT_NEEDED = ("charset", "collation", "use_unicode", "binary_prefix", "autocommit", "sql_mode")
_TLS_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key")
_TLS = (
    *_TLS_FILES,
    *("ssl", "ssl_mode", "ssl_disabled", "ssl_key_password"),
    *("ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname"),
)
_KNOWN = (*_PASSED_ON, *_TIMEOUTS, *_NOT_NEEDED, *_TLS, "password")
_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")


def connection_settings(url: str, timeout: float) -> dict[str, Any]:
    """The keyword arguments of `pymysql.connect`, but for TLS, whose options are under `ssl`."""
    parsed = parse(url, {*_KNOWN, *(name.replace("_", "-") for name in _TLS)})
    options: dict[str, str] = {}
    for name, value in parsed.query.items():
        if not isinstance(value, str):
            raise ConfigError(f"the URL gives the option {name!r} twice")
        options[name.replace("-", "_")] = value
    if not parsed.database:
        raise ConfigError("the URL names no database; write mysql://user:password@host/database")
    tls = {name: options[name] for name in _TLS if name in options}
    longest = min(timeout, whole_seconds(timeout))
    return {
        "host": parsed.host,
        "port": parsed.port or 3306,
        "user": parsed.username,
        # PyMySQL would encode it as latin1, where the server's own client sends UTF-8.
        "password": options.get("password", parsed.password or "").encode(),
        "database": parsed.database,
        **{name: options[name] for name in _PASSED_ON if name in options},
        **{name: min(as_seconds(name, options.get(name, longest)), longest) for name in _TIMEOUTS},
        "ssl": {**tls, "ssl_mode": _mode(tls)},
    }


def tls_settings(options: dict[str, str]) -> dict[str, Any]:
    """PyMySQL's arguments for these TLS options. Reads the files that they name."""
    mode = options["ssl_mode"]
    if mode == "preferred":
        return {}
    if mode == "disabled":
        return {"ssl_disabled": True}
    try:
        context = ssl.create_default_context(
            cafile=options.get("ssl_ca"), capath=options.get("ssl_capath")
        )
        if "ssl_cert" in options:
            # With no password at all, OpenSSL would ask for one at the terminal.
            password = options.get("ssl_key_password", "")
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), password)
    except OSError as error:
        files = ", ".join(f"{name}={options[name]}" for name in _TLS_FILES if name in options)
        raise ConfigError(f"cannot use the certificates ({files}): {error}") from error
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the server's own certificates fail
    context.check_hostname = mode == "verify_identity"
    if mode == "required":
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}


def _mode(options: dict[str, str]) -> str:
    def flag(*names: str) -> bool | None:
        return next((as_flag(name, options[name]) for name in names if name in options), None)

    has_authority = "ssl_ca" in options or "ssl_capath" in options
    if "ssl_mode" in options:
        mode = options["ssl_mode"].lower().replace("-", "_")
        if mode not in _MODES:
            raise unknown_name("ssl_mode", mode, _MODES)
        # As in the mysql client, an authority that is named is never ignored.
        return "verify_ca" if has_authority and mode in ("preferred", "required") else mode
    if flag("ssl_disabled") or flag("ssl") is False:
        return "disabled"
    name, certificate = flag("ssl_verify_identity", "ssl_check_hostname"), flag("ssl_verify_cert")
    if name:
        return "verify_identity"
    if certificate or (certificate is None and has_authority):
        return "verify_ca" if name is False or certificate else "verify_identity"
    return "required" if options.keys() - {"ssl_disabled"} else "preferred"
