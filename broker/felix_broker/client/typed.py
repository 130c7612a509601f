"""The types of `dicts.py`, for annotations. They load only if something reads those, so a worker starts no slower."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from felix_broker.client.dicts import *  # noqa: F403
    from felix_broker.client.memory_dicts import *  # noqa: F403
    from felix_broker.client.people_dicts import *  # noqa: F403
    from felix_broker.client.service_dicts import *  # noqa: F403
    from felix_broker.core.evidence import *  # noqa: F403
    from felix_broker.core.records import RecalledItem as RecalledItem
else:

    def __getattr__(name):
        dicts = ("client.dicts", "client.service_dicts", "client.memory_dicts", "client.people_dicts")
        homes = (*dicts, "core.records", "core.evidence")
        for home in () if name.startswith("_") else homes:
            if hasattr(module := import_module(f"felix_broker.{home}"), name):
                return getattr(module, name)
        raise AttributeError(name)
