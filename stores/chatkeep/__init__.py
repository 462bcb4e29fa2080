"""chatkeep keeps LLM conversations: one contract, any database, prompts that are fit to send."""

TYPE_CHECKING = False  # not from `typing`, which takes longer to import than this package does
if TYPE_CHECKING:
    from chatkeep.public import *  # noqa: F403
else:

    def __getattr__(name):
        from importlib import import_module, util

        # A module is imported alone, since those inside the package import one another this way.
        if name.islower() and name.isalpha() and util.find_spec(f"chatkeep.{name}"):
            return import_module(f"chatkeep.{name}")
        public = import_module("chatkeep.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module 'chatkeep' has no attribute {name!r}")
        return globals().setdefault(name, getattr(public, name))

    def __dir__():
        return __getattr__("__all__")
