"""A site that `ptxlab site` built, served on loopback under a sub-path, and opened in Chromium."""

import contextlib
import json
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import nbformat

from tests.support.jupyter import PATIENCE_SECONDS, Notebook

PREFIX = "/teaching/gpu-101/"


def execute_in_pyodide(site, cells):
    """Fill in the outputs, with no browser: Node runs the site's Python. It goes on after an error."""
    cells = [cell for cell in cells if cell.cell_type == "code"]
    command = ["node", Path(__file__).with_name("pyodide.mjs"), site]
    sources = json.dumps([cell.source for cell in cells])
    done = subprocess.run(command, input=sources, capture_output=True, encoding="utf-8", timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    for cell, outputs in zip(cells, json.loads(done.stdout), strict=True):
        cell.outputs = nbformat.from_dict(outputs)


class Server(ThreadingHTTPServer):
    """A plain static server. `sent` has the size of each file that it was asked for, and `absent` the other paths."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.sent, self.absent = folder, {}, []
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"

    def handle_error(self, request, client_address):
        """A page that is reloaded drops its connections."""


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        path = urlsplit(path).path
        self.directory = str(self.server.folder)
        return super().translate_path(path[len(PREFIX) - 1 :] if path.startswith(PREFIX) else "/outside")

    def send_header(self, keyword, value):
        if keyword == "Content-Length":
            self.server.sent[self.translate_path(self.path)] = int(value)
        super().send_header(keyword, value)

    def send_error(self, code, *rest):
        self.server.absent.append(urlsplit(self.path).path)
        super().send_error(code, *rest)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Visit(Notebook):
    """A student with a new browser follows the link. `blocked` is what the page asked for outside the site."""

    def __init__(self, browser, url, width=1280, height=1000):
        context = browser.new_context(viewport={"width": width, "height": height})
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.page, self.blocked, self.errors = context.new_page(), [], []
        context.route(re.compile(f"^(?!{re.escape(url)}|blob:|data:)"), self._block)
        self.page.on("pageerror", lambda error: "blob:" in (error.stack or "") and self.errors.append(error.stack))
        self.page.goto(url)
        self.attach()

    def _block(self, route):
        self.blocked.append(route.request.url)
        route.abort()

    def attach(self):
        """To the notebook in front. Its kernel may still be starting: cells wait for it."""
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel")
        self.page.evaluate("() => { window.panel = jupyterapp.shell.currentWidget }")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def cell(self, index=1):
        return self.page.locator(f'.jp-NotebookPanel:not(.lm-mod-hidden) [data-windowed-list-index="{index}"]')

    def index(self, cell_id):
        return self.page.evaluate("id => panel.model.sharedModel.cells.findIndex(cell => cell.id === id)", cell_id)

    def show(self, cell_id):
        self.page.evaluate("index => panel.content.scrollToItem(index, 'start')", self.index(cell_id))
        return self.cell(self.index(cell_id))

    def wait_for_output(self, cell_id, text):
        self.page.wait_for_function(
            "([index, text]) => JSON.stringify(panel.model.sharedModel.cells[index].outputs).includes(text)",
            arg=[self.index(cell_id), text],
            polling=50,
        )

    def source(self, cell_id):
        return self.page.evaluate("index => panel.model.sharedModel.cells[index].source", self.index(cell_id))
