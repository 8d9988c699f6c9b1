"""A real Jupyter server on loopback, and notebooks opened on it in Chromium."""

import contextlib
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import find_chromium

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 90

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 3)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_CHROMIUM_FLAGS)
        yield browser
        browser.close()


@contextlib.contextmanager
def jupyter(browser, python=sys.executable):
    """One server for JupyterLab and Notebook 7, with no settings but its own."""
    with tempfile.TemporaryDirectory() as folder:
        server = Jupyter(Path(folder), browser, python)
        try:
            server.wait_until_ready()
            yield server
        finally:
            server.stop()


class Jupyter:
    def __init__(self, folder, browser, python):
        self.root = folder / "notebooks"
        self.root.mkdir()
        self._browser = browser
        self._folder = folder
        self._token = secrets.token_hex(16)
        self._numbers = itertools.count(1)
        for plugin, settings in _SETTINGS.items():
            path = folder / "settings" / f"{plugin}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        homes = {
            "JUPYTER_CONFIG_DIR": "config",
            "JUPYTER_DATA_DIR": "data",
            "JUPYTER_RUNTIME_DIR": "runtime",
            "JUPYTERLAB_SETTINGS_DIR": "settings",
            "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
            "IPYTHONDIR": "ipython",
        }
        environment = {**os.environ, **{name: str(folder / home) for name, home in homes.items()}}
        environment["PYTHONPATH"] = str(ROOT)
        flags = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            f"--IdentityProvider.token={self._token}",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", "jupyterlab", *flags], cwd=self.root, env=environment, stdout=log, stderr=log
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and self._process.poll() is None:
            for path in (self._folder / "runtime").glob("jpserver-*.json"):
                with contextlib.suppress(ValueError):
                    self.url = f"http://127.0.0.1:{json.loads(path.read_text())['port']}"
                    return
            time.sleep(0.1)
        raise RuntimeError("Jupyter did not start:\n" + (self._folder / "log").read_text())

    def stop(self):
        self._process.terminate()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def new(self, **options):
        """An open notebook with the extension loaded, and an empty second cell."""
        name = f"notebook{next(self._numbers)}.ipynb"
        cells = [nbformat.v4.new_code_cell("import numpy as np\n%load_ext ptxlab"), nbformat.v4.new_code_cell()]
        kernel = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), self.root / name)
        notebook = self.open(name, **options)
        notebook.execute(0)
        return notebook

    def open(self, name, app="lab", width=1280, height=1100, scale=1):
        """`app` is "lab" or "notebook"."""
        context = self._browser.new_context(
            viewport={"width": width, "height": height},
            device_scale_factor=scale,
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        route = f"lab/workspaces/{secrets.token_hex(4)}/tree" if app == "lab" else "notebooks"
        return Notebook(context.new_page(), f"{self.url}/{route}/{name}?token={self._token}", self.root / name)


class Notebook:
    """`requests` is every address that the page asked for, and `errors` what the card's script threw."""

    def __init__(self, page, url, path):
        self.page = page
        self.path = path
        self.requests = []
        self.errors = []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: "blob:" in (error.stack or "") and self.errors.append(error.stack))
        page.goto(url)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("() => { window.panel = jupyterapp.shell.currentWidget; jupyterapp.shell.collapseLeft() }")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def cell(self, index=1):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def write(self, source, index=1):
        self.page.evaluate(
            """([index, source]) => {
                const notebook = panel.model.sharedModel;
                const empty = { cell_type: "code", metadata: { trusted: true } };
                while (notebook.cells.length <= index) notebook.addCell(empty);
                notebook.cells[index].setSource(source);
            }""",
            [index, source],
        )

    def execute(self, index=1, wait=True):
        self.page.evaluate(
            """(index) => {
                panel.content.activeCellIndex = index;
                panel.content.deselectAll();
                const run = (window.lastRun = { ended: false });
                jupyterapp.commands.execute("notebook:run-cell").finally(() => { run.ended = true });
            }""",
            index,
        )
        if wait:  # polled, since Chromium can garbage-collect a promise that Playwright is waiting for
            self.page.wait_for_function("lastRun.ended", polling=20, timeout=PATIENCE_SECONDS * 1000)
        return self.cell(index)

    def run(self, source, index=1, wait=True):
        self.write(source, index)
        return self.execute(index, wait)

    def card(self, source, index=1, wait=True):
        """Run a `%%ptxkernel` cell. The result is its live card."""
        card = self.run(source, index, wait).locator(".ptx-card")
        expect(card.locator(".ptx-status")).to_be_visible()
        expect(card.locator(".ptx-settings select")).to_have_count(2)
        return card

    def evaluate(self, expression):
        """The `repr` of a Python expression, with no cell run."""
        reply = self.page.evaluate(
            """async (value) => {
                const request = { code: "", silent: true, user_expressions: { value } };
                const reply = await panel.sessionContext.session.kernel.requestExecute(request).done;
                return reply.content.user_expressions.value;
            }""",
            expression,
        )
        assert reply["status"] == "ok", reply
        return reply["data"]["text/plain"]

    def save(self):
        self.page.evaluate("async () => { await panel.context.save() }")

    @contextlib.contextmanager
    def beside(self, name, with_kernel):
        """Open another notebook in this window. The result is its panel."""
        self.page.evaluate(
            """async ([path, start]) => {
                const kernelPreference = { shouldStart: start, canStart: start };
                window.other = await jupyterapp.commands.execute("docmanager:open", { path, kernelPreference });
                await other.context.ready;
                if (start) await other.sessionContext.ready;
            }""",
            [name, with_kernel],
        )
        try:
            yield self.page.locator("#" + self.page.evaluate("CSS.escape(other.id)"))
        finally:
            self.page.evaluate("async () => { await other.sessionContext.shutdown(); other.dispose() }")

    def close(self):
        """Shut the kernel down too."""
        self.page.evaluate("async () => { await panel.sessionContext.shutdown() }")
        self.page.context.close()
