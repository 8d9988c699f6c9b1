import re
import sys

import pytest

from ptxlab.base.errors import ArgumentError, BackendError, CompileError
from ptxlab.toolchain import assemble, compile_cuda, tools, unavailable
from tests.support.cuda_tools import run_ptxas

SOURCE = """
__shared__ float everyones[64];
__device__ __noinline__ float wave(float x) { return x * sinf(x); }
extern "C" __global__ void tiled(float* y, int n) {
    __shared__ float tile[100];
    tile[threadIdx.x] = y[1];
    everyones[threadIdx.x] = y[2];
    __syncthreads();
    y[threadIdx.x] = wave(tile[n]) + everyones[n];
}
extern "C" __global__ void tiled_not(float* y) { everyones[threadIdx.x] = y[0]; y[0] = everyones[3]; }
extern "C" __global__ void __launch_bounds__(1024) crowded(volatile float* y) {
    float v[100];
    #pragma unroll
    for (int i = 0; i < 100; i++) v[i] = y[i];
    #pragma unroll
    for (int i = 0; i < 100; i++) y[i] = v[99 - i];
}
"""
TINY = ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k()\n{\n    ret;\n}\n"


@pytest.fixture(scope="module")
def ptx():
    # At a version that the toolkit's ptxas knows, whichever NVRTC wrote it.
    return re.sub(r"\.version \S+", ".version 8.7", compile_cuda(SOURCE).ptx)


def hide(monkeypatch, *names):
    for finder in ("find_program", "load_library"):
        real = getattr(tools, finder)
        monkeypatch.setattr(tools, finder, lambda name, real=real: None if name in names else real(name))


@pytest.fixture(params=["ptxas", "nvjitlink"])
def assembler(request, monkeypatch):
    hide(monkeypatch, *({"ptxas", "nvjitlink"} - {request.param}))
    return request.param


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_figures_are_those_of_ptxas(ptx, arch, assembler):
    log = run_ptxas(ptx, arch, "-v", "-e", "tiled").stderr
    assembly = assemble(ptx, "tiled", arch)
    assert (assembly.arch, assembly.shared_bytes, assembly.spill_bytes) == (arch, 4 * (100 + 64), 0)
    registers = int(re.search(r"Used (\d+) registers", log)[1])
    if assembler == "ptxas":
        assert assembly.registers == registers
    else:  # it does not optimise across the call
        assert registers <= assembly.registers <= 2 * registers


def test_spills(ptx, assembler):
    assembly = assemble(ptx, "crowded", "sm_80")
    assert (assembly.registers, assembly.shared_bytes) == (64, 0)
    assert 100 < assembly.spill_bytes <= 400
    assert (assembly.occupancy((32, 32)), assembly._cubin.occupancy(1024).limit) == (0.5, "registers")


def test_sass_is_tied_to_ptx_lines(ptx, assembler):
    assembly = assemble(ptx, "tiled", "sm_80")
    lines = ptx.split("\n")
    for opcode, origin in {"BAR.SYNC": "bar.sync", "STG": "st.global", "STS": "st.shared"}.items():
        found = [line for line in assembly._cubin.instructions if opcode in line.text]
        assert len(found) == (2 if opcode == "STS" else 1), "only this entry's code is listed"
        assert all(origin in lines[line.ptx_line - 1] for line in found)
    assert re.search(r"FMUL .*// PTX line \d+", assembly.sass), "the callee is listed too"


def test_ptx_newer_than_the_toolkit_goes_to_nvjitlink(ptx):
    assembly = assemble(re.sub(r"\.version \S+", ".version 9.1", ptx), "tiled_not")
    assert assembly.shared_bytes == 256
    assert "STS" in assembly.sass and "FMUL" not in assembly.sass, "a function that it does not call is left out"


def test_errors(assembler):
    assert assemble(TINY, "k").arch == "sm_80"
    with pytest.raises(CompileError, match="frobnicate") as caught:
        assemble(TINY.replace("ret;", "frobnicate.b32 1;"), "k")
    assert caught.value.line == 6
    with pytest.raises(ArgumentError, match="target is sm_80, so it cannot be assembled for sm_75"):
        assemble(TINY, "k", "sm_75")
    with pytest.raises(BackendError, match="does not know sm_999"):
        assemble(TINY, "k", "sm_999")
    with pytest.raises(BackendError, match="as new as the PTX"):
        assemble(TINY.replace("7.0", "19.0"), "k")


@pytest.mark.parametrize("arch", ["80", "sm_80 -o elsewhere", "sm_80\n", "", 80])
def test_only_an_architecture_reaches_the_command(arch):
    with pytest.raises(ArgumentError, match="like `sm_80`"):
        assemble(TINY, "k", arch)


@pytest.mark.parametrize("arguments", [(0,), ((4, -4),), (1.5,), ("256",), ((),), ((1, 1, 1, 1),), (32, -1)])
def test_occupancy_refuses_a_wrong_block(arguments):
    with pytest.raises(ArgumentError, match="positive integers"):
        assemble(TINY, "k").occupancy(*arguments)


def test_without_a_toolchain_it_says_how_to_get_one(monkeypatch):
    assert unavailable() is None
    assembly = assemble(TINY, "k")
    hide(monkeypatch, "ptxas", "nvjitlink", "nvdisasm", "nvrtc", "nvcc")
    assert "`toolchain` extra" in unavailable()
    for attempt in (lambda: assemble(TINY, "k"), lambda: assembly.sass, lambda: compile_cuda(SOURCE)):
        with pytest.raises(BackendError, match="`toolchain` extra"):
            attempt()


def test_a_toolkit_is_found_with_no_cuda_packages(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "include").mkdir()
    (tmp_path / "bin" / "ptxas").symlink_to(tools.find_program("ptxas"))
    (tmp_path / "include" / "cuda_runtime.h").touch()
    monkeypatch.setitem(sys.modules, "nvidia", None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert tools.find_program("ptxas") == str(tmp_path / "bin" / "ptxas")
    assert tools.header_folders()[0] == tmp_path / "include"
    assert assemble(TINY, "k").registers > 0
