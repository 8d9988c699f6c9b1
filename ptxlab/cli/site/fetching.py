"""What the site holds of other projects: pinned by hash, and fetched by pip and npm as they are configured."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ptxlab.base.errors import BackendError

_PYODIDE = "314.0.8"
_PYODIDE_SHA256 = "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb"
_TARGET = ["--platform=pyemscripten_2026_0_wasm32", "--python-version=3.14"]  # that Pyodide's
_WHEELS = Path(__file__).with_name("wheels.txt")
_RUNTIME = ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip", "pyodide-lock.json")
_LINES_QUOTED = 8


def run(doing: str, command: Sequence[str | Path], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        said = (done.stdout + done.stderr).strip().splitlines()[-_LINES_QUOTED:]
        raise BackendError("\n  ".join([f"could not {doing}:", *said]))
    return done.stdout


def node_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BackendError(f"building a site needs Node.js 20 or later, and `{name}` is not on PATH")


def fetch_pyodide(folder: Path, scratch: Path) -> None:
    """Python for the browser, without any package."""
    run("fetch Pyodide with npm", [node_program("npm"), "pack", "--prefer-offline", f"pyodide@{_PYODIDE}"], scratch)
    archive = scratch / f"pyodide-{_PYODIDE}.tgz"
    if hashlib.sha256(archive.read_bytes()).hexdigest() != _PYODIDE_SHA256:
        raise BackendError(f"npm's {archive.name} is not the file that ptxlab pins; check npm's registry and cache")
    with tarfile.open(archive) as files:
        for name in _RUNTIME:
            (folder / name).write_bytes(files.extractfile(f"package/{name}").read())  # type: ignore[union-attr]


def fetch_wheels(folder: Path) -> dict[str, Path]:
    """By each package's name. JupyterLite's kernel carries the wheels of its Python side, and those are unpacked."""
    options = ["--no-deps", "--only-binary=:all:", "--require-hashes", *_TARGET, "--requirement"]
    run("fetch the wheels with pip", [sys.executable, "-m", "pip", "download", "--quiet", *options, _WHEELS], folder)
    (kernel,) = folder.glob("jupyterlite_pyodide_kernel-*.whl")
    with zipfile.ZipFile(kernel) as files:
        for name in files.namelist():
            if name.endswith(".whl") and "widgetsnbextension-3" not in name:  # which is for ipywidgets 7
                (folder / Path(name).name).write_bytes(files.read(name))
    return {wheel.name.partition("-")[0].replace("_", "-"): wheel for wheel in sorted(folder.glob("*.whl"))}
