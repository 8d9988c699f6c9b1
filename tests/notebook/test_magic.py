"""The magic in a real kernel, as nbclient runs it, and in a terminal."""

import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.support.example_cells import example_cell

ROOT = Path(__file__).parents[2]
WIDGET = "application/vnd.jupyter.widget-view+json"
COUNT = "import ipywidgets; len(ipywidgets.widgets.widget._instances)"
MISSPELT = "\ndef k(y: f32[4]):\n    y[tidd.x] = 1"
PAST_THE_END = "\ndef k(y: f32[4]):\n    y[tid.x + 1] = 1"
MARKUP = "\ndef k(y: s32[1]):\n    print('<script>$SIZE', y[0] + SIZE)  # </pre><img>"

CELLS = {
    "load": "%load_ext ptxlab\n%reload_ext ptxlab\nimport numpy as np\nSIZE = 3",
    "saxpy": example_cell("saxpy"),
    "widgets": COUNT,
    "again": example_cell("saxpy"),
    "widgets again": COUNT,
    "run": "saxpy.launch(np.ones(4, 'f'), np.ones(4, 'f'))",
    "kernel": "saxpy",
    "texts": "y = np.ones(4, 'f'); d = saxpy.debug(y, y.copy()); d.run_to(4); print(d, d.line)\n"
    "d.finish(); print(d.why('y', 0), saxpy.profile(y, y.copy()))",
    "misspelt": "%%ptxkernel" + MISSPELT,
    "misspelt, allowed": "%%ptxkernel --allow-errors" + MISSPELT,
    "past the end": "%%ptxkernel" + PAST_THE_END,
    "past the end, allowed": "%%ptxkernel --allow-errors" + PAST_THE_END,
    "missed": example_cell("saxpy").replace("a*x+y", "a*x"),
    "flag": "%%ptxkernel --gird 2" + PAST_THE_END,
    "one percent": "%ptxkernel",
    "braces": "%%ptxkernel --args \"**{'y': [SIZE]}\"" + MARKUP,
}


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in CELLS.values()])
    resources = {"metadata": {"path": ROOT}}
    nbclient.NotebookClient(notebook, allow_errors=True, store_widget_state=False, resources=resources).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_a_cell_has_a_saved_card_and_then_a_widget(outputs):
    saved, live, _ = outputs["saxpy"]
    assert set(saved.data) == {"text/html", "text/plain"} and WIDGET in live.data and "text/html" not in live.data
    assert all(text in saved.data["text/plain"] for text in (".entry saxpy", "live at once", "as expected"))


def test_running_it_again_leaks_no_widgets_even_with_no_cell_ids(outputs):
    assert outputs["widgets"][0].data == outputs["widgets again"][0].data


def test_a_run_and_a_kernel_display_themselves(outputs):
    assert "grid 1, block 4" in outputs["run"][0].data["text/html"]
    saved, live, _ = outputs["kernel"]
    assert "Registers" in saved.data["text/html"] and WIDGET in live.data


def test_printed_lines_are_numbered_as_in_the_editor(outputs):
    text = "".join(output.text for output in outputs["texts"])
    assert CELLS["saxpy"].split("\n")[4].strip().startswith("y[i] =")
    assert "line 5: y[i] =" in text and " on line 5." in text and re.search(r"\n +5 .* y\[i\] =", text)
    assert re.search(r"lanes: \S+ 4\n", text)


def test_a_compile_error_is_its_line_and_a_caret(outputs):
    [error] = outputs["misspelt"]
    message, line, caret = error.traceback
    assert error.ename == "CompileError" and "did you mean `tid`?" in message
    assert caret.index("^") == line.index("tidd")


@pytest.mark.parametrize(
    ("name", "displays", "words"),
    [("past the end", 3, "out-of-bounds"), ("missed", 3, "y=a*x"), ("flag", 0, "`--grid`"), ("one percent", 0, "%%")],
)
def test_a_failure_fails_the_cell_with_no_traceback(outputs, name, displays, words):
    assert [output.output_type for output in outputs[name]] == ["display_data"] * displays + ["error"]
    [line] = outputs[name][-1].traceback
    assert words in line


@pytest.mark.parametrize(("name", "words"), [("misspelt, allowed", "tidd"), ("past the end, allowed", "out-of-bounds")])
def test_allow_errors_shows_the_error_and_carries_on(outputs, name, words):
    assert {output.output_type for output in outputs[name]} == {"display_data"}
    assert words in outputs[name][0].data["text/html"]


def test_users_text_is_neither_expanded_nor_markup(outputs):
    html = outputs["braces"][0].data["text/html"]
    assert "&lt;script&gt;$SIZE 6" in html and "SIZE = 3" in html
    assert "<script" not in html and "<img" not in html


def test_terminal_ipython_prints_the_card_and_loads_no_widgets(tmp_path):
    script = tmp_path / "script.py"
    cells = ["%load_ext ptxlab", example_cell("saxpy"), "import sys; print('ipywidgets' in sys.modules)"]
    script.write_text(f"for cell in {cells!r}: get_ipython().run_cell(cell)")
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", str(script)]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert all(text in printed for text in ("st.global.f32", "live at once", "y: f32[1000] =", "as expected"))
    assert printed.endswith("False\n")
