"""Stores and drivers that are each wrong in one realistic way."""

from tests.kit.broken import calls, data, drivers, races
from tests.kit.broken.registry import BROKEN

__all__ = ["BROKEN", "calls", "data", "drivers", "races"]
