"""The Python that the browser loads: each package as a small wheel, and the lock file by which Pyodide finds them."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import zipfile
from pathlib import Path

import ptxlab
from ptxlab.cli.site.fetching import node_program, run

Files = dict[str, bytes]

# Tests, what a compiler would use, the page's side of a widget, and Jedi's stubs for packages that are not here.
_UNUSED = re.compile(
    r"^[^/]+\.data/|^numpy/(.*/)?(tests|include|f2py|lib(?=/\w+\.a$))/|^jedi/third_party/(django-stubs|typeshed/stubs)/"
)
_LIBRARY = "python_stdlib.zip"
_NOT_CODE = ("lessons", "examples", "__pycache__")  # an installed ptxlab holds the solutions


def read(archive: Path) -> Files:
    with zipfile.ZipFile(archive) as files:
        return {name: files.read(name) for name in files.namelist() if not (name[-1] == "/" or _UNUSED.match(name))}


def write(archive: Path, files: Files, compression: int) -> None:
    """With no dates, so that a package that has not changed has the same bytes."""
    with zipfile.ZipFile(archive, "w") as packed:
        for name, data in files.items():
            packed.writestr(zipfile.ZipInfo(name), data, compression)


def _own_files() -> Files:
    root = Path(ptxlab.__file__).parent
    names = (path.relative_to(root) for path in sorted(root.rglob("*")) if path.is_file())
    files = {
        f"ptxlab/{name.as_posix()}": (root / name).read_bytes()
        for name in names
        if not any(part in _NOT_CODE or part.startswith(".") for part in name.parts)
    }
    metadata = f"Metadata-Version: 2.1\nName: ptxlab\nVersion: {ptxlab.__version__}\n"
    return {**files, f"ptxlab-{ptxlab.__version__}.dist-info/METADATA": metadata.encode()}


def install(wheels: list[Path], pyodide: Path) -> list[str]:
    """Make `wheels` and ptxlab the only packages of the Pyodide in that folder. Returns their names."""
    contents = {wheel.name: read(wheel) for wheel in wheels}
    contents[f"ptxlab-{ptxlab.__version__}-py3-none-any.whl"] = _own_files()
    _lock(contents, pyodide, zipfile.ZIP_STORED)
    library = read(pyodide / _LIBRARY)
    script = Path(__file__).with_name("bytecode.mjs")
    bytecode = json.loads(run("start Pyodide in Node.js", [node_program("node"), script, pyodide], pyodide))
    for files in (library, *contents.values()):
        files |= {bytecode[name][0]: base64.b64decode(bytecode[name][1]) for name in files if name in bytecode}
    library = {name: data for name, data in library.items() if name not in bytecode}  # its bytecode is enough
    write(pyodide / _LIBRARY, library, zipfile.ZIP_DEFLATED)
    return _lock(contents, pyodide, zipfile.ZIP_DEFLATED)


def _lock(contents: dict[str, Files], pyodide: Path, compression: int) -> list[str]:
    packages = {}
    for file_name, files in contents.items():
        write(pyodide / file_name, files, compression)
        name, version = file_name.split("-")[:2]
        name = name.replace("_", "-")
        packages[name] = {
            "name": name,
            "version": version,
            "file_name": file_name,
            "sha256": hashlib.sha256((pyodide / file_name).read_bytes()).hexdigest(),
            "install_dir": "site",
            "package_type": "package",
            "imports": [],
            "depends": [],  # all are loaded at the start
        }
    lock = pyodide / "pyodide-lock.json"
    lock.write_text(json.dumps({"info": json.loads(lock.read_bytes())["info"], "packages": packages}))
    return list(packages)
