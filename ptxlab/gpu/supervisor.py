"""The notebook's side of the worker process: starting it, asking it, and replacing it when it is of no more use."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ptxlab.base.errors import BackendError
from ptxlab.gpu import faults
from ptxlab.gpu.arena import Arena
from ptxlab.gpu.job import GREETING, Clock, Reply, Request
from ptxlab.launch.plan import Steps, T

SILENCE_LIMIT = 300.0  # seconds that the worker may take to start, compile or copy

_SLICE_SECONDS = 0.01
_CANCEL_GRACE_SECONDS = 0.2  # for a cancelled launch to end by itself, which saves starting a new worker
_EXIT_SECONDS = 10.0

# Not `multiprocessing`, whose spawn runs the user's script again unless it has a `__main__` guard.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from ptxlab.gpu.worker import main; main()"

_alive: set[Worker] = set()
_idle: list[Worker] = []  # one at most, but for a moment
_inherited: list[Worker] = []


class WorkerDied(BackendError):
    pass


class Worker:
    def __init__(self) -> None:
        self.arena = Arena()
        self.usable = True  # false from a request until its reply, and for good once the context may be ruined
        self.answers = 0
        self.ran_kernel = False  # for the latest request
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._messages: queue.SimpleQueue[Clock | Reply | None] = queue.SimpleQueue()
        try:
            self.process = _spawn(self._log, self.arena.descriptors)
        except OSError as error:
            self._release()
            raise BackendError(f"cannot start the GPU worker process: {error}") from None
        _alive.add(self)
        self._reader = threading.Thread(target=self._read, name="ptxlab-gpu", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as pipe:
            try:
                while pipe.readline() not in (GREETING, b""):
                    pass
                while True:
                    self._messages.put(pickle.load(pipe))
            except (EOFError, OSError, pickle.UnpicklingError):
                pass
            finally:
                self._messages.put(None)

    def ask(self, request: Request, timeout: float | None = None) -> Steps[Any]:
        """`timeout` bounds each run of a kernel."""
        assert self.process.stdin is not None
        self.usable = self.ran_kernel = False
        with contextlib.suppress(OSError):  # if it has died, the reader says so
            self.process.stdin.write(pickle.dumps(request))
            self.process.stdin.flush()
        try:
            reply = yield from self._await_reply(timeout)
        except GeneratorExit:
            self._let_finish()
            raise
        self.usable = not reply.spent
        self.answers += 1
        if reply.error is not None:
            raise reply.error
        return reply.value

    def _await_reply(self, timeout: float | None) -> Steps[Reply]:
        since, running = time.monotonic(), False
        while True:
            with contextlib.suppress(queue.Empty):
                while isinstance(message := self._messages.get(timeout=_SLICE_SECONDS), Clock):
                    since, running = time.monotonic(), message is Clock.START
                    self.ran_kernel = True
                if message is None:
                    raise self._death()
                return message
            waited = time.monotonic() - since
            if running and timeout is not None and waited > timeout:
                raise faults.timed_out(timeout)
            if not running and waited > SILENCE_LIMIT:
                raise BackendError(f"the GPU driver gave no answer for {SILENCE_LIMIT:g} s")
            yield None

    def _let_finish(self) -> None:
        deadline = time.monotonic() + _CANCEL_GRACE_SECONDS
        with contextlib.suppress(queue.Empty):
            while message := self._messages.get(timeout=max(0.0, deadline - time.monotonic())):
                if isinstance(message, Reply):
                    self.usable = not message.spent
                    return

    def _death(self) -> WorkerDied:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        status = self.process.returncode or 0
        self._log.seek(0)
        last_words = "\n".join(self._log.read().decode(errors="replace").splitlines()[-10:])
        how = f"signal {-status}" if status < 0 else f"status {status}"
        message = (
            f"the GPU worker process died ({how}); the arrays are as they were, and the next launch starts another"
        )
        return WorkerDied(f"{message}\n{last_words}".strip())

    def stop(self) -> None:
        """Ending the process is the only way to end a kernel, or to be rid of a ruined context."""
        assert self.process.stdin is not None
        _alive.discard(self)
        self.process.kill()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS)
        finally:
            with contextlib.suppress(OSError):
                self.process.stdin.close()
            self._release()
        self._reader.join(_EXIT_SECONDS)

    def _release(self) -> None:
        self.arena.close()
        self._log.close()


def _spawn(log: IO[bytes], descriptors: tuple[int, ...]) -> subprocess.Popen[bytes]:
    paths = [path for path in sys.path if path and isinstance(path, str)]
    home = str(Path(__file__).parents[2])
    # A blocking launch would keep the worker from noticing that the notebook has gone.
    environment = {**os.environ, "CUDA_LAUNCH_BLOCKING": "0", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, *(paths if home in paths else [home, *paths])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env=environment,
        pass_fds=descriptors,
        # Ctrl-C is for the notebook to handle.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


@contextlib.contextmanager
def _lease() -> Iterator[Worker]:
    """The idle worker, or a new one. Launches that overlap, on threads or in slices, never wait for each other."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker()
    try:
        yield worker
    finally:
        if worker.usable and not _idle:
            _idle.append(worker)
        else:
            worker.stop()


def with_worker(task: Callable[[Worker], Steps[T]]) -> Steps[T]:
    while True:
        with _lease() as worker:
            try:
                return (yield from task(worker))
            except WorkerDied:
                if worker.ran_kernel or not worker.answers:  # else it died while idle, and the task is not to blame
                    raise


@atexit.register
def stop_workers() -> None:
    _idle.clear()
    for worker in list(_alive):
        worker.stop()


def _disown_workers() -> None:
    """A forked child must neither use its parent's workers, nor keep them alive by holding their pipes open."""
    for worker in _alive:
        assert worker.process.stdin is not None
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), worker.process.stdin.fileno(), inheritable=False)
    _inherited.extend(_alive)  # never collected: closing a file whose lock another thread held would hang
    _alive.clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)
