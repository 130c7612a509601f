"""Things that a manifest picks by name, such as patterns and tool sets. Each manifest sees its own, and no other's."""

from collections.abc import Iterable, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, NamedTuple, TypeVar

from agents_run.manifest.namespace import IMPORTING, Namespace, namespace_of
from felix_broker.core.names import check_name, suggest

T = TypeVar("T")


class _Origin(NamedTuple):
    name: str
    module: str
    """Where it is defined."""
    imported_as: str | None
    """The import, by a manifest, that registered it. Without one it is for every manifest."""


class Registry(Generic[T]):
    def __init__(self, noun: str, plural: str, group: str, built_in: Mapping[str, str]) -> None:
        """`built_in` gives the module that registers each name, as the entry points of `group` do."""
        self._noun, self._plural, self._group, self._built_in = noun, plural, group, built_in
        self._entries: dict[_Origin, T] = {}

    def add(self, name: str, entry: T, module: str) -> None:
        origin = _Origin(check_name(name), module, IMPORTING.get())
        self._entries[origin] = entry
        if owner := namespace_of(origin.imported_as or ""):
            owner.on_close.append(lambda: self._entries.pop(origin, None))

    def find(self, name: str, namespace: Namespace | None = None, others: Iterable[str] = ()) -> T:
        """Raises `ValueError`, whose hint counts `others` among the names that might have been meant."""
        imported = namespace.imported if namespace else set()
        if origin := self._best(name, imported):
            return self._entries[origin]
        for point in self._entry_points(name):
            try:
                point.load()
            except Exception as error:
                raise ValueError(f"{point.value} cannot be loaded: {error!r}") from None
            # Another manifest may have been the first to import it.
            if origin := self._best(name, imported | {point.module}):
                return self._entries[origin]
            raise ValueError(f"the entry point {name} = {point.value} registers no {self._noun} of that name")
        registered = (origin.name for origin in self._visible(imported))
        known = sorted({*registered, *self._built_in, *entry_points(group=self._group).names, *others})
        hint = suggest(name, known) or f" The {self._plural} are {', '.join(known)}."
        raise ValueError(f"there is no {self._noun} {name!r}.{hint}")

    def _entry_points(self, name: str) -> Iterable[EntryPoint]:
        if name in self._built_in:
            return [EntryPoint(name, self._built_in[name], self._group)]
        return entry_points(group=self._group, name=name)

    def _visible(self, imported: set[str]) -> list[_Origin]:
        return [each for each in self._entries if not each.imported_as or {each.imported_as, each.module} & imported]

    def _best(self, name: str, imported: set[str]) -> _Origin | None:
        """A manifest's own comes before the program's, and that before a built-in one. Of equals, the latest."""
        named = [origin for origin in reversed(self._visible(imported)) if origin.name == name]
        return min(named, key=lambda each: (each.module in self._built_in.values(), not each.imported_as), default=None)
