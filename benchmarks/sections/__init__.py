"""The sections of a run. Each takes a `Setting` and yields `Record`s."""
