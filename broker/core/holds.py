"""An index of lease keys, which finds those that overlap a new one without looking at the rest."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from broker.core import globs
from broker.core.globs import Segments, Steps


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
    wild: dict[tuple[str, str, str], "_Node"] = field(default_factory=dict)
    """By the segment with its plain start and end, which rule most of them out at a glance."""
    ends: dict[tuple[Hold, str], Segments] = field(default_factory=dict)
    """Keys that end here, or go on with `**`."""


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
                if globs.is_wild(segment):
                    del parent.wild[_wild_label(segment)]
                else:
                    del parent.plain[segment]
        return hold

    def with_key(self, key: str) -> list[Hold]:
        """The holds that have this very key."""
        segments, node = _segments(key), self._root
        for segment in takewhile(globs.ANY_DEPTH.__ne__, segments):
            node = (
                node.wild.get(_wild_label(segment)) if globs.is_wild(segment) else node.plain.get(segment)
            ) or _Node()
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
                nodes += [(child, depth + 1) for child in _children(node, wanted[depth], steps)]
            elif fixed < len(wanted):
                nodes += [(child, depth + 1) for child in (*node.plain.values(), *node.wild.values())]

    def _path(self, segments: Segments) -> list[_Node]:
        path = [self._root]
        for segment in segments:
            if segment == globs.ANY_DEPTH:
                break
            node = path[-1]
            if globs.is_wild(segment):
                path.append(node.wild.setdefault(_wild_label(segment), _Node()))
            else:
                path.append(node.plain.get(segment) or node.plain.setdefault(segment, _Node()))
        return path


def _segments(key: str) -> Segments:
    return globs.reach(globs.folded(key))


def _wild_label(segment: str) -> tuple[str, str, str]:
    pieces = segment.replace("?", "*").split("*")
    return segment, pieces[0], pieces[-1]


def _children(node: _Node, segment: str, steps: Steps) -> list[_Node]:
    """The children whose segment can match the same name as `segment`."""
    if not globs.is_wild(segment):
        steps.spend(len(node.wild) // 8)
        near = [
            (label, child)
            for (label, start, end), child in node.wild.items()
            if segment.startswith(start) and segment.endswith(end)
        ]
        exact = [node.plain[segment]] if segment in node.plain else []
    else:
        steps.spend((len(node.wild) + len(node.plain)) // 8)
        _, start, end = _wild_label(segment)
        near = [(name, child) for name, child in node.plain.items() if name.startswith(start) and name.endswith(end)]
        near += [(label, child) for (label, _, _), child in node.wild.items()]
        exact = []
    return exact + [child for name, child in near if globs.overlap((segment,), (name,), steps)]
