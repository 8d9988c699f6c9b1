"""What a plain launch may load."""

import subprocess
import sys

from tests.support.cuda_tools import ROOT


def test_compiling_and_launching_load_nothing_of_jupyter_or_cuda():
    script = """
import sys, numpy as np, ptxlab
y = np.ones(8, np.float32)
kernel = ptxlab.load("examples/saxpy.ptxk")
kernel.launch(y, y.copy(), backend="sim")
ptxlab.compile(kernel.ptx).launch(y, y.copy(), 2, 8, backend="sim")
assert y[0] == 9
print(*{name.partition(".")[0] for name, module in sys.modules.items() if getattr(module, "__file__", None)})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split())
    assert "numpy" in loaded
    assert not loaded & {"IPython", "ipywidgets", "anywidget", "traitlets", "comm", "pygments", "cuda", "ml_dtypes"}
