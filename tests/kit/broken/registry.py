"""Each broken store's name, with the clause that must catch it."""

BROKEN = {}


def breaks(clause):
    def register(store):
        BROKEN[store.__name__] = clause, store
        return store

    return register
