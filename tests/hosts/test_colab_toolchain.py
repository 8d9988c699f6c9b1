"""NVIDIA's wheels as Colab has them: CUDA 12, each part in a folder of its own, and an old cuda-pathfinder."""

import subprocess

from tests.support.colab import colab_python
from tests.support.cuda_tools import ROOT

SCRIPT = '''
import importlib.metadata, sys
import numpy as np, ptxlab
from ptxlab.toolchain import tools

assert importlib.metadata.version("cuda-pathfinder") == "1.3.5"
tools._toolkit_roots = list  # or this machine's toolkit might fill a gap
assert tools.find_program("ptxas").startswith(sys.prefix)

kernel = ptxlab.compile("""
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void product(float* c, const half* a) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, a, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);
}""", cuda=True)
a, c = np.arange(256).reshape(16, 16) % 7, np.zeros((16, 16), np.float32)
kernel.launch(c, a.astype(np.float16), grid=1, block=32, backend="sim")
assert np.array_equal(c, a @ a) and "release 12.8" in kernel.ptx
assert kernel.assemble("sm_75").registers > 0

from ptxlab.cli import main
sys.exit(main(["doctor"]))
'''


def test_tensor_cores_compile_and_the_doctor_is_content(tmp_path):
    environment = {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "HOME": str(tmp_path)}
    done = subprocess.run([colab_python(), "-c", SCRIPT], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "from NVRTC" in done.stdout
