"""`scripts/test` runs this file on Python 3.14 as well."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"][
    "packages"
]
SOURCES = sorted(file.relative_to(ROOT) for package in PACKAGES for file in (ROOT / package).rglob("*.py"))


def shadowed(body):
    """Names that a class binds, and that its annotations use before that, meaning something outside the class."""
    bound, outer = set(), set()
    for statement in body:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                arguments = [each.annotation for each in ast.walk(statement.args) if isinstance(each, ast.arg)]
                annotations, names = [*arguments, statement.returns], [statement.name]
            case ast.AnnAssign(target=ast.Name(id=name)):
                annotations, names = [statement.annotation], [name] if statement.value else []
            case ast.Assign():
                annotations, names = [], [each.id for each in statement.targets if isinstance(each, ast.Name)]
            case _:
                continue
        used = {node.id for each in filter(None, annotations) for node in ast.walk(each) if isinstance(node, ast.Name)}
        outer |= used - bound
        bound.update(names)
    return outer & bound


def test_no_member_of_a_class_hides_a_name_that_its_annotations_use():
    """From 3.14 on, annotations are evaluated when the class is complete, and so they would find the member."""
    trees = {file: ast.parse((ROOT / file).read_text()) for file in SOURCES}
    classes = [
        (file, node) for file, tree in trees.items() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    ]

    assert [f"{file}: {node.name}.{name}" for file, node in classes for name in shadowed(node.body)] == []


def test_every_module_can_be_imported():
    paths = [file.with_suffix("").parts[file.parts[0] in ("broker", "viewer") :] for file in SOURCES]
    modules = [".".join(parts).removesuffix(".__init__") for parts in paths]
    program = "\n".join(f"import {module}" for module in modules if not module.endswith("__main__"))

    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")


def test_the_command_example_runs(stack):
    command = [sys.executable, "-m", "agents_run", "swarm", ROOT / "examples/commands.yaml", "--input", "a quick fox"]

    done = subprocess.run(command, env=stack.env, capture_output=True, text=True)

    assert done.stdout == "## shout\nA QUICK FOX\n\n## count\n3 words\n\n## longest\nquick\n", done.stderr
