"""Builds a program, starts it, and answers its calls until it ends."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from ptxlab import gpu
from ptxlab.base.errors import BackendError, Error, Finding
from ptxlab.launch.plan import Steps
from ptxlab.programs import calls
from ptxlab.programs.building import Executable, build
from ptxlab.programs.calls.lifetime import judge_end
from ptxlab.programs.device import Device, Settings, Stopped
from ptxlab.programs.processes import POLL_SECONDS, Child
from ptxlab.programs.report import ProgramFinding, ProgramReport
from ptxlab.programs.sources import SourceFile
from ptxlab.programs.wire import Gone, Wire
from ptxlab.runtime import backends
from ptxlab.toolchain.cuda import DEFAULT_ARCH
from ptxlab.toolchain.flags import CudaFlags

MAX_OUTPUT = 1 << 20

_CLOCKS = re.compile(r"\b(?:gettimeofday|clock_gettime|chrono|omp_get_wtime|clock ?\(\)|\w*[sS]econds? ?\(\))")


class Program:
    """It is built at its first run, and can run again."""

    def __init__(
        self, files: Sequence[SourceFile], arch: str | None, flags: CudaFlags, backend: str, settings: Settings
    ) -> None:
        self.files, self.settings = files, settings
        self.built: Executable | None = None
        self._arch, self._flags, self._backend = arch or flags.arch, flags, backend

    def close(self) -> None:
        if self.built is not None:
            self.built.close()
            self.built = None

    def steps(
        self, report: ProgramReport, arguments: Sequence[str] = (), captures: bool = True
    ) -> Steps[ProgramReport]:
        """Fills in `report` as it goes. Unless it `captures`, the program has this process's input and output."""
        try:
            report.backend, report.why_not_gpu = backends.choose(
                self._backend, self.settings.schedule, self._arch or DEFAULT_ARCH
            )
            is_simulated = report.backend == "sim"
            report.checked = is_simulated and self.settings.check
            if self.built is None:
                arch = self._arch or (DEFAULT_ARCH if is_simulated else f"sm_{gpu.chosen_device().capability}")
                self.built = yield from build(self.files, arch, self._flags, is_simulated)
            yield from _Run(self.built, self.settings, report).steps(arguments, captures)
        except Error as error:
            report.error = error
        return report


class _Run:
    def __init__(self, built: Executable, settings: Settings, report: ProgramReport) -> None:
        self._built, self._settings, self._report = built, settings, report
        self._device: Device | None = None
        self._output: int | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def steps(self, arguments: Sequence[str], captures: bool) -> Steps[None]:
        report, started = self._report, time.monotonic()
        with contextlib.ExitStack() as stack:
            child = self._start(stack, arguments, captures)
            try:
                yield from self._serve(child, started)
                report.status = child.close()
            except Stopped:
                pass
            finally:
                child.close()
                report.seconds = time.monotonic() - started
                while self._output is not None and select.select([self._output], [], [], 0)[0]:
                    self._read_output()
                if self._device:
                    judge_end(self._device, report.status == 0)
                    report.measures_time |= any(_CLOCKS.search(file.text) for file in self._built.files)

    def _start(self, stack: contextlib.ExitStack, arguments: Sequence[str], captures: bool) -> Child:
        options: dict[str, Any] = {"env": dict(os.environ), "executable": str(self._built.path)}
        if captures:
            options |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        if self._built.abi is not None:
            try:
                wire = Wire()
            except OSError as error:
                raise BackendError(f"cannot map the 8 GiB of address space that a program shares: {error}") from None
            stack.callback(wire.close)
            self._device = Device(self._built, wire, self._settings, self._report)
            stack.callback(self._device.places.close)
            options["env"]["PTXLAB_PROGRAM_FILES"], options["pass_fds"] = " ".join(map(str, wire.files)), wire.files
        else:
            options["env"] |= _only_the_chosen_gpu()
        name = os.path.splitext(self._built.files[0].name)[0] or "program"
        child = Child([name, *arguments], **options)
        stack.callback(child.close)
        if self._device:
            self._device.wire.started()
        if child.process.stdout is not None:
            self._output = stack.enter_context(child.process.stdout).fileno()
            if self._device:  # or a program that waits for room in the pipe would never answer
                self._device.wire.on_waiting = self._output, self._read_output
        return child

    def _serve(self, child: Child, started: float) -> Steps[None]:
        device, timeout = self._device, self._settings.timeout
        calls_come = device is not None
        while True:
            files = [device.wire.socket.fileno()] if device and calls_come else []
            files += [] if self._output is None else [self._output]
            ready = select.select(files, [], [], POLL_SECONDS)[0]
            if self._output in ready:
                self._read_output()
            if device and device.wire.socket.fileno() in ready:
                try:
                    yield from calls.answer(device, device.wire.receive())
                except Gone:
                    calls_come = False
            elif child.has_ended():
                return
            if timeout is not None and time.monotonic() - started > timeout:
                self._time_out(timeout)
            yield None

    def _time_out(self, timeout: float) -> None:
        message = f"the program is still running after {timeout:g} s (if it only needs longer, raise the timeout)"
        file, line = self._built.files[0], None
        if self._device and (place := self._device.place).line:
            file, line, message = place.file, place.line, f"{message}; its last call to CUDA was on this line"
        self._report.findings.append(ProgramFinding(Finding("timeout", "error", message, line), file))
        raise Stopped

    def _read_output(self) -> bool:
        """Says whether there may be more."""
        report = self._report
        if self._output is None or not (data := os.read(self._output, 1 << 16)):
            self._output = None
            return False
        if len(report.output) <= MAX_OUTPUT:
            report.output += self._decoder.decode(data)
            if len(report.output) > MAX_OUTPUT:
                report.output = (
                    f"{report.output[:MAX_OUTPUT]}\n[output stops here: {MAX_OUTPUT:,} characters are kept]\n"
                )
        return True


def _only_the_chosen_gpu() -> dict[str, str]:
    """A program starts on its device 0, so `PTXLAB_DEVICE` moves the chosen GPU there."""
    if not (ordinal := gpu.chosen_device().ordinal):
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[ordinal] if visible else str(ordinal)}
