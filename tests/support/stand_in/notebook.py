"""A Python process that runs the tests' functions. The driver is found as a process starts, and cannot be unloaded."""

import builtins
import importlib
import marshal
import multiprocessing.connection
import signal
import subprocess
import sys
import traceback
import types

from tests.support.cuda_tools import ROOT

_PATIENCE = 120


class Notebook:
    def __init__(self, environment):
        self._connection, theirs = multiprocessing.connection.Pipe()
        command = [sys.executable, "-X", "faulthandler", __file__, str(theirs.fileno())]
        with theirs:
            self.process = subprocess.Popen(
                command, env=environment, cwd=ROOT, pass_fds=[theirs.fileno()], start_new_session=True
            )

    def start(self, function):
        """Begin to run `function` there, with its module's globals and copies of the variables that it closes over."""
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        self._connection.send((function.__module__, marshal.dumps(function.__code__), cells))

    def result(self):
        if not self._connection.poll(_PATIENCE):
            self.process.send_signal(signal.SIGABRT)  # so that it prints where
            self.process.wait()
            raise AssertionError("the notebook hangs")
        failure, value = self._connection.recv()
        assert failure is None, f"in the notebook:\n{failure}"
        return value

    def run(self, function):
        self.start(function)
        return self.result()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._connection.close()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _serve(connection):
    while True:
        try:
            module, code, cells = connection.recv()
        except EOFError:
            return
        try:
            names = vars(importlib.import_module(module))
            # What the `assert` statements, as pytest has rewritten them, call on when they fail.
            names |= {"@py_builtins": builtins, "@pytest_ar": importlib.import_module("_pytest.assertion.rewrite")}
            function = types.FunctionType(marshal.loads(code), names, closure=tuple(map(types.CellType, cells)))
            connection.send((None, function()))
        except BaseException:
            connection.send((traceback.format_exc(), None))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    _serve(multiprocessing.connection.Connection(int(sys.argv[1])))
