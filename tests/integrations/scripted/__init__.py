"""A model on loopback that follows a script, speaks four APIs and refuses invalid sequences."""
