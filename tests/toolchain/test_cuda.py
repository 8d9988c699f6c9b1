import re

import pytest

from ptxlab import toolchain
from ptxlab.base.errors import BackendError, CompileError
from ptxlab.toolchain import SOURCE_NAME, tools


def compile_cuda(source, arch=None):
    return toolchain.compile_cuda(source, arch).ptx


@pytest.fixture(params=["nvrtc", "nvcc"])
def compiler(request, monkeypatch):
    monkeypatch.setattr(tools, "find_program" if request.param == "nvrtc" else "load_library", lambda name, **_: None)


def error_of(source, arch=None):
    with pytest.raises(CompileError) as caught:
        compile_cuda(source, arch)
    return caught.value


def test_ptx_names_the_users_lines(compiler):
    ptx = compile_cuda('// café\nextern "C" __global__ void k(float* y) {\n\n    y[threadIdx.x] = 1;\n}', "sm_86")
    number = re.search(rf'\.file\s+(\d+) "{SOURCE_NAME}"', ptx)[1]
    assert re.findall(r"\.loc\s+(\d+) (\d+)", ptx[: ptx.index("st.global")])[-1] == (number, "4")
    assert ".target sm_86" in ptx
    assert ptx.isascii() and "\0" not in ptx


def test_an_error_has_the_users_line_and_column(compiler):
    error = error_of("#include <cstdio>\n__global__ void k(float* y) {\n    y[0] = 1 + nothing;\n}")
    assert (error.line, error.column, error.message) == (3, 16, 'identifier "nothing" is undefined')


def test_a_missing_header(compiler):
    error = error_of("\n#include <nothing.h>\n")
    assert error.line == 2 and "nothing.h" in error.message


def test_an_error_in_a_header_points_at_the_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.h").write_text("template <class T> __device__ T twice(T x) { return x + x; }\n")
    (tmp_path / "broken.h").write_text("\n\n\n__device__ nonsense x;\n")
    error = error_of('#include "twice.h"\n__global__ void k(float* y) {\n    twice(y);\n}')
    assert error.line == 3 and "in twice.h, line 1" in error.message
    error = error_of('\n#include "broken.h"\n')
    assert error.line == 2 and "in broken.h, line 4" in error.message


def test_the_usual_headers_work():
    headers = "cstdio stdint.h cassert cmath float.h climits cuda_runtime.h cuda_fp16.h cub/warp/warp_reduce.cuh"
    source = "".join(f"#include <{header}>\n" for header in headers.split())
    source += """__global__ void k(uint32_t* y, std::int64_t n, half* h) {
        __shared__ cub::WarpReduce<int>::TempStorage room;
        assert((unsigned __int128)n * n < INT_MAX);
        y[0] = cub::WarpReduce<int>(room).Sum(y[threadIdx.x]);
        printf("%f %f %f", FLT_MAX, INFINITY, M_PI * __half2float(h[0]));
    }"""
    ptx = compile_cuda(source)
    assert all(word in ptx for word in ("shfl.sync", "vprintf", "__assertfail", "cvt.f32.f16"))


def test_what_nvcc_takes_for_granted():
    assert "st.global" in compile_cuda("#include <cuda.h>\n__global__ void k(float* y) { y[0] = -INFINITY; }")


def test_advice():
    assert "`__shfl_xor_sync`" in error_of("__global__ void k(int* y) { *y = __shfl_xor(*y, 1); }").message
    newer = "__global__ void k(int* y) { y[0] = __reduce_add_sync(~0u, y[1]); }"
    assert "--arch sm_80" in error_of(newer).message
    assert "redux.sync" in compile_cuda(newer, "sm_80")
    assert "cannot launch kernels" in error_of("__global__ void k(int n) { if (n) k<<<1, 1>>>(n - 1); }").message


@pytest.mark.parametrize("source", ["int main() { return 0; }", "#include <vector>"])
@pytest.mark.parametrize("lacking", ["nvcc", "g++"])
def test_host_code_says_what_to_install(source, lacking, monkeypatch, tmp_path):
    if lacking == "nvcc":
        monkeypatch.setattr(tools, "find_program", lambda name: None)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    error = error_of(source)
    assert error.line == 1 and "`toolchain` extra" in error.message and "g++" in error.message


def test_an_unknown_architecture(compiler):
    with pytest.raises(BackendError, match="does not know sm_999"):
        compile_cuda("", "sm_999")


def test_limits():
    assert "limit" in error_of(" " * 5_000_000).message
    assert error_of("\n\0 __global__ void k() {}").line == 2
