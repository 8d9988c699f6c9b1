"""What students find in the site's file browser."""

from __future__ import annotations

import json
import re
from pathlib import Path

from ptxlab.base.errors import ArgumentError
from ptxlab.cli import course

MAX_BYTES = 200 << 20

_KERNEL = {"name": "python", "display_name": "Python (Pyodide)", "language": "python"}
_ANSWER = re.compile(r"BEGIN (SOLUTION|HIDDEN TESTS)")  # nbgrader's marks


def gather(notebooks: Path | None, site: Path) -> dict[Path, bytes]:
    """The course, or the files in the folder `notebooks`, which may have the site inside it."""
    if notebooks is None:
        files = course.course_files()
    elif notebooks.is_dir():
        files = course.student_files(notebooks)
        files = {name: path for name, path in files.items() if not path.resolve().is_relative_to(site.resolve())}
    else:
        raise ArgumentError(f"--notebooks takes a folder, and {notebooks} is not one")
    if not any(map(is_notebook, files)):
        raise ArgumentError(f"{notebooks} has no notebook (.ipynb) outside `solutions`, hidden folders and the site")
    if sum(path.stat().st_size for path in files.values()) > MAX_BYTES:
        raise ArgumentError(f"{notebooks} holds over {MAX_BYTES >> 20} MB; give a folder of only what students need")
    return {name: _notebook(path) if is_notebook(name) else path.read_bytes() for name, path in files.items()}


def is_notebook(name: Path) -> bool:
    return name.suffix == ".ipynb"


def _notebook(path: Path) -> bytes:
    try:
        notebook = json.loads(path.read_bytes())
        sources = ["".join(cell["source"]) for cell in notebook["cells"]]
        notebook["metadata"] = {**notebook.get("metadata", {}), "kernelspec": _KERNEL}  # or students are asked for one
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        reason = f" ({error})" if isinstance(error, ValueError) else ""
        raise ArgumentError(f"{path} is not a notebook{reason}; save it again from Jupyter, or remove it") from None
    for number, source in enumerate(sources, 1):
        if mark := _ANSWER.search(source):
            raise ArgumentError(
                f"cell {number} of {path} has `{mark[0]}`, and the site would publish what follows; give "
                "the folder that `nbgrader generate_assignment` writes, or move the notebook into `solutions`"
            )
    return json.dumps(notebook, indent=1).encode()
