"""What redis-py's exceptions mean."""

import ssl
from collections.abc import Iterator

from redis import exceptions

from chatkeep.drivers.redis.link import NotSentError
from chatkeep.drivers.redis.scripts import DAMAGED
from chatkeep.store.driver import Fault

# Many errors of the server have no class, or lose it inside a script or a search for the primary.
_DAMAGE = ("WRONGTYPE", DAMAGED)
_MISCONFIGURATION = (
    "NOPERM",
    "ACL failure",
    "can't run this command",
    "AuthenticationError",
    "Authentication required",
    "invalid username-password",
    "DB index is out of range",
    "DENIED",
    "unknown command",
    "Cluster mode is not enabled",
    "cluster support disabled",
    "CERTIFICATE_VERIFY_FAILED",
    "CERTIFICATE_REQUIRED",
    "ALERT_UNKNOWN_CA",
    "WRONG_VERSION_NUMBER",
    "NO_CERTIFICATE_OR_CRL_FOUND",
)
_PASSING = ("BUSY ", "NOREPLICAS", "READONLY")


class UnreplicatedError(Exception):
    """A write reached the primary, but too few replicas."""


def classify(error: Exception) -> Fault:
    """Say what an exception means for the store."""
    text = str(error)
    if any(mark in text for mark in _DAMAGE):
        return Fault.CORRUPT
    causes = list(_causes(error))
    if any(_is_misconfiguration(cause) for cause in causes):
        return Fault.CONFIG
    if isinstance(
        error,
        NotSentError
        | exceptions.BusyLoadingError
        | exceptions.ReadOnlyError
        | exceptions.AskError
        | exceptions.TryAgainError
        | exceptions.ClusterDownError
        | exceptions.RedisClusterException,
    ):
        return Fault.BUSY
    if isinstance(error, exceptions.ResponseError):
        return Fault.BUSY if any(mark in text for mark in _PASSING) else Fault.REFUSED
    return Fault.LOST


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_misconfiguration(error: BaseException) -> bool:
    return isinstance(
        error,
        exceptions.AuthenticationError
        | exceptions.AuthenticationWrongNumberOfArgsError
        | exceptions.NoPermissionError
        | ssl.SSLCertVerificationError,
    ) or any(mark in str(error) for mark in _MISCONFIGURATION)
