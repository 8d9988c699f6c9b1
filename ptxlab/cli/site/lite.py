"""JupyterLite's own build, and how it is set up for a class."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ptxlab.cli.site.fetching import run

_SETTINGS = {
    "@jupyterlab/docmanager-extension:plugin": {"autosaveInterval": 2},  # so that a reload loses nothing
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
}


def build(project: Path, output: Path, extensions: list[Path], packages: list[str], first: Path) -> None:
    """`project` has the notebooks in `files`. The site opens at the notebook `first`."""
    kernel = {
        "pyodideUrl": "./static/pyodide/pyodide.mjs",
        "disablePyPIFallback": True,
        "loadPyodideOptions": {"packages": packages},
    }
    page = {
        "appName": "ptxlab",
        "exposeAppInBrowser": True,
        "litePluginSettings": {"@jupyterlite/pyodide-kernel-extension:kernel": kernel},
    }
    options = {
        "apps": ["lab"],
        "output_dir": str(output),
        "federated_extensions": list(map(str, extensions)),
        "ignore_sys_prefix": True,  # the extensions of the builder's own Jupyter
        "ignore_contents": [],
        "no_sourcemaps": True,
    }
    files = {
        "jupyter-lite.json": {"jupyter-lite-schema-version": 0, "jupyter-config-data": page},
        "jupyter_lite_config.json": {"LiteBuildConfig": options},
        "overrides.json": _SETTINGS,
        "workspaces/default.jupyterlab-workspace": _workspace(first.as_posix()),
    }
    (project / "workspaces").mkdir()
    for name, content in files.items():
        (project / name).write_text(json.dumps(content))
    run("build JupyterLite", [sys.executable, "-m", "jupyterlite_core", "build"], project)


def _workspace(path: str) -> dict[str, object]:
    tab = f"notebook:{path}"
    layout = {
        "main": {"dock": {"type": "tab-area", "currentIndex": 0, "widgets": [tab]}, "current": tab},
        "left": {"collapsed": False, "visible": True, "current": "filebrowser", "widgets": ["filebrowser"]},
        "relativeSizes": [0.2, 0.8, 0],
    }
    data = {"layout-restorer:data": layout, tab: {"data": {"path": path, "factory": "Notebook"}}}
    return {"data": data, "metadata": {"id": "default"}}
