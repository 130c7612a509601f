"""The Python that a manifest names, kept apart from every other manifest's in this process.

A manifest's folder becomes a package with a made-up name, and its modules get an `__import__` that looks there. So two
manifests may each have a `helpers.py`, and neither `sys.path` nor a plain name in `sys.modules` changes.
"""

import ast
import builtins
import hashlib
import importlib
import importlib.util
import itertools
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any, Self

from felix_broker.core.names import suggest

INSTALLED = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib", "scripts")), site.getusersitepackages()]
IMPORTING = ContextVar[str | None]("importing", default=None)
"""The module that a manifest is importing just now. What it registers meanwhile is for the manifests that import it."""
MISSED_IMPORTS: set[str] = set()
"""The optional imports that have failed. Beside a manifest, a new file of such a name would run at the next start."""

_numbers = itertools.count(1)
_open: dict[str, "Namespace"] = {}


class Namespace:
    def __init__(self, folder: Path, *, isolate: bool = True) -> None:
        """Unless it is to `isolate`, the folder goes on `sys.path` for good, as for the only manifest of a process."""
        self.folder = folder
        self.imported: set[str] = set()
        """The full name of each module that the manifest, or its Python, has asked for."""
        self.on_close: list[Callable[[], object]] = []
        self.package = f"felix_manifest_{next(_numbers)}"
        self.builtins = vars(builtins) | {"__import__": self._import} if isolate else vars(builtins)
        self._isolate = isolate
        self._owned: dict[str, bool] = {}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(import_module=self.import_module, __getattr__=importlib.__getattribute__)

    def __enter__(self) -> Self:
        if _FINDERS[0] not in sys.meta_path:
            sys.meta_path[:] = [_FINDERS[0], *sys.meta_path, _FINDERS[1]]
        # Last on the path, so that a file beside the manifest hides no installed package.
        if not self._isolate and str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        # A file that was saved a moment ago may be missing from the listing that Python keeps of its folder.
        sys.path_importer_cache.pop(str(self.folder), None)
        spec = ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = [str(self.folder)]
        sys.modules[self.package], _open[self.package] = importlib.util.module_from_spec(spec), self
        return self

    def __exit__(self, *_: object) -> None:
        for name in [name for name in list(sys.modules) if namespace_of(name) is self]:
            del sys.modules[name]
        del _open[self.package]
        for forget in self.on_close:
            forget()

    def module(self, reference: str) -> ModuleType:
        """`reference` is a module's name or a file's. Raises `ValueError` with the reason."""
        try:
            return self._file(reference) if reference.endswith(".py") else self.import_module(reference)
        except (Exception, SystemExit) as error:
            cause = str(error).replace(f"{self.package}.", "")
            frames = [
                each for each in extract_tb(error.__traceback__) if Path(each.filename).is_relative_to(self.folder)
            ]
            place = "".join(f" ({Path(each.filename).name}, line {each.lineno})" for each in frames[-1:])
            raise ValueError(f"{reference} cannot be loaded: {type(error).__name__}: {cause}{place}") from None

    def function(self, reference: str) -> Callable[..., Any]:
        where, _, name = reference.rpartition(":")
        if not where:
            raise ValueError("write it as module:name or file.py:name")
        module = self.module(where)
        function: Callable[..., Any] | None = getattr(module, name, None)
        if not callable(function):
            raise ValueError(f"{where} has no function {name!r}.{suggest(name, vars(module))}")
        return function

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        with self._importing(self._full_name(importlib.util.resolve_name(name, package))) as full_name:
            return importlib.import_module(full_name)

    def _file(self, reference: str) -> ModuleType:
        path = (self.folder / reference).resolve()
        parts = Path(reference).with_suffix("").parts
        dotted = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        # An `import` gives the one copy of a file. But it runs the packages above, so only for a file that needs them.
        as_module = len(parts) == 1 or _has_relative_import(path)
        reachable = as_module and all(map(str.isidentifier, parts)) and all(map(self._is_here, dotted))
        if reachable and (spec := _find(self._full_name(dotted[-1]))) and _place(spec) == path:
            return self.import_module(dotted[-1])
        with self._importing(f"{self.package}-{hashlib.sha256(bytes(path)).hexdigest()[:12]}") as name:
            if name not in sys.modules:
                spec = importlib.util.spec_from_file_location(name, path, loader=_Loader(name, str(path)))
                assert spec is not None and spec.loader is not None
                sys.modules[name] = importlib.util.module_from_spec(spec)
                try:
                    spec.loader.exec_module(sys.modules[name])
                except BaseException:
                    del sys.modules[name]
                    raise
        return sys.modules[name]

    def _is_here(self, name: str) -> bool:
        spec = _find(self._full_name(name))
        return spec is not None and _place(spec).is_relative_to(self.folder.joinpath(*name.split(".")[:-1]).resolve())

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self._importing(self._full_name(name)) as full_name:
            module = builtins.__import__(full_name, globals, locals, fromlist)
        if full_name != name and not fromlist:
            return sys.modules[f"{self.package}.{name.partition('.')[0]}"]
        return self._importlib if module is importlib else module

    @contextmanager
    def _importing(self, name: str) -> Iterator[str]:
        self.imported.add(name)
        token = IMPORTING.set(name)
        try:
            yield name
        finally:
            IMPORTING.reset(token)

    def _full_name(self, name: str) -> str:
        top = name.partition(".")[0]
        if top not in self._owned:
            self._owned[top] = self._isolate and self._owns(top)
        return f"{self.package}.{name}" if self._owned[top] else name

    def _owns(self, name: str) -> bool:
        """A file here hides no installed package. If the program has imported that very file, it is shared."""
        ours = PathFinder.find_spec(name, [str(self.folder)])
        if ours is None or name in sys.stdlib_module_names:
            return False
        if (theirs := _find(name)) is None:
            return True
        if any(_place(theirs).is_relative_to(Path(each).resolve()) for each in INSTALLED):
            return False
        if ours.origin is None:  # a bare folder, which Python too takes only for want of anything better
            return theirs.origin is None
        return not (name in sys.modules and _place(theirs) == _place(ours))


def namespace_of(module: str) -> Namespace | None:
    return _open.get(module.partition(".")[0].partition("-")[0])


def _has_relative_import(file: Path) -> bool:
    return any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(ast.parse(file.read_bytes(), file)))


def _find(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ValueError, ModuleNotFoundError):  # loaded but not from a file, or inside what is no package
        return None


def _place(spec: ModuleSpec) -> Path:
    """Its file or folder. A module that has neither is said to be at the root."""
    place = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    return Path(place or "/").resolve()


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if namespace := namespace_of(self.name):
            vars(module)["__builtins__"] = namespace.builtins
        super().exec_module(module)


class _OwnModules:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if namespace_of(name) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Misses:
    """Last among the finders, so that it is asked only for what nobody has."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        MISSED_IMPORTS.add(name.partition(".")[2] if namespace_of(name) else name)


_FINDERS = _OwnModules(), _Misses()
