"""Settings that fastmcp reads once, when it is imported."""

import os


def keep_fastmcp_offline() -> None:
    """By default it asks a package index for updates, and obeys the .env of whichever folder it starts in."""
    os.environ["FASTMCP_ENV_FILE"] = os.devnull
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
