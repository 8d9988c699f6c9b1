"""How fast the card is: a cell against `nvcc -ptx`, and a slider move against a bare ipywidgets round trip.

Run `python benchmarks/notebook.py`. It needs nvcc, Chromium and the `dev` and `lab` extras.
"""

from __future__ import annotations

import ast
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jupyter_client import BlockingKernelClient
from jupyter_client.manager import run_kernel

sys.path.insert(0, str(Path(__file__).parents[1]))

from ptxlab.toolchain.tools import find_program
from tests.support.example_cells import example_cell
from tests.support.jupyter import Notebook, chromium, jupyter

ROUNDS = 15

Times = tuple[float, float]  # milliseconds on the clock, and of CPU time, which a busy machine distorts less

CUDA = (Path(__file__).parent / "cuda/saxpy.cu").read_text()

# Covers all that Python does for the cell: closing the last card, compiling, simulating with the checks on,
# judging --expect, both outputs, and making and sending the widgets.
STOPWATCH = """import time
def clocks(): return 1000 * np.array([time.perf_counter(), time.process_time()])
def start(info): global started; started = clocks()
def stop(result): global took; took = (clocks() - started).tolist()
start(None)
get_ipython().events.callbacks["pre_run_cell"].insert(0, start)
get_ipython().events.register("post_run_cell", stop)"""

BARE = """import ipywidgets
slider, label = ipywidgets.FloatSlider(2, min=-10, max=10, description="a"), ipywidgets.Label("2")
slider.observe(lambda change: setattr(label, "value", str(change.new)), "value")
ipywidgets.HBox([slider, label]).add_class("bare")"""

# From a key press on the slider to the answer's being in the document and laid out.
MOVE = """([handle, watched]) => new Promise((resolve, reject) => {
    setTimeout(reject, 20000, `${watched} did not change`);
    const element = document.querySelector(watched), before = element.textContent, start = performance.now();
    const observer = new MutationObserver(() => {
        if (element.textContent === before) return;
        observer.disconnect();
        element.getBoundingClientRect();
        resolve(performance.now() - start);
    });
    observer.observe(element, { childList: true, characterData: true, subtree: true });
    document.querySelector(handle).dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
})"""


def children_cpu() -> float:
    return os.times().children_user + os.times().children_system


def time_nvcc(folder: Path) -> Times:
    (folder / "saxpy.cu").write_text(CUDA)
    start, cpu_start = time.perf_counter(), children_cpu()
    subprocess.run([find_program("nvcc"), "-ptx", "saxpy.cu"], cwd=folder, check=True)
    return 1000 * (time.perf_counter() - start), 1000 * (children_cpu() - cpu_start)


def saxpy_cell(round_: int) -> str:
    """Each round has another kernel name and other inputs, so no remembered result could serve."""
    return example_cell("saxpy", "--backend sim").replace("saxpy", f"saxpy{round_}").replace("2.0", f"2.{round_}")


def time_cell_without_browser(client: BlockingKernelClient, round_: int) -> Times:
    """The kernel sends all that it would send to a browser, but shares the processor with none."""
    messages: list[dict] = []
    client.session.metadata["cellId"] = "saxpy"  # so that the last card is closed, as in JupyterLab
    client.execute_interactive(saxpy_cell(round_), output_hook=messages.append)
    client.session.metadata.clear()
    assert round_ == 0 or any(message["msg_type"] == "comm_close" for message in messages)
    assert any("✓" in message["content"].get("data", {}).get("text/html", "") for message in messages)
    reply = client.execute_interactive("", silent=True, user_expressions={"took": "tuple(took)"})
    return ast.literal_eval(reply["content"]["user_expressions"]["took"]["data"]["text/plain"])


def time_cell(notebook: Notebook, round_: int) -> Times:
    card = notebook.card(saxpy_cell(round_))
    assert "✓" in card.locator('[data-fact="verdict"]').inner_text()
    card.locator('[data-fact="spills"]').first.wait_for()  # let ptxas end, so that it slows neither side
    return ast.literal_eval(notebook.evaluate("tuple(took)"))


def time_move(notebook: Notebook, within: str, watched: str) -> float:
    notebook.page.wait_for_timeout(100)
    return notebook.page.evaluate(MOVE, [f"{within} .noUi-handle", f"{within} {watched}"])


def report(what: str, baseline: str, pairs: list[tuple[float, float]], target: float) -> None:
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{what}: {ours:.1f} ms; {baseline}: {theirs:.1f} ms; ratio {ours / theirs:.3f} (target: at most {target})")


def without_browser() -> None:
    with run_kernel(stderr=subprocess.DEVNULL) as client, tempfile.TemporaryDirectory() as folder:
        client.execute_interactive(f"import numpy as np\n%load_ext ptxlab\n{STOPWATCH}")
        time_cell_without_browser(client, 0)
        cells = [(time_cell_without_browser(client, n)[0], time_nvcc(Path(folder))[0]) for n in range(1, ROUNDS + 1)]
        report("compile + simulate + render saxpy (1,000 elements)", "nvcc -ptx", cells, 0.1)


def in_jupyterlab() -> None:
    with chromium() as browser, jupyter(browser) as server, tempfile.TemporaryDirectory() as folder:
        notebook = server.new()
        notebook.run(STOPWATCH)
        print(f"the first cell of a session, with its imports: {time_cell(notebook, 0)[0]:.0f} ms")
        cells = [(time_cell(notebook, round_), time_nvcc(Path(folder))) for round_ in range(1, ROUNDS + 1)]
        for clock, what in enumerate(("the same beside JupyterLab and Chromium", "that, in CPU time")):
            report(what, "nvcc -ptx", [(ours[clock], theirs[clock]) for ours, theirs in cells], 0.1)

        notebook.run(BARE, 2).locator(".noUi-handle").wait_for()
        moves = [
            (
                time_move(notebook, ".ptx-card", ".ptx-results .ptx-table"),
                time_move(notebook, ".bare", "> .widget-label"),
            )
            for _ in range(2 * ROUNDS)
        ]
        report("slider move to new output", "bare ipywidgets round trip", moves, 3)
        notebook.close()


if __name__ == "__main__":
    without_browser()
    in_jupyterlab()
