"""Which sources are programs, and what is said of one that does not build."""

import pytest

from ptxlab.cli import main
from ptxlab.trials import whole
from ptxlab.trials.options import parse_flags

KERNEL = "__global__ void k(int *y) { y[threadIdx.x] = 3; }\n"
MAIN = "int main() { return 0; }\n"
FOR_HOPPER = """__global__ void k() { int unused; asm volatile("wgmma.fence.sync.aligned;"); }
int main() { k<<<1, 128>>>(); return cudaDeviceSynchronize(); }
"""


def test_the_main_may_be_in_an_included_file(tmp_path):
    (tmp_path / "harness.cu").write_text("int main() { k<<<1, 1>>>(); return 7 + cudaDeviceSynchronize(); }")
    (tmp_path / "p.cu").write_text('__global__ void k() {}\n#include "harness.cu"\n')
    assert main(["run", str(tmp_path / "p.cu")]) == 7


@pytest.mark.parametrize(
    ("flags", "source", "is_program"),
    [
        ("", MAIN, True),
        ("", "int\nmain (int argc,\n char **argv)\n{}", True),
        ("", "auto main() -> int {}", True),
        ("", "#ifndef LIBRARY\n" + MAIN + "#endif", True),
        ("--arch sm_80 --timeout 10 --no-check --schedule 1 --debug --allow-errors -DX=1 -- 5", MAIN, True),
        ("", "// " + MAIN, False),
        ("", "/* \n" + MAIN + "*/", False),
        ("", 'const char *s = "int main() {}";', False),
        ("", "__device__ int domain(int x) { return x; }", False),
        ("", "int main();", False),
        ("", "#if 0\n" + MAIN + "#endif", False),
        ("", "#ifndef __CUDACC_RTC__\n" + MAIN + "#endif", False),
        *(
            (flag, MAIN, False)
            for flag in ("--entry k", "--args y=1", "--grid 1", "--expect y=3", "--no-run", "--backend both")
        ),
    ],
)
def test_a_cell_is_a_program_if_it_has_a_main_and_no_flag_of_one_launch(flags, source, is_program):
    assert (whole.of_cell(KERNEL + source, parse_flags(f"--cuda {flags}"), 1) is not None) == is_program


@pytest.mark.parametrize(
    ("source", "flags", "status", "said"),
    [
        (
            "int main() {\n  int x = y;\n}",
            [],
            1,
            'line 2: error: identifier "y" is undefined\n  2 |   int x = y;\n    |           ^',
        ),
        ("#include <cublas_absent.h>\n" + MAIN, [], 1, "line 1: error: `cublas_absent.h` belongs to cuBLAS"),
        (
            'extern "C" int cufftPlan1d();\nint main() { return cufftPlan1d(); }',
            ["-lcufft"],
            1,
            "`cufftPlan1d` belongs to cuFFT",
        ),
        (
            "// helper\nint helper(int);\nint main() { return helper(1); }",
            [],
            1,
            "line 2: error: nothing defines `helper(int)`",
        ),
        (
            "__device__ int f();\n__global__ void k(int *y) { *y = f(); }\nint main() {}",
            [],
            1,
            "call into another file",
        ),
        (FOR_HOPPER, [], 1, "error: ptxas: Instruction 'wgmma.fence' not supported on .target 'sm_75'; choose an"),
        (MAIN, ["--grid", "1", "--", "x"], 2, "`--grid` is for one kernel"),
        (MAIN, ["-lm;ls"], 2, "-l cannot take 'm;ls'"),
        (MAIN, ["-Xcompiler=-f$(ls)"], 2, "-Xcompiler cannot take"),
        (MAIN, ["absent.cpp"], 2, "absent.cpp: No such file"),
    ],
)
def test_what_cannot_be_built_is_refused_with_its_place(tmp_path, capsys, source, flags, status, said):
    (tmp_path / "p.cu").write_text(source)
    assert main(["run", str(tmp_path / "p.cu"), *flags]) == status
    assert said in capsys.readouterr().err


def test_a_program_for_one_chip_is_built_for_that_chip_alone(tmp_path):
    (tmp_path / "p.cu").write_text(FOR_HOPPER)
    assert main(["run", str(tmp_path / "p.cu"), "--arch", "sm_90a"]) == 0


def test_names_and_encodings_that_a_shell_or_ptxas_would_trip_on(tmp_path, capfd, monkeypatch):
    folder = tmp_path / 'a, "b" $(c) é'
    folder.mkdir()
    (folder / "kernel.cuh").write_text(KERNEL)
    source = '// é\r\n#include <cstdio>\r\n#include "kernel.cuh"\r\n'
    source += 'int main() {\r\n  int y, unused;\r\n  k<<<1, 1>>>(&y);\r\n  puts("é");\r\n}'
    (folder / 'ü "$x".cu').write_bytes(source.encode("utf-16"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "kernel.cuh"))  # where no cache can be made
    assert main(["run", str(folder / 'ü "$x".cu')]) == 1
    out, err = capfd.readouterr()
    assert out == "é\n" and "line 6: error (host-pointer): `k` is given a host pointer for `y`" in err
    assert 'line 5: warning: variable "unused" was declared but never referenced' in err


OUTDATED = {
    "p.clockRate;": "cudaDeviceGetAttribute(&value, cudaDevAttrClockRate, 0)",
    "p.deviceOverlap;": "asyncEngineCount",
    "cudaThreadSynchronize();": "cudaDeviceSynchronize",
    "cudaMemPrefetchAsync(&p, 4, 0, 0);": "{cudaMemLocationTypeDevice, device}",
    "} texture<float, 1> t; void f() {": "cudaTextureObject_t",
}


@pytest.mark.parametrize(("code", "instead"), OUTDATED.items())
def test_what_cuda_has_dropped_is_told_its_successor(tmp_path, capfd, code, instead):
    (tmp_path / "old.cu").write_text(f"int main() {{\n    cudaDeviceProp p;\n    {code}\n}}\n")
    assert main(["run", str(tmp_path / "old.cu")]) == 1
    told = capfd.readouterr().err
    assert "line 3" in told and "no longer has that" in told and instead in told
