"""`ChatMemory`, and the pure functions that decide its window and its prompt."""
