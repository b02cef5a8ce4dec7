import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {name: name for name in ("resight", "backbones", "classification", "detection")} | {"tools": "resight_tools"}
MAY_IMPORT = {
    "resight": {"resight"},
    "backbones": {"backbones", "resight"},
    "classification": {"classification", "backbones", "resight"},
    "detection": {"detection", "backbones", "resight"},
    "tools": set(PACKAGES.values()),
}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("folder", PACKAGES)
def test_imports_run_one_way(folder):
    forbidden = {*PACKAGES.values(), "tools", "benchmarks", "tests"} - MAY_IMPORT[folder]
    found = [(file, module) for file in (ROOT / folder).rglob("*.py") for module in imported_by(file)]
    assert found and [(str(file), module) for file, module in found if module.split(".")[0] in forbidden] == []


def test_every_module_imports_where_imports_are_not_lazy():
    """As before Python 3.15. Whether a cycle fails depends on where it is entered, so there are several starts."""
    modules = [
        ".".join([package, *file.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(".__init__")
        for folder, package in PACKAGES.items()
        for file in sorted((ROOT / folder).rglob("*.py"))
    ]
    script = f"""
import importlib, sys
ours = lambda name: name.split(".")[0] in {set(PACKAGES.values())}
if hasattr(sys, "set_lazy_imports_filter"):
    sys.set_lazy_imports_filter(lambda importer, *_: not ours(importer))
import detection
assert "torch" in sys.modules
for first in ["detection", "classification", "backbones", "resight_tools.predict", "resight_tools.check_data"]:
    for name in list(filter(ours, sys.modules)):
        del sys.modules[name]
    for name in [first, *reversed({modules})]:
        importlib.import_module(name)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
