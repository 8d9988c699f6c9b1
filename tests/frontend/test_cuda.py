import numpy as np
import pytest

import ptxlab
from ptxlab.cli import main
from tests.support.cuda_tools import nvcc_ptx
from tests.support.kernels import run_cell

SOURCE = """\
struct Pair { int count; float scale; };
__device__ float fetch(const float *x, int i) {
    return x[i];
}
namespace my {
__global__ void __launch_bounds__(128) saxpy(float *__restrict__ y, const float x[], /* a, */ float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * fetch(x, i);
}
}
template <class T> __global__ void mixed(T *out, Pair pair, unsigned char small, size_t big, bool flag, const void *) {
    out[threadIdx.x] = pair.count * pair.scale + small + big + flag;
}
template __global__ void mixed<double>(double *, Pair, unsigned char, size_t, bool, const void *);
"""


def test_a_cell_runs_with_the_sources_names():
    report = run_cell(SOURCE, '--cuda --entry saxpy --args "n=300, a=2" --expect "y=a*x+y"')
    assert report.kernel.name == "saxpy" and not report.failed
    assert (report.setup.block, report.setup.shape.note) == ((128, 1, 1), "default launch, covering y")


def test_types_and_lines_are_the_sources(tmp_path):
    (tmp_path / "a.cu").write_text(SOURCE)
    kernel = ptxlab.load(tmp_path / "a.cu", entry="saxpy")
    with pytest.raises(ptxlab.ArgumentError, match=r"`x` .* float32, not float64"):
        kernel.launch(np.ones(8, np.float32), np.ones(8), 1, 8)
    with pytest.raises(ptxlab.LaunchError, match=r"return x\[i\]") as caught:
        kernel.launch(np.ones(8, np.float32), np.ones(7, np.float32), 1, 8)
    assert caught.value.findings[0].line == 3


def test_templates_structures_and_unnamed_parameters():
    kernel = ptxlab.compile(SOURCE, entry="mixed", cuda=True)
    assert [(p.name, p.kind, p.type) for p in kernel.params[:5]] == [
        ("out", "array", "f64"),
        ("pair", "bytes", None),
        ("small", "scalar", "u8"),
        ("big", "scalar", "u64"),
        ("flag", "scalar", "pred"),
    ]
    out = np.zeros(2)
    kernel.launch(out, np.array((3, 0.5), "i4, f4")[()], 200, 1000, True, 0)
    assert out.tolist() == [1202.5] * 2


@pytest.mark.parametrize("options", [(), ("-G",)])
def test_nvccs_ptx_runs_with_no_flags(options):
    source = """__global__ void gather(double *y, const double *x, const int *index, size_t n) {
        size_t i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[index[i]];
    }"""
    report = run_cell(nvcc_ptx(source, "sm_80", *options))
    y, x, index = report.arrays.values()
    assert report.kernel.name == "gather" and not report.failed
    assert y.dtype == np.float64 and y.any() and np.array_equal(y, x[index])


def test_parameters_named_like_pythons_keywords():
    source = (
        "__global__ void k(float *out, const float *in, float lambda) { out[threadIdx.x] = lambda * in[threadIdx.x]; }"
    )
    report = run_cell(source, '--cuda --args "in=[1, 2], lambda=3, out=0*in" --expect out=lambda*in')
    assert not report.failed and report.arrays["out"].tolist() == [3, 6]
    ptxlab.check(ptxlab.Kernel(report.kernel), {"out": "lambda * in"}, sizes=[3])


def test_vector_elements_and_long():
    source = """__global__ void k(float4 *y, const float4 *x, long *m, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i], m[i] = -1;
    }"""
    for args, n in (("", 64), ("--args x=np.ones(12)", 3), ("--args x=np.ones((5, 4))", 5)):
        report = run_cell(source, f"--cuda {args} --expect y=x")
        assert not report.failed and report.setup.block == (n, 1, 1) and report.arrays["m"].tolist() == [-1] * n


def test_a_file_includes_its_neighbours(tmp_path):
    (tmp_path / "k.h").write_text("#define K 3\n")
    (tmp_path / "k.cu").write_text('#include "k.h"\n__global__ void k(int *y) { y[threadIdx.x] = K; }')
    assert ptxlab.load(tmp_path / "k.cu").name == "k"
    assert main(["run", str(tmp_path / "k.cu"), "--expect", "y=3"]) == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("template <class T> __global__ void k(T *y) {}", "until it is instantiated"),
        ('__global__ void k(float *y) { asm("add.f32 %0, %0, 1;" : "+f"(*y)); }', "must be .f32"),
        ("__global__ void k(int *y) { *y = INT_MAX + FLT_MAX; }", "#include <cfloat>"),
        ("__global__ void k(__half *y) {}", "#include <cuda_fp16.h>"),
        ('__global__ void k(int *y) { asm("shflbfly.b32 %0, %0, 1, 31;" : "+r"(*y)); }', "shfl"),
        ("#include <wb.h>", "`-I`"),
    ],
)
def test_mistakes_name_their_line_and_fix(source, message):
    with pytest.raises(ptxlab.CompileError, match=f"line 2: .*{message}"):
        ptxlab.compile("\n" + source, cuda=True)
