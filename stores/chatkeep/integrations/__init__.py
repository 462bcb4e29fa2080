"""chatkeep as the memory of a framework, a module each, or of any function with `remember`."""

from chatkeep.integrations.wrapper import remember

__all__ = ["remember"]
