"""The course's notebooks, and running them as a student's kernel would."""

import os
import re
import sys

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from tests.support.cuda_tools import ROOT

FOLDER = ROOT / "notebooks"
NAMES = [path.stem for path in sorted(FOLDER.glob("*.ipynb"))]


def lesson(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", 4)


def solutions(name):
    """Each answer has the id of the starter that it replaces."""
    return nbformat.read(FOLDER / "solutions" / f"{name}.ipynb", 4)


def cell_of(number, cell_id):
    """Its flags and its source. Of an exercise, the solution."""
    (name,) = (each for each in NAMES if int(each[:2]) == number)
    source = next(each.source for each in (*solutions(name).cells, *lesson(name).cells) if each.id == cell_id)
    flags, _, body = source.removeprefix("%%ptxkernel").partition("\n")
    return flags, body


def starters(notebook):
    return [cell for cell in notebook.cells if cell.metadata.get("nbgrader", {}).get("solution")]


def checks(notebook):
    return [cell for cell in notebook.cells if cell.metadata.get("nbgrader", {}).get("grade")]


def is_kernel(cell):
    return cell.cell_type == "code" and bool(re.match(r"(%%ptxneeds.*\n)?%%ptxkernel", cell.source))


def was_skipped(cell):
    return cell.source.startswith("%%ptxneeds") and shown(cell).startswith("Skipped: this needs ")


def forget():
    return nbformat.v4.new_code_cell("%reset -f")


def execute(cells, python=sys.executable, **environment):
    """Fill in the outputs. As in "Run all", an error stops the run unless its cell is tagged `raises-exception`."""
    notebook = nbformat.v4.new_notebook()
    notebook.cells = cells
    manager = AsyncKernelManager(kernel_name="python3")
    manager.kernel_spec.argv[0] = str(python)
    client = NotebookClient(notebook, manager, timeout=120, store_widget_state=False)
    client.execute(env={**os.environ, **environment}, cleanup_kc=True)


def shown(cell):
    """The cell's outputs as plain text."""
    texts = (
        output.get("text") or output.get("evalue") or output.get("data", {}).get("text/plain", "")
        for output in cell.get("outputs", [])
    )
    return "\n".join(texts)


def errors(cell):
    return [output.ename for output in cell.get("outputs", []) if output.output_type == "error"]
