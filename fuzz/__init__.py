"""Coverage-guided fuzzing of chatkeep's own readers. Run it with `python -m fuzz`."""
