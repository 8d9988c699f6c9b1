"""The package as users get it: from a wheel and from a git URL, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from ptxlab.cli.course import course_files
from tests.support.cuda_tools import ROOT
from tests.support.example_cells import example_cell

CHECKS = """
import numpy as np
y, x = (np.random.default_rng(seed).random(1000, np.float32) for seed in (1, 2))
expected = 2 * x + y
saxpy.launch(y, x)
assert np.array_equal(y, expected)
assert matmul.outputs["C"].any() and np.allclose(matmul.outputs["C"], matmul.outputs["A"] @ matmul.outputs["B"])
assert transpose.outputs["B"].any() and np.array_equal(transpose.outputs["B"], transpose.outputs["A"].T)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip(command, *arguments):
    run(sys.executable, "-m", "pip", command, "--no-deps", "--no-index", "--no-build-isolation", *arguments)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, without what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore", "ptxlab", "notebooks", "examples"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *command, cwd=folder, env={name: v for name, v in os.environ.items() if not name.startswith("GIT_")})
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_examples_run_in_a_notebook_and_the_course_is_there(source, repository, tmp_path, monkeypatch):
    requirement, site = f"git+{repository.as_uri()}", tmp_path / "site"
    if source == "wheel":
        pip("wheel", "--wheel-dir", tmp_path, repository)
        (requirement,) = tmp_path.glob("ptxlab-*-py3-none-any.whl")
    pip("install", "--no-compile", "--target", site, requirement)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.chdir(tmp_path)

    run(site / "bin" / "ptxlab", "lab", "course", "--copy-only")
    assert {path.relative_to(tmp_path / "course") for path in tmp_path.glob("course/**/*.*")} == set(course_files())

    for block in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8")):
        run(sys.executable, "-c", block)

    where = f"import ptxlab\nassert ptxlab.__file__.startswith({str(site)!r})"
    cells = [where, "%load_ext ptxlab", *map(example_cell, ("saxpy", "matmul", "transpose")), CHECKS]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=120, store_widget_state=False).execute()
    for cell in notebook.cells[2:5]:
        assert ".entry" in "".join(output.get("data", {}).get("text/html", "") for output in cell.outputs)


SHORT_COMPARISON = """
import os, sys
from ptxlab import cli
from ptxlab.gpu.comparison import survey
assert survey.__file__.startswith(os.getcwd())
forms = survey.all_forms()[::100]
survey.all_forms = lambda: forms
sys.exit(cli.main(["doctor", "--gpu"]))
"""


def test_the_doctor_compares_a_gpu_from_the_installed_package(repository, machine, tmp_path):
    pip("install", "--no-compile", "--target", tmp_path, repository)
    environment = machine.environment() | {"PYTHONPATH": str(tmp_path)}
    assert "9 of 9 examples agree" in run(sys.executable, "-c", SHORT_COMPARISON, cwd=tmp_path, env=environment)
