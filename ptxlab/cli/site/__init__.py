"""`ptxlab site`: the course, ptxlab and Python itself as static files, which run in a student's browser."""

from __future__ import annotations

import contextlib
import importlib.util
import shutil
import tempfile
from pathlib import Path

from ptxlab.base.errors import ArgumentError, BackendError
from ptxlab.cli.site import fetching, lite, notebooks, packages

MANIFEST = "ptxlab-site.txt"  # the files that the last build wrote

_KERNEL = "jupyterlite-pyodide-kernel"
_EXTENSIONS = (_KERNEL, "jupyterlab-widgets", "anywidget")


def build(folder: Path, source: Path | None = None) -> list[Path]:
    """Returns the names of the students' files. `folder` is untouched until all has been built."""
    _check_folder(folder)
    files = notebooks.gather(source, folder)
    if not all(map(importlib.util.find_spec, ("jupyterlite_core", "jupyter_server", "pip"))):
        raise BackendError(
            'building a site needs ptxlab\'s `site` extra (`pip install ".[site]"` in a clone of ptxlab)'
        )
    with tempfile.TemporaryDirectory(prefix="ptxlab-") as temporary:
        fetched, project, output = (Path(temporary, name) for name in ("fetched", "project", "output"))
        pyodide = project / "pyodide"
        fetched.mkdir()
        pyodide.mkdir(parents=True)
        fetching.fetch_pyodide(pyodide, fetched)
        wheels = fetching.fetch_wheels(fetched)
        names = packages.install([wheel for name, wheel in wheels.items() if name != _KERNEL], pyodide)
        for name, data in files.items():
            (project / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            (project / "files" / name).write_bytes(data)
        first = min(filter(notebooks.is_notebook, files), key=lambda name: (len(name.parts), name))
        lite.build(project, output, [wheels[name] for name in _EXTENSIONS], names, first)
        shutil.move(pyodide, output / "static/pyodide")
        publish(output, folder)
    return list(files)


def _check_folder(folder: Path) -> None:
    """Hidden files do not count, so that the folder can be a new git repository."""
    if folder.exists() and not (folder / MANIFEST).is_file() and any(path.name[0] != "." for path in folder.iterdir()):
        raise ArgumentError(f"{folder} has files, and is not a site that ptxlab built; name a new or empty folder")


def publish(output: Path, folder: Path) -> None:
    """Replace the last build's files, so that a withdrawn notebook goes and the owner's own files stay."""
    manifest = folder / MANIFEST
    for name in manifest.read_text("utf-8").splitlines() if manifest.exists() else ():
        if (path := folder / name).is_file() and path.resolve().is_relative_to(folder.resolve()):
            path.unlink()
            with contextlib.suppress(OSError):  # the folder is not empty yet
                path.parent.rmdir()
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(path.relative_to(output).as_posix() for path in output.rglob("*") if path.is_file())
    manifest.write_text("".join(f"{name}\n" for name in names), "utf-8")
    shutil.copytree(output, folder, dirs_exist_ok=True)
