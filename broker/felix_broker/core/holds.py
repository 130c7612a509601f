"""An index of lease keys, which finds those that overlap a new one without looking at the rest."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from felix_broker.core import globs
from felix_broker.core.globs import Segments, Steps


@dataclass(slots=True, eq=False)
class Hold:
    """Keys in the index: a lease (`held`), a call that waits for one (`wanted`), or a lapsed claim's (`lapsed`)."""

    kind: str
    id: Hashable
    order: int
    agent: str
    keys: tuple[str, ...]
    shared: bool = False
    task: str | None = None
    listed: bool = False
    behind: tuple["Hold", ...] = ()
    """For a call that waits: what it waits for."""
    since_ms: int = 0


@dataclass(slots=True)
class _Node:
    """The keys that begin with the same segments, by their next segment."""

    plain: dict[str, "_Node"] = field(default_factory=dict)
    wild: dict[tuple[int, int], dict[tuple[str, str], dict[str, "_Node"]]] = field(default_factory=dict)
    """By the lengths of the segment's plain start and end, then by those, so that a name can look them up."""
    ends: dict[tuple[Hold, str], Segments] = field(default_factory=dict)
    """Keys that end here, or go on with `**`."""

    def family(self, segment: str) -> dict[str, "_Node"]:
        """The table that holds `segment`, made if need be."""
        if not globs.is_wild(segment):
            return self.plain
        start, end = _plain_ends(segment)
        return self.wild.setdefault((len(start), len(end)), {}).setdefault((start, end), {})

    def drop(self, segment: str) -> None:
        family = self.family(segment)
        del family[segment]
        if not family and family is not self.plain:
            start, end = _plain_ends(segment)
            del self.wild[len(start), len(end)][start, end]
            if not self.wild[len(start), len(end)]:
                del self.wild[len(start), len(end)]

    def children(self) -> list["_Node"]:
        families = [self.plain, *(family for alike in self.wild.values() for family in alike.values())]
        return [child for family in families for child in family.values()]

    def near(self, segment: str, steps: Steps) -> list[tuple[str, "_Node"]]:
        """The children whose plain start and end do not rule out a name in common with `segment`."""
        steps.spend(len(self.wild))
        if not globs.is_wild(segment):
            found = [(segment, self.plain[segment])] if segment in self.plain else []
            for (before, after), alike in self.wild.items():
                found += alike.get((segment[:before], segment[len(segment) - after :]), {}).items()
            return found
        start, end = _plain_ends(segment)
        steps.spend(len(self.plain) // 4)
        found = [(name, child) for name, child in self.plain.items() if name.startswith(start) and name.endswith(end)]
        for (before, after), alike in self.wild.items():
            if before <= len(start) and after <= len(end):
                found += alike.get((start[:before], end[len(end) - after :]), {}).items()
                continue
            steps.spend(len(alike) // 4)
            for (its_start, its_end), family in alike.items():
                if its_end.endswith(end[-after:] if after else "") and its_start.startswith(start[:before]):
                    found += family.items()
        return found


class HoldIndex:
    def __init__(self) -> None:
        self._root = _Node()
        self._holds: dict[tuple[str, Hashable], Hold] = {}

    def get(self, kind: str, hold_id: Hashable) -> Hold | None:
        return self._holds.get((kind, hold_id))

    def add(self, hold: Hold) -> None:
        self.remove(hold.kind, hold.id)
        self._holds[hold.kind, hold.id] = hold
        hold.listed = True
        for key in hold.keys:
            segments = _segments(key)
            self._path(segments)[-1].ends[hold, key] = segments

    def remove(self, kind: str, hold_id: Hashable) -> Hold | None:
        hold = self._holds.pop((kind, hold_id), None)
        if hold is None:
            return None
        hold.listed, hold.behind = False, ()
        for key in hold.keys:
            segments = _segments(key)
            path = self._path(segments)
            del path[-1].ends[hold, key]
            for parent, node, segment in reversed(list(zip(path, path[1:], segments, strict=False))):
                if node.plain or node.wild or node.ends:
                    break
                parent.drop(segment)
        return hold

    def with_key(self, key: str) -> list[Hold]:
        """The holds that have this very key."""
        segments, node = _segments(key), self._root
        for segment in takewhile(globs.ANY_DEPTH.__ne__, segments):
            node = dict(node.near(segment, Steps())).get(segment) or _Node()
        return [hold for (hold, _), theirs in node.ends.items() if theirs == segments]

    def overlapping(self, key: str, steps: Steps) -> Iterator[tuple[Hold, str]]:
        """Each hold that overlaps `key`, with its key that does."""
        return self._find(_segments(key), steps)

    def covering(self, path: str, steps: Steps) -> Iterator[tuple[Hold, str]]:
        """The same for one file. A `*` or `?` in its name becomes a character that only a wildcard matches."""
        return self._find(tuple(globs.folded(path).replace("*", "\0").replace("?", "\0").split("/")), steps)

    def _find(self, wanted: Segments, steps: Steps) -> Iterator[tuple[Hold, str]]:
        fixed = wanted.index(globs.ANY_DEPTH) if globs.ANY_DEPTH in wanted else len(wanted)
        all_beneath = wanted[fixed:] == (globs.ANY_DEPTH,)
        nodes = [(self._root, 0)]
        while nodes:
            node, depth = nodes.pop()
            steps.spend(1 + len(node.ends) // 4)
            agreed = min(depth, fixed)
            for found, segments in node.ends.items():
                if (all_beneath and depth >= fixed) or globs.overlap(wanted[agreed:], segments[agreed:], steps):
                    yield found
            if depth < fixed:
                near, segment = node.near(wanted[depth], steps), wanted[depth : depth + 1]
                nodes += [(child, depth + 1) for name, child in near if globs.overlap(segment, (name,), steps)]
            elif fixed < len(wanted):
                nodes += [(child, depth + 1) for child in node.children()]

    def _path(self, segments: Segments) -> list[_Node]:
        path = [self._root]
        for segment in takewhile(globs.ANY_DEPTH.__ne__, segments):
            family = path[-1].family(segment)
            path.append(family.get(segment) or family.setdefault(segment, _Node()))
        return path


def _segments(key: str) -> Segments:
    return globs.reach(globs.folded(key))


def _plain_ends(segment: str) -> tuple[str, str]:
    pieces = segment.replace("?", "*").split("*")
    return pieces[0], pieces[-1]
