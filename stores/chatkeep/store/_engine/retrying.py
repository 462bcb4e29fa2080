"""Calling a driver: opening it, trying again, and turning its exceptions into our errors."""

import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar

from chatkeep import telemetry
from chatkeep._concurrency.jitter import jitter
from chatkeep._concurrency.locks import KeyLocks
from chatkeep._concurrency.runtime import Runtime
from chatkeep._concurrency.signals import raise_if_interrupted, signal_error_in
from chatkeep.errors import ChatkeepError, ConfigError, CorruptDataError, UnavailableError
from chatkeep.store.driver import Driver, Fault
from chatkeep.store.urls import redact, scheme_of, scrub

T = TypeVar("T")

log = logging.getLogger("chatkeep.store")

# A deadline that has passed, so that a call is tried just once.
NO_RETRY = 0.0
# A server that was never reached is more often a wrong URL than an outage.
_PATIENCE_AT_FIRST = 1.0
_LONGEST_PAUSE = 0.5
_ERRORS = {Fault.CONFIG: ConfigError, Fault.CORRUPT: CorruptDataError}


def wait_limit(timeout: float) -> float:
    """The bound on each wait of a driver: a third of the deadline, so a stall can be outlived."""
    return timeout / 3


class Retrier:
    """Calls a driver within a deadline."""

    def __init__(self, driver: Driver, runtime: Runtime, url: str, timeout: float) -> None:
        self.driver = driver
        self.name = redact(url)
        self.backend = scheme_of(url)
        self.timeout = timeout
        self.ready = False
        self.closed = False
        self._runtime = runtime
        self._url = url
        # No attempt starts so late that its wait could pass the deadline.
        self.patience = timeout - wait_limit(timeout)
        self._opening = KeyLocks()

    def deadline(self, patience: float | None = None) -> float:
        """The time after which a call that starts now makes no further attempt."""
        return monotonic() + (self.patience if patience is None else min(patience, self.patience))

    async def open(self) -> None:
        """Open the driver, once."""
        refusal = f"{self.name} did not open within {self.timeout:g} s"
        await self._opening.run("", self._runtime, self.timeout, self._open, refusal)

    async def _open(self) -> None:
        if self.closed:
            raise ConfigError("the store is closed")
        if not self.ready:
            await self.call(self.deadline(_PATIENCE_AT_FIRST), self.driver.open)
            self.ready = not self.closed

    async def open_or_close(self) -> None:
        """Open the driver for a caller who, if that fails, will hold nothing to close."""
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise

    async def call(self, deadline: float, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Call a method of the driver that is safe to repeat."""
        if not self.ready and method != self.driver.open:
            await self.open()
        attempt = 0
        while True:
            try:
                return await method(*args)
            except Exception as error:
                await self.pause_or_raise(error, self.classify(error), attempt, deadline)
            attempt += 1

    def classify(self, error: Exception) -> Fault:
        """Say what a driver's exception means. One that is ours or the caller's is raised again."""
        raise_if_interrupted(error)
        if isinstance(error, ChatkeepError):
            raise error
        fault = self.driver.classify(error)
        if fault is not Fault.FOREIGN:
            return fault
        # A client may raise any type if it is closed under a call, or cannot parse its URL.
        if self.closed or self._shows_password(error):
            return Fault.UNKNOWN
        raise error

    async def pause_or_raise(
        self, error: Exception, fault: Fault, attempt: int, deadline: float
    ) -> None:
        """Pause before another attempt, or raise our error for the client's exception."""
        if self.closed:
            raise ConfigError("the store is closed") from error
        pause = min(0.01 * (2 ** min(attempt, 8) - 1), _LONGEST_PAUSE) * (0.5 + jitter() / 2)
        if fault not in (Fault.BUSY, Fault.LOST) or monotonic() + pause >= deadline:
            kind = _ERRORS.get(fault, UnavailableError)
            # A client's class name can be looked up. Those of our own drivers tell a user nothing.
            is_ours = type(error).__module__.startswith("chatkeep.")
            said = str(error) if is_ours else f"{type(error).__name__}: {error}"
            cause = None if self._shows_password(error) else error
            raise kind(f"{self.name}: {scrub(said, self._url)[:1000]}") from cause
        log.info("%s: trying again after %s", self.backend, type(error).__name__)
        telemetry.count("retries", self.backend)
        await self._runtime.sleep(pause)

    def _shows_password(self, error: BaseException) -> bool:
        """Whether a traceback through `error` would print the password."""
        from traceback import format_exception

        text = "".join(format_exception(error, limit=0))
        return scrub(text, self._url) != text

    async def close(self) -> None:
        """Close the driver, once."""
        if not self.closed:
            self.closed, self.ready = True, False
            try:
                await self.driver.close()
            except Exception as error:
                if signal_error_in(error) or self.driver.classify(error) is Fault.FOREIGN:
                    raise
                log.warning("%s: closing raised %s", self.backend, type(error).__name__)
