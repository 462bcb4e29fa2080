"""One module for each reader. Its `run(data)` raises only if the reader is at fault."""

NAMES = ("dialects", "files", "frames", "serializers", "urls")
