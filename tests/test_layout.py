import ast
from pathlib import Path

import pytest

import rtsep

PACKAGE_DIRECTORY = Path(rtsep.__file__).parent
# Lowest first.
LAYERS = """native nn dsp io voices inference refiner speaker tracker gate config engine enrollment api offline
    files integrations evaluation live cli""".split()


def list_imported_layers(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("rtsep.")}


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_no_layer_imports_a_higher_one(layer):
    paths = list((PACKAGE_DIRECTORY / layer).rglob("*.py")) or [PACKAGE_DIRECTORY / f"{layer}.py"]
    for path in paths:
        assert not list_imported_layers(path) & set(LAYERS[LAYERS.index(layer) + 1 :]), path
