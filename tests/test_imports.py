"""The layers of the package, and what a plain launch may load."""

import ast
import subprocess
import sys

import pytest

from tests.support.cuda_tools import ROOT

PACKAGE = ROOT / "ptxlab"
COMMON = {"errors", "info", "source"}
CORE = {"ptx", "builder", "launch", "sim", "analysis", "gpu", "toolchain"}
DRIVING = {"kernel", "options", "report", "trial"}

# What each part may import, beside itself and COMMON.
ALLOWED = {
    **{name: set() for name in COMMON},
    "ptx": set(),
    "options": {"toolchain"},
    "course": set(),
    "builder": {"ptx"},
    "launch": {"ptx"},
    "toolchain": {"ptx"},
    "sim": {"ptx", "launch"},
    "gpu": {"ptx", "launch"},
    "analysis": {"sim", "ptx", "launch"},
    "frontend": {"ptx", "builder", "launch", "toolchain"},
    "backends": {"ptx", "launch", "sim", "analysis", "gpu", "options"},
    "repeats": {"launch", "gpu", "backends"},
    "kernel": CORE | {"frontend", "backends", "repeats"},
    "modules": {"frontend", "kernel"},
    "report": {"launch", "kernel"},
    "trial": DRIVING | {"ptx", "launch", "gpu", "frontend", "backends"},
    "marking": DRIVING | {"ptx", "launch"},
    "doctor": DRIVING | {"gpu", "toolchain", "launch"},
    "notebook": DRIVING | CORE - {"sim"} | {"frontend"},
    "cli": DRIVING | {"launch", "course", "doctor"},
    "__init__": {"kernel", "launch", "marking", "modules", "notebook"},
    "__main__": {"cli"},
}
PARTS = {path.stem for path in PACKAGE.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}


def imports(node):
    """The parts that the code imports. An object may ask the notebook to display it, as only Jupyter calls that."""
    if isinstance(node, ast.Import):
        yield from (alias.name.split(".")[1] for alias in node.names if alias.name.startswith("ptxlab."))
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        package, *inner = node.module.split(".")
        if package == "ptxlab":
            yield from inner[:1] or (alias.name for alias in node.names if alias.name in PARTS)
    elif not (isinstance(node, ast.FunctionDef) and node.name in ("_repr_mimebundle_", "_ipython_display_")):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.mark.parametrize("part", sorted(PARTS))
def test_each_part_imports_only_the_layers_below_it(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    allowed = ALLOWED[part] | COMMON | {part}
    found = {(str(file.relative_to(ROOT)), name) for file in files for name in imports(ast.parse(file.read_bytes()))}
    assert not {(file, name) for file, name in found if name not in allowed}


def test_compiling_and_launching_load_nothing_of_jupyter_or_cuda():
    script = """
import sys, numpy as np, ptxlab
y = np.ones(8, np.float32)
kernel = ptxlab.load("examples/saxpy.ptxk")
kernel.launch(y, y.copy(), backend="sim")
ptxlab.compile(kernel.ptx).launch(y, y.copy(), 2, 8, backend="sim")
assert y[0] == 9
print(*{name.partition(".")[0] for name, module in sys.modules.items() if getattr(module, "__file__", None)})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split())
    assert "numpy" in loaded
    assert not loaded & {"IPython", "ipywidgets", "anywidget", "traitlets", "comm", "pygments", "cuda", "ml_dtypes"}
