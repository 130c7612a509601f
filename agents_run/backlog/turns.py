"""A change that others have overtaken takes a turn on its files, so that they cannot overtake it for ever."""

from collections.abc import Set

Paths = Set[str] | None
"""None is all of them."""


class Turns:
    def __init__(self) -> None:
        self._taken: dict[str, Paths] = {}
        """By change, oldest first."""

    def take(self, change: str, paths: Paths) -> None:
        """One that has a turn keeps its place."""
        self._taken[change] = paths

    def end(self, change: str) -> None:
        self._taken.pop(change, None)

    def may_go(self, change: str, paths: Paths) -> bool:
        for other, theirs in self._taken.items():
            if other == change:
                break
            if paths is None or theirs is None or not paths.isdisjoint(theirs):
                return False
        return True
