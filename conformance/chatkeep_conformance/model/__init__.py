"""A plain model of a conversation's eviction, which shares no code with the product's."""
