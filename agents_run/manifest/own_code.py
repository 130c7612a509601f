"""The files that decide what a swarm does. An agent that changed one would be obeyed at the next start or resume.

Python is guarded by module name and not only by file, since a new file can take the place of a module, or be the one
that an optional import had not found.
"""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from agents_run.manifest.namespace import INSTALLED, MISSED_IMPORTS
from agents_run.manifest.programs import Programs
from agents_run.manifest.schema import Manifest
from agents_run.manifest.skills import skill_paths

_PRODUCT = ("agents_run", "agents_tool", "felix_agents", "felix_broker", "felix_gateway", "felix_mcp", "felix_viewer")
_IMPORTERS = ("import_module", "__import__")
_METADATA = (".dist-info", ".egg-info")


def installed_trees() -> list[Path]:
    """The folders of this Python's packages, and those of the product, which may be installed editable."""
    product = [Path(spec.origin).parent for spec in map(find_spec, _PRODUCT) if spec and spec.origin]
    return [*map(Path, INSTALLED), *product]


def named_python(manifest: Manifest) -> list[str]:
    """The modules and files that the runner itself imports for a manifest."""
    agents = manifest.agents.values()
    functions = [each for spec in agents for each in (spec.function, *spec.tools) if each and ":" in each]
    functions += [each.function for each in manifest.guardrails if each.function and ":" in each.function]
    return [*manifest.plugins, *(function.rpartition(":")[0] for function in functions)]


class OwnCode:
    def __init__(self, manifest: Manifest, folder: Path, file: Path | None) -> None:
        agents = manifest.agents.values()
        commands = [spec.command for spec in agents] + [server.command for server in manifest.mcp_servers.values()]
        commands += [each.command for each in manifest.notify]
        programs = Programs(folder, filter(None, commands))
        named = named_python(manifest)
        sources = [folder / name for name in named if name.endswith(".py")]
        given = {skill: None for spec in agents for skill in spec.skills}
        skills = [path for each in given for path in skill_paths(folder, folder / manifest.workspace, each)]
        self._skills = list(map(_folded, skills))
        self.files = [*filter(None, [file]), *sources, *programs.files, *skills]
        """As they are named, links included."""
        self._trees = list(map(_folded, installed_trees()))
        self._folder, self._script_roots = folder, programs.roots
        self._imported: set[str] = set()
        modules = [name for name in named if not name.endswith(".py")]
        # A file may be imported as a module, and then the packages above it run too.
        paths = [Path(name).with_suffix("").parts for name in named if name.endswith(".py")]
        modules += [".".join(parts) for parts in paths if all(map(str.isidentifier, parts))]
        modules += [name for code in programs.python_code for name in _imports(code, "")]
        self._follow(sources, modules + programs.modules)
        self._files = set(map(_folded, [*self.files, Path(sys.prefix, "pyvenv.cfg")]))

    def holds(self, path: Path) -> bool:
        """`path` has no links left in it."""
        folded = _folded(path)
        if folded in self._files or self._is_installed(path) or any(map(folded.is_relative_to, self._skills)):
            return True
        if path.suffix == ".py" and any(vars(each).get("__file__") == str(path) for each in _loaded_modules()):
            return True
        wanted = {name.lower() for name in self._imported | MISSED_IMPORTS}
        everything = wanted | {name.lower() for name in (*sys.stdlib_module_names, *sys.modules)}
        # A folder that is searched before the standard library can hide any module at all.
        early = [*self._script_roots, *takewhile(lambda root: not self._is_installed(root), map(Path, sys.path))]
        for root in self._roots():
            if (base := _folded(root)) in folded.parents:
                parts = folded.relative_to(base).parts
                if parts[0].endswith(_METADATA) or _module_name(parts) in (everything if root in early else wanted):
                    return True
        return False

    def _roots(self) -> list[Path]:
        roots = (*self._script_roots, *map(Path, sys.path), self._folder)
        return [root for root in roots if not self._is_installed(root)]

    def _is_installed(self, path: Path) -> bool:
        return any(map(_folded(path).is_relative_to, self._trees))

    def _follow(self, files: list[Path], names: list[str]) -> None:
        """Imports inside functions count too, though they have not run yet."""
        roots, waiting = self._roots(), [(file, "") for file in files]
        while waiting or names:
            if waiting:
                file, package = waiting.pop()
                with suppress(OSError):
                    names += _imports(file.read_bytes(), package)
            elif (name := names.pop()) and name not in self._imported:
                self._imported.add(name)
                package = name.rpartition(".")[0]
                names.append(package)
                for place in (root.joinpath(*name.split(".")) for root in roots):
                    for file, inside in ((place / "__init__.py", name), (place.with_name(f"{place.name}.py"), package)):
                        if file.is_file() and not self._is_installed(file):
                            self.files.append(file)
                            waiting.append((file, inside))


def _imports(code: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                above = package.split(".")[: package.count(".") + 2 - level] if level else []
                base = list(filter(None, [*above, module]))
                yield from (".".join([*base, each.name]) for each in names)
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(name)), *_]):
                if called in _IMPORTERS and re.fullmatch(r"\w[\w.]*", name):
                    yield name


def _module_name(parts: Sequence[str]) -> str | None:
    folders, file = [part for part in parts[:-1] if part != "__pycache__"], parts[-1]
    stem = file.partition(".")[0]
    return ".".join(folders + [stem] * (stem != "__init__")) if file.endswith((".py", ".pyc", ".so")) else None


def _loaded_modules() -> list[ModuleType]:
    return [each for each in list(sys.modules.values()) if type(each) is ModuleType]


def _folded(path: Path) -> Path:
    """Without regard to case, as some file systems find a file."""
    return Path(os.path.realpath(path).lower())
