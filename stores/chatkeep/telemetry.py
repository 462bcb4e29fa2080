"""OpenTelemetry spans and metrics. They carry no message text, memory id or URL."""

import sys
from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from time import perf_counter
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_BUCKETS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 30.0)


def _has_provider() -> bool:
    """Whether the app has set a provider. One that has not imported OpenTelemetry cannot have."""
    trace, metrics = (
        sys.modules.get("opentelemetry.trace"),
        sys.modules.get("opentelemetry.metrics"),
    )
    if trace and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return True
    # Many frameworks import it and set none. The API then gives a stand-in of its own.
    return metrics is not None and not type(metrics.get_meter_provider()).__module__.startswith(
        "opentelemetry.metrics"
    )


@cache
def _instruments() -> dict[str, Any]:
    from opentelemetry import metrics, trace

    meter = metrics.get_meter("chatkeep")
    counted = {
        "conflicts": "Commits refused because another writer came first",
        "retries": "Calls tried again after a passing fault",
        "evictions": "Messages evicted from a window",
    }
    histogram = "chatkeep.operation.duration", "s", "Time of a store operation"
    try:
        duration = meter.create_histogram(*histogram, explicit_bucket_boundaries_advisory=_BUCKETS)
    except TypeError:  # the app's OpenTelemetry is older than 1.30
        duration = meter.create_histogram(*histogram)
    return {
        "tracer": trace.get_tracer("chatkeep"),
        "duration": duration,
        **{
            name: meter.create_counter(f"chatkeep.{name}", "1", text)
            for name, text in counted.items()
        },
    }


def count(
    name: Literal["conflicts", "retries", "evictions"], backend: str, amount: int = 1
) -> None:
    """Add to a counter."""
    if _has_provider():
        _instruments()[name].add(amount, {"db.system.name": backend})


def observed(operation: str, backend: str, work: Awaitable[T]) -> Awaitable[T]:
    """`work`, timed and in a span if the app uses OpenTelemetry."""
    return _observe(operation, backend, work) if _has_provider() else work


async def _observe(operation: str, backend: str, work: Awaitable[T]) -> T:
    from opentelemetry import trace

    instruments = _instruments()
    attributes = {"db.system.name": backend, "db.operation.name": operation}
    started = perf_counter()
    scope: AbstractContextManager[trace.Span] = nullcontext(trace.INVALID_SPAN)
    # The app may want only metrics, and even an empty span takes time.
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # An exception's text is left out, since it can quote what was stored.
        scope = instruments["tracer"].start_as_current_span(
            f"chatkeep.{operation}",
            kind=trace.SpanKind.CLIENT,
            record_exception=False,
            set_status_on_exception=False,
        )
    with scope as span:
        try:
            return await work
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            span.set_attributes(attributes)
            instruments["duration"].record(perf_counter() - started, attributes)
