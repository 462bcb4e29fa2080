"""Chance for pauses, so that those who wait do not all try again at once."""

import os


def jitter() -> float:
    """From 0 to 1. Not from the shared generator, which apps seed and forked workers inherit."""
    return os.urandom(1)[0] / 256
