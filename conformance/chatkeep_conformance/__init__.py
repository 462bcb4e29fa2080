"""The conformance kit: puts a store to each promise that chatkeep makes.

Run it with `chatkeep check`, with `check(url_or_factory)`, or from pytest with `StoreTests`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chatkeep_conformance.clauses import CLAUSES
    from chatkeep_conformance.profiles import QUICK, THOROUGH, Profile
    from chatkeep_conformance.reports import render
    from chatkeep_conformance.results import Failure, Report, Result
    from chatkeep_conformance.runner import check
    from chatkeep_conformance.suite import StoreTests

__all__ = [
    "CLAUSES",
    "QUICK",
    "THOROUGH",
    "Failure",
    "Profile",
    "Report",
    "Result",
    "StoreTests",
    "check",
    "render",
]

# Imported on first use: the command line loads this package just to show its help.
_HOMES = {"CLAUSES": "clauses", "StoreTests": "suite", "check": "runner", "render": "reports"}
_HOMES |= dict.fromkeys(("QUICK", "THOROUGH", "Profile"), "profiles")
_HOMES |= dict.fromkeys(("Failure", "Report", "Result"), "results")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
