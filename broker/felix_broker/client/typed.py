"""The types of `dicts.py`, for annotations. They load only if something reads those, so a worker starts no slower."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from felix_broker.client.dicts import *  # noqa: F403
    from felix_broker.client.service_dicts import *  # noqa: F403
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        dicts = import_module("felix_broker.client.dicts")
        return getattr(dicts if hasattr(dicts, name) else import_module("felix_broker.client.service_dicts"), name)
