"""What pymongo's exceptions mean."""

from bson.errors import InvalidBSON
from pymongo import errors

from chatkeep.store.driver import Fault

# The server's error codes.
_UNAUTHORIZED, _LOGIN_FAILED, _ATLAS_REFUSED, _BAD_NAMESPACE = 13, 18, 8000, 73
_UNKNOWN_WRITE_CONCERN, _INDEX_OPTIONS_CONFLICT, _INDEX_KEYS_CONFLICT = 79, 85, 86
_DATABASE_DIFFERS_IN_CASE, _NO_SHARD_KEY, _MECHANISM_UNAVAILABLE = 13297, 61, 334
_TYPE_MISMATCH, _PATH_NOT_VIABLE, _DATA_CORRUPTION = 14, 28, 378
BAD_VALUE, _OUT_OF_DISK, _DOCUMENT_TOO_LARGE, _VALIDATION_FAILED = 2, 14031, 10334, 121
_WRITES_BLOCKED = 371

_BY_CODE = {
    **dict.fromkeys(
        (
            *(_UNAUTHORIZED, _LOGIN_FAILED, _MECHANISM_UNAVAILABLE, _BAD_NAMESPACE, BAD_VALUE),
            *(_UNKNOWN_WRITE_CONCERN, _INDEX_OPTIONS_CONFLICT, _INDEX_KEYS_CONFLICT),
            *(_DATABASE_DIFFERS_IN_CASE, _NO_SHARD_KEY, _VALIDATION_FAILED),
        ),
        Fault.CONFIG,
    ),
    **dict.fromkeys((_TYPE_MISMATCH, _PATH_NOT_VIABLE, _DATA_CORRUPTION), Fault.CORRUPT),
    **dict.fromkeys(
        (_OUT_OF_DISK, _DOCUMENT_TOO_LARGE, _WRITES_BLOCKED, _ATLAS_REFUSED), Fault.REFUSED
    ),
}
# pymongo reports a failed TLS handshake as a server that it could not find.
_TLS_FAILURES = ("CERTIFICATE_VERIFY_FAILED", "certificate verify failed", "_ALERT_")


class ContendedError(Exception):
    """Other writers kept getting in the way. Nothing was changed."""


class UnfinishedError(Exception):
    """Something was done, but not all: a key's overflow is still there, or a group is in doubt."""


def classify(error: Exception) -> Fault:
    """Say what an exception means for the store."""
    if isinstance(error, errors.WriteConcernError | UnfinishedError):
        return Fault.LOST  # the primary has the write, or part of it
    if isinstance(error, errors.OperationFailure):
        if error.code == _ATLAS_REFUSED and "auth" in str(error).lower():
            return Fault.CONFIG
        # Any other may come from a failover, in the middle of a write.
        return _BY_CODE.get(error.code or 0, Fault.LOST)
    if isinstance(error, InvalidBSON):
        return Fault.CORRUPT
    if isinstance(error, errors.DocumentTooLarge):
        return Fault.REFUSED
    if isinstance(error, errors.ConfigurationError | errors.InvalidOperation) or any(
        mark in str(error) for mark in _TLS_FAILURES
    ):
        return Fault.CONFIG
    if isinstance(
        error, ContendedError | errors.ServerSelectionTimeoutError | errors.WaitQueueTimeoutError
    ) or isinstance(error.__cause__, ConnectionRefusedError):
        return Fault.BUSY
    return Fault.LOST
