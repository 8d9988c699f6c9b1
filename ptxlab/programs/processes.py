"""Child processes that cannot outlive their owner, even one that is killed."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ptxlab.base.errors import BackendError
from ptxlab.launch.plan import Steps
from ptxlab.toolchain.tools import Product

TOOL_SECONDS = 600
POLL_SECONDS = 0.005


class Child:
    """It leads a process group, which a watchdog ends as soon as a pipe from this process closes."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        try:
            self.process = subprocess.Popen(command, start_new_session=True, **options)
        except OSError as error:
            raise BackendError(f"cannot run {options.get('executable', command[0])}: {error.strerror}") from None
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read line; kill -9 -{self.process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def has_ended(self) -> bool:
        """It is not reaped until `close`, so the number of its group stays its own."""
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def close(self) -> int:
        """End it and all that it started. Gives its exit status, or the negated signal that ended it."""
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self._watchdog.kill()
            self._watchdog.communicate()
        return self.process.wait()


def run_tools(*jobs: tuple[Sequence[str], Path]) -> Steps[list[Product]]:
    """Run commands side by side, each in its folder. A product's `data` is empty, or None if the command failed."""
    with contextlib.ExitStack() as stack:
        running = []
        for command, folder in jobs:
            log = stack.enter_context(tempfile.TemporaryFile())
            environment = {**os.environ, "LC_ALL": "C", "TMPDIR": str(folder)}  # a killed nvcc leaves its files
            child = Child(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.callback(child.close)
            running.append((child, log))
        deadline, products = time.monotonic() + TOOL_SECONDS, []
        for (child, log), (command, _) in zip(running, jobs, strict=True):
            while not child.has_ended():
                if time.monotonic() > deadline:
                    raise BackendError(f"{Path(command[0]).name} did not finish within {TOOL_SECONDS} s")
                time.sleep(POLL_SECONDS)
                yield None
            log.seek(0)
            products.append(Product(None if child.close() else b"", log.read().decode(errors="replace")))
        return products
