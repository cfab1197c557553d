"""The shape of the package: each folder uses only those before it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "evt"
ORDER = (
    *("_catalogue", "_launch", "_torch", "_packed", "_functions", "_routines", "_trace"),
    *("_convolution", "_autograd", "_drop_ins", "nn", "_loss", "_patch", "_backend"),
)


def _folders_used_by(file: Path) -> set[str]:
    package = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
    nodes = [x for x in ast.walk(ast.parse(file.read_text())) if isinstance(x, ast.ImportFrom)]
    names = [
        f"{resolve_name('.' * node.level + (node.module or ''), package)}.{alias.name}"
        for node in nodes
        for alias in node.names
    ]
    return {name.split(".")[1] for name in names if name.startswith("evt.")} - {
        "_native",
        "__version__",
    }


def test_every_module_is_in_a_folder_of_the_order() -> None:
    found = {file.relative_to(PACKAGE).parts[0] for file in PACKAGE.rglob("*.py")}
    assert found == {*ORDER, "__init__.py"}


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_uses_only_those_before_it(folder: str) -> None:
    for file in (PACKAGE / folder).rglob("*.py"):
        assert _folders_used_by(file) <= set(ORDER[: ORDER.index(folder) + 1]), file
