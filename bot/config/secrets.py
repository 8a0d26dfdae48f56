"""Secrets come from the environment or from systemd credentials, never from the config."""

import os
from pathlib import Path


def secret(name: str) -> str | None:
    """`feed_password` is HABIBOT_FEED_PASSWORD, or the credential of that name."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if folder and (path := Path(folder, name)).is_file():
        return path.read_text(encoding="utf-8").rstrip("\r\n")
    return os.environ.get(f"HABIBOT_{name.upper()}")
