"""Finds Chromium for the browser tests. Run as a module, it fetches one if there is none, and needs no root."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_FOLDER = Path(sys.prefix, "chromium")
_UNPACKED = _FOLDER / "start"

_START = """#!/bin/sh
here=${0%/*}
for folder in "$here"/lib/*-linux-gnu "$here"/usr/lib/*-linux-gnu "$here"/usr/lib/*-linux-gnu/pulseaudio; do
    export LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
FONTCONFIG_FILE="$here/fonts.conf" exec "$here/usr/lib/chromium/chromium" "$@"
"""
_FONTS = """<fontconfig>
<dir prefix="relative">usr/share/fonts</dir> <dir>/usr/share/fonts</dir> <cachedir prefix="xdg">fontconfig</cachedir>
<include prefix="relative" ignore_missing="yes">etc/fonts/conf.avail</include>
<include ignore_missing="yes">/etc/fonts/conf.d</include>
</fontconfig>
"""


def find_chromium():
    """The one that PTXLAB_CHROMIUM names, the system's, or the unpacked one. None stands for Playwright's own."""
    names = (os.environ.get("PTXLAB_CHROMIUM", "chromium"), "chromium-browser", "google-chrome", _UNPACKED)
    return next((str(path) for path in map(shutil.which, names) if path), None)


def _unpack_debians():
    """With the libraries and fonts that the system lacks. apt keeps its lists and downloads in a folder of ours."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("lists", "archives"):
            Path(scratch, name, "partial").mkdir(parents=True)
        settings = [f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1"]
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
        subprocess.run([*apt, "update"], check=True)
        packages = ["chromium", "chromium-common", "fonts-dejavu-core"]
        subprocess.run(
            [*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages], check=True
        )
        for package in Path(scratch, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, _FOLDER], check=True)
    (_FOLDER / "fonts.conf").write_text(_FONTS)
    _UNPACKED.write_text(_START)
    _UNPACKED.chmod(0o755)


def main():
    if find_chromium():
        return
    print("Fetching Chromium for the browser tests", flush=True)
    if sys.platform == "linux" and platform.freedesktop_os_release()["ID"] == "debian":
        _unpack_debians()  # Playwright's would need libraries that only root can install
    else:
        subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True)


if __name__ == "__main__":
    main()
