"""OpenTelemetry spans and metrics. They carry no message text, memory id or URL."""

import sys
from collections.abc import Awaitable
from functools import cache
from time import perf_counter
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_BUCKETS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 30.0)


def active() -> bool:
    """Whether the app has set a provider. One that has not imported the API cannot have."""
    trace = sys.modules.get("opentelemetry.trace")
    metrics = sys.modules.get("opentelemetry.metrics._internal")
    # The API's own getters search the environment each time. If these names go, reporting stays on.
    return (trace is not None and getattr(trace, "_TRACER_PROVIDER", True) is not None) or (
        metrics is not None and getattr(metrics, "_METER_PROVIDER", True) is not None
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
    return {
        "tracer": trace.get_tracer("chatkeep"),
        "duration": meter.create_histogram(
            "chatkeep.operation.duration",
            "s",
            "Time of a store operation",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        ),
        **{
            name: meter.create_counter(f"chatkeep.{name}", "1", text)
            for name, text in counted.items()
        },
    }


def count(
    name: Literal["conflicts", "retries", "evictions"], backend: str, amount: int = 1
) -> None:
    """Add to a counter."""
    if active():
        _instruments()[name].add(amount, {"db.system.name": backend})


async def observed(operation: str, backend: str, work: Awaitable[T]) -> T:
    """Await `work`, timed and in a span. For use only while `active()`."""
    from opentelemetry.trace import SpanKind, StatusCode

    instruments = _instruments()
    attributes = {"db.system.name": backend, "db.operation.name": operation}
    started = perf_counter()
    # An exception's text is left out, since it can quote what was stored.
    with instruments["tracer"].start_as_current_span(
        f"chatkeep.{operation}",
        kind=SpanKind.CLIENT,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            return await work
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            span.set_attributes(attributes)
            instruments["duration"].record(perf_counter() - started, attributes)
