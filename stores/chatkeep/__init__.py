"""chatkeep keeps LLM conversations."""
