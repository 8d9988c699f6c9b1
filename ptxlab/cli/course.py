"""The lessons that ship with the package, copied out for a student to work in."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from ptxlab.base.errors import BackendError

DEFAULT_FOLDER = "ptxlab-course"

_PACKAGE = Path(__file__).parents[1]
_PLACES = (_PACKAGE / "lessons", _PACKAGE.parent / "notebooks")  # in a wheel; in a checkout


def course_files() -> dict[Path, Path]:
    """Each file's place in a student's folder, and the original."""
    root = next((place for place in _PLACES if place.is_dir()), None)
    if root is None:
        raise BackendError("this installation of ptxlab has no course; install it again")
    return student_files(root)


def student_files(root: Path) -> dict[Path, Path]:
    """All under `root` but solutions and hidden files, by their places in it."""
    files = {path.relative_to(root): path for path in sorted(root.rglob("*")) if path.is_file()}
    return {name: path for name, path in files.items() if not any(map(_is_held_back, name.parts))}


def _is_held_back(part: str) -> bool:
    return part.lower() in ("solutions", "__pycache__") or part.startswith(".")


def copy_to(folder: Path) -> tuple[list[Path], list[Path]]:
    """Add the files that `folder` lacks. Returns those, and the ones that are there and differ."""
    copied, kept = [], []
    for name, original in course_files().items():
        target, data = folder / name, original.read_bytes()
        target.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(target):
            with target.open("xb") as file:
                file.write(data)
            copied.append(name)
        elif not target.is_file() or target.read_bytes() != data:
            kept.append(name)
    return copied, kept


def open_in_jupyterlab(folder: Path, options: list[str]) -> int:
    """Serve `folder`, showing the first lesson, until JupyterLab ends. Returns its exit status."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise BackendError(
            'JupyterLab is not installed; get it with `pip install jupyterlab` (the extra "ptxlab[lab]")'
        )
    lessons = [str(name) for name in course_files() if name.suffix == ".ipynb" and len(name.parts) == 1]
    command = [sys.executable, "-m", "jupyterlab", *lessons[:1], *options]
    sys.stdout.flush()
    if sys.platform != "win32":  # become the server, so that signals reach it and nothing outlives it
        if os.geteuid() == 0:  # as in a container, where JupyterLab would otherwise refuse to start
            command.append("--allow-root")
        os.chdir(folder)
        os.execv(sys.executable, command)
    server = subprocess.Popen(command, cwd=folder)
    while True:
        try:
            return server.wait()
        except KeyboardInterrupt:  # the server gets the console's Ctrl-C too, and shuts down in its own time
            continue
