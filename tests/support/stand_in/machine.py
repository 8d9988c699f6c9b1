"""The computer that the stand-in driver runs on: its GPUs, what goes wrong on them, and what has happened."""

import collections
import contextlib
import inspect
import itertools
import os
import select
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path

from tests.support.cuda_tools import ROOT
from tests.support.stand_in.chip import Status, run_kernel
from tests.support.stand_in.driver import Driver, Misuse

OLDEST_BINDINGS = Path(sys.prefix, "oldest-bindings")

_REQUEST = struct.Struct("32s12Q")
_REPLY = struct.Struct("6Q")
_UNKNOWN_ERROR = 999
_ARITY = {
    name: len(inspect.signature(method).parameters) - 1
    for name, method in inspect.getmembers(Driver, inspect.isfunction)
}


@dataclass(frozen=True)
class Gpu:
    name: str = "Stand-in GPU"
    capability: int = 90
    memory: int = 1 << 30
    max_shared: int = 163 * 1024


def idle(*launch):
    """In place of a kernel: do nothing."""
    yield from ()


def hanging(*launch):
    while True:
        yield


def faulting(code, stdout="", stderr=""):
    """In place of a kernel: ruin all memory, then fail with this CUresult."""

    def kernel(*launch):
        for data in launch[-1].values():
            data[:] = 0xEE
        yield
        raise Status(code, printed=(stdout, stderr))

    return kernel


def corrupting(offset=0, bits=1):
    """Run the kernel, then flip bits of a byte, or of a slice of bytes, in the first parameter's array."""

    def kernel(*launch):
        stdout = yield from run_kernel(*launch)
        *_, parameters, allocations = launch
        allocations[int.from_bytes(parameters[0], "little")][offset] ^= bits
        return stdout

    return kernel


class Machine:
    def __init__(self):
        self.drivers = {}  # of the processes that have loaded the driver and still run, by their ids
        self.reset()
        self._folder = tempfile.TemporaryDirectory(prefix="stand-in-")
        path = f"{self._folder.name}/socket"
        options = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1", f'-DSOCKET_PATH="{path}"']
        source = Path(__file__).with_name("libcuda.c")
        subprocess.run(["gcc", *options, source, "-o", f"{self._folder.name}/libcuda.so.1"], check=True)
        self._server = socketserver.ThreadingUnixStreamServer(path, lambda connection, *_: self._serve(connection))
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.version = 13000
        self.gpus = [Gpu()]
        self.failures = {}  # a call's name -> the CUresult that it gives next, once
        self.kernels = collections.deque()  # to run in place of the next kernels, once each
        self.kernel = None  # to run in place of all the others
        self.self_test = run_kernel  # to run as ptxlab's own first launch
        self.times = itertools.repeat(0.25)  # the milliseconds that each kernel takes
        self.launches = collections.deque(maxlen=1000)
        self.calls = collections.Counter()
        self.misuses = []

    def environment(self, oldest_bindings=False):
        assert not oldest_bindings or OLDEST_BINDINGS.is_dir(), (
            f"`make` installs cuda-bindings 12.9 in {OLDEST_BINDINGS}"
        )
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PTXLAB_")}
        paths = [OLDEST_BINDINGS] * oldest_bindings + [ROOT]
        return environment | {"LD_LIBRARY_PATH": self._folder.name, "PYTHONPATH": os.pathsep.join(map(str, paths))}

    def holdings(self):
        """How many of each resource all processes hold."""
        contexts = [context for driver in list(self.drivers.values()) for context in driver.contexts.values()]
        kinds = ("allocations", "modules", "functions", "events", "streams")
        return {kind: sum(len(getattr(context, kind)) for context in contexts) for kind in kinds}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()

    def _serve(self, connection):
        def pause():
            if select.select([connection], [], [], 0.0001)[0]:  # a caller that waits sends nothing, so it has died
                raise ConnectionError

        (pid,) = struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
        self.drivers[pid] = driver = Driver(self, pid, pause)
        with contextlib.suppress(ConnectionError), connection.makefile("rb") as requests:
            while len(header := requests.read(_REQUEST.size)) == _REQUEST.size:
                name, driver.thread, size, *numbers = _REQUEST.unpack(header)
                driver.data = requests.read(size)
                connection.sendall(self._answer(driver, name.rstrip(b"\0").decode(), numbers))
        del self.drivers[pid]

    def _answer(self, driver, name, numbers):
        self.calls[name] += 1
        try:
            if name in self.failures:
                raise Status(self.failures.pop(name))
            status, result = 0, getattr(driver, name)(*numbers[: _ARITY[name]])
        except Status as error:
            status, result = error.code, error.data
            if isinstance(error, Misuse):
                self.misuses.append(f"{name}{tuple(numbers[: _ARITY[name]])} gave {status}")
        except ConnectionError:
            raise
        except Exception:
            status, result = _UNKNOWN_ERROR, None
            self.misuses.append(traceback.format_exc())
        results = result if isinstance(result, tuple) else (result if isinstance(result, int) else 0, 0)
        texts = ["".join(pair[stream] for pair in driver.printed).encode() for stream in (0, 1)]
        driver.printed.clear()
        parts = [result if isinstance(result, bytes) else b"", *texts]
        return _REPLY.pack(status, *results, *map(len, parts)) + b"".join(parts)
