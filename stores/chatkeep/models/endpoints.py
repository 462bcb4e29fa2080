"""Keeping what the environment holds for OpenAI away from any other endpoint."""

import os
from typing import Any


def own_headers(api_key: str) -> dict[str, Any]:
    """`default_headers` that send this key, and none that the SDK takes from the environment."""
    from openai import Omit

    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    ambient = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names = ("OpenAI-Organization", "OpenAI-Project", *ambient)
    omitted = {name: Omit() for name in names if name.lower() != "authorization"}
    return {**omitted, "Authorization": f"Bearer {api_key}"}
