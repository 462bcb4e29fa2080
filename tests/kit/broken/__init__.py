"""Stores and drivers that are each wrong in one realistic way."""

from tests.kit.broken import appends, calls, data, drivers, lifetimes, races, steps
from tests.kit.broken.registry import BROKEN

__all__ = ["BROKEN", "appends", "calls", "data", "drivers", "lifetimes", "races", "steps"]
