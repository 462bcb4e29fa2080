"""Everything that takes a turn: chatkeep, its peers and the bare clients."""
