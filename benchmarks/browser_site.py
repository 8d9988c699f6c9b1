"""What the static site costs a student: bytes, the wait for the first card, and a slider move against JupyterLab's.

Run `python benchmarks/browser_site.py [SITE]`. It needs Node, Chromium and the `dev`, `lab` and `site` extras.
"""

from __future__ import annotations

import gzip
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.notebook import report, time_move
from ptxlab.cli import site
from tests.support.example_cells import example_cell
from tests.support.jupyter import Notebook, chromium, jupyter
from tests.support.site import Visit, serve

MOVES = 30


def first_card(notebook: Notebook, index: int) -> None:
    notebook.write(example_cell("saxpy"), index)
    notebook.execute(index).locator(".ptx-card .ptx-status").wait_for()


def measure(folder: Path) -> None:
    with chromium() as browser, serve(folder) as server, jupyter(browser) as lab:
        start = time.perf_counter()
        visit = Visit(browser, server.url)
        readable = time.perf_counter() - start
        visit.execute(visit.index("setup"))
        first_card(visit, visit.index("who"))
        in_site = time.perf_counter() - start
        files = [Path(path) for path in server.sent]
        files = [path / "index.html" if path.is_dir() else path for path in files]

        start = time.perf_counter()
        native = lab.new()
        first_card(native, 1)
        in_lab = time.perf_counter() - start
        print(f"the lesson shows after {readable:.1f} s; the first card after {in_site:.1f} s")
        print(f"JupyterLab's first card, with its server running: {in_lab:.1f} s; ratio {in_site / in_lab:.2f}")

        visit.show("who")
        moves = [
            [time_move(each, ".ptx-card", ".ptx-results .ptx-table") for each in (visit, native)] for _ in range(MOVES)
        ]
        report("slider move to new output in the site", "in JupyterLab", moves, 3)
        native.close()
    contents = [path.read_bytes() for path in files if path.is_file()]
    plain, packed = (sum(map(len, each)) / 1e6 for each in (contents, map(gzip.compress, contents)))
    print(f"first load: {len(contents)} files, {plain:.1f} MB (target: under 40); {packed:.1f} MB with gzip")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if not sys.argv[1:]:
            site.build(Path(scratch))
        measure(Path(*sys.argv[1:] or [scratch]))
