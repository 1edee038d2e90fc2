"""The import order in docs/architecture.md, checked on the source's import statements.

Imports inside functions and under `TYPE_CHECKING` count too.
"""

import ast
import re
from importlib.util import resolve_name

import pytest

from support import ROOT

SOURCE_ROOTS = {"edge_ser": "runtime", "edge_ser_train": "train", "edge_ser_models": "models"}
# Lowest first. A module may import only from its own layer and earlier layers.
LAYERS = {
    "edge_ser": [
        "errors", "typing", "results", "raw_format", "io", "tables", "dsp", "vad", "audio",
        "corpus", "features", "model", "stream", "recognizer", "tracking", "diarization", "calls",
        "listen", "serve", "cli",
    ],
    "edge_ser_train": [
        "progress", "validation", "search", "augment", "data", "estimators", "training", "export",
        "evaluation", "output_files", "experiment", "api", "cli",
    ],
}  # fmt: skip
# The package's __init__.py imports these layers lazily, so importing the names depends on them.
EXPORTED_NAMES = {
    "edge_ser": {
        "errors": ["SerError"],
        "results": ["Event", "Prediction", "UNCERTAIN", "Alert", "CallEvent", "StateChange"],
        "stream": ["Stream"],
        "recognizer": ["Recognizer"],
        "tracking": ["CallTracker"],
    },
    "edge_ser_train": {
        "estimators": [
            "ClippedScaler",
            "DiscriminantProjection",
            "FixedSizeLSSVM",
            "ImBFOASearchCV",
            "MDESelector",
        ],
        "experiment": ["RunResult"],
        "api": ["adapt_model", "evaluate_models", "export_model", "train_model"],
    },
}


def parse_imports(source, parent_package):
    """Return the absolute dotted name of everything that `source` imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), parent_package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def iter_imports(package):
    """Yield (importing module, imported name) for each import in `package`."""
    source_root = ROOT / SOURCE_ROOTS[package]
    paths = sorted((source_root / package).rglob("*.py"))
    assert paths
    for path in paths:
        parts = path.relative_to(source_root).with_suffix("").parts
        for name in parse_imports(path.read_text(encoding="utf-8"), ".".join(parts[:-1])):
            yield ".".join(parts), name


def get_layer_index(package, name):
    """Return the index in `LAYERS` of a dotted name, or None if it is not in a layer."""
    top_level, _, remainder = name.partition(".")
    if top_level != package:
        return None
    member = remainder.partition(".")[0]
    for index, layer in enumerate(LAYERS[package]):
        if member == layer or member in EXPORTED_NAMES[package].get(layer, ()):
            return index
    return None


def find_upward_imports(package, imports):
    violations = []
    for module, name in imports:
        importer_index = get_layer_index(package, module)
        imported_index = get_layer_index(package, name)
        if None not in (importer_index, imported_index) and imported_index > importer_index:
            violations.append(f"{module} imports {name}")
    return violations


@pytest.mark.parametrize("package", LAYERS)
def test_layers_list_every_module_and_subpackage(package):
    directory = ROOT / SOURCE_ROOTS[package] / package
    members = {path.relative_to(directory).parts[0] for path in directory.rglob("*.py")}
    assert {member.removesuffix(".py") for member in members} == {"__init__", *LAYERS[package]}


def test_documentation_lists_layers_in_import_order():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    documented_layers = re.findall(r"^\| `(\w+)(?:\.py|/)` \|", page, re.MULTILINE)
    assert documented_layers == [*LAYERS["edge_ser"], *LAYERS["edge_ser_train"]]


@pytest.mark.parametrize("package", LAYERS)
def test_subpackages_import_one_way(package):
    assert find_upward_imports(package, iter_imports(package)) == []


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("edge_ser", {"edge_ser_train", "tools"}),
        ("edge_ser_train", {"tools"}),
        ("edge_ser_models", {"edge_ser", "edge_ser_train", "tools"}),
    ],
    ids=list(SOURCE_ROOTS),
)
def test_package_does_not_import_higher_packages(package, forbidden):
    imports = iter_imports(package)
    assert [(module, name) for module, name in imports if name.split(".")[0] in forbidden] == []


@pytest.mark.parametrize(
    "source",
    [
        "import edge_ser.vad.stream",
        "from edge_ser import vad",
        "from edge_ser import Recognizer",
        "from ..vad import stream",
        "def load():\n    from edge_ser.vad.stream import detect_speech",
    ],
)
def test_find_upward_imports_detects_each_import_form(source):
    names = parse_imports(source, "edge_ser.dsp")
    assert len(find_upward_imports("edge_ser", [("edge_ser.dsp.pitch", n) for n in names])) == 1
    assert find_upward_imports("edge_ser", [("edge_ser.cli.score", n) for n in names]) == []
