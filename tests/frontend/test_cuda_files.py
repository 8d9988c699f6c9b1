"""CUDA C++ as people have it: with host code, options, headers and templates."""

import numpy as np
import pytest

import ptxlab
from ptxlab.cli import main
from ptxlab.toolchain import tools
from tests.support.kernels import run_cell

FILL = "__global__ void fill(int *y) { y[threadIdx.x] = VALUE; }\n"
HOST = """
#include <stdio.h>
#include <vector>
int main() { std::vector<int> h(4); int *y; cudaMalloc(&y, 16); fill<<<1, 4>>>(y); printf("done"); }
"""
SUMS = """
namespace sums {
template <class T, unsigned N> __global__ void reduce(T *total, const T *x) {
    for (int i = 0; i < N; i++) *total += x[i];
}
}
typedef double real;
template __global__ void sums::reduce<int, 2>(int *, const int *);
template __global__ void sums::reduce<int, 3>(int *, const int *);
"""


@pytest.fixture(params=["nvrtc", "nvcc"])
def compiler(request, monkeypatch):
    monkeypatch.setattr(tools, "find_program" if request.param == "nvrtc" else "load_library", lambda name, **_: None)


def filled(kernel):
    y = np.zeros(2, np.int32)
    kernel.launch(y, grid=1, block=2)
    return y.tolist()


def finding_of(source, *args, **launch):
    with pytest.raises(ptxlab.LaunchError) as caught:
        ptxlab.compile(source, cuda=True).launch(*args, grid=1, block=1, **launch)
    return caught.value.findings[0]


def test_a_file_with_host_code_gives_its_kernel():
    kernel = ptxlab.compile(FILL + HOST, cuda=True, options=["-DVALUE=7"])
    assert [param.name for param in kernel.params] == ["y"] and filled(kernel) == [7, 7]


def test_an_error_in_a_file_with_host_code_is_the_real_one():
    with pytest.raises(ptxlab.CompileError, match=r'line 6: .*"VALUE" is undefined'):
        ptxlab.compile("#include <vector>\n" * 5 + FILL, cuda=True)


def test_folders_and_macros_stay_text(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / 'week 3, $HOME `pwd` "lab"'
    folder.mkdir()
    (folder / "k.h").write_text("#define TWICE(x) (2 * (x))\n")
    options = ["-I", folder, "-include", "k.h", '-DVALUE=TWICE(sizeof("$HOME, `pwd`"))', "-O3", "-std=c++20"]
    assert filled(ptxlab.compile("static_assert(__cplusplus > 201703L);" + FILL, cuda=True, options=options)) == [
        26,
        26,
    ]


def test_a_file_may_include_a_kernel_cu_of_its_own(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernel.cu").write_text("\n\n" + FILL)
    (tmp_path / "main.cu").write_text('#define VALUE 1\n#include "kernel.cu"\n\n\n')
    with pytest.raises(ptxlab.LaunchError, match=r"\(in kernel.cu:3\)") as caught:
        ptxlab.load("main.cu").launch(np.zeros(1, np.int32), grid=1, block=2)
    assert caught.value.findings[0].line is None


def test_options_are_flags_of_the_magic_and_the_command_line(tmp_path, capsys):
    assert not run_cell(FILL, "--cuda -DVALUE=A+B -D A=1 -DB -std=c++14 --expect y=2").failed
    (tmp_path / "k.cu").write_text("__global__ void k(float *y) { *y = SCALE / *y; }")
    assert main(["build", str(tmp_path / "k.cu"), "-DSCALE=3", "--use_fast_math"]) == 0
    assert "div.approx.ftz.f32" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-DX=1", "list of strings"),
        (["--use-fast-math"], "did you mean `--use_fast_math`"),
        (["-o", "out"], "does not take `-o`"),
        (["-DX=1\n#error"], "one line"),
        (["-std=c++99"], "invalid choice"),
        (["-I"], "expected one argument"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ptxlab.ArgumentError, match=message):
        ptxlab.compile(FILL, cuda=True, options=options)


def test_options_are_refused_for_other_languages():
    with pytest.raises(ptxlab.ArgumentError, match="option for CUDA C"):
        ptxlab.compile("def k():\n    pass", options=["-DX"])


def test_a_template_is_picked_as_cpp_spells_it(compiler):
    kernel = ptxlab.compile(SUMS, cuda=True, entry="sums::reduce<real, 2 * 2>")
    total = np.zeros(1)
    kernel.launch(total, np.arange(8.0), grid=1, block=1)
    assert (kernel.name, total[0], [p.type for p in kernel.params]) == ("reduce", 6, ["f64", "f64"])


def test_instances_are_listed_and_found_in_plain_ptx_too():
    with pytest.raises(ptxlab.CompileError, match=r"`reduce<int, 2u>`, `reduce<int, 3u>`"):
        ptxlab.compile(SUMS, cuda=True)
    kernel = ptxlab.compile(SUMS, cuda=True, entry="reduce<int,3>")
    for each in (kernel, ptxlab.compile(kernel.ptx, entry="reduce<int, 3>")):
        total = np.zeros(1, np.int32)
        each.launch(total, np.arange(8, dtype=np.int32), grid=1, block=1)
        assert total[0] == 3


def test_a_wrong_instance_is_named():
    with pytest.raises(ptxlab.CompileError, match=r"no kernel `sums::reduce<int>`"):
        ptxlab.compile(SUMS, cuda=True, entry="sums::reduce<int>")
    with pytest.raises(ptxlab.ArgumentError, match="as C\\+\\+ does"):
        ptxlab.compile(SUMS, cuda=True, entry="k<int>; int z = k<int>")


def test_names_and_types_behind_macros_overloads_and_typedefs(compiler):
    source = """
    typedef unsigned short pixel; enum Mode { A, B };
    #define ARGS pixel *image, Mode mode, const double (*rows)[3], char *raw
    __global__ void k(ARGS) { *image = mode + rows[1][2] + *raw; }
    __global__ void k(float *other) {}
    """
    params = ptxlab.compile(source, cuda=True, entry="k(unsigned short*, Mode, double const (*) [3], char*)").params
    assert [(p.name, p.kind) for p in params] == [
        ("image", "array"),
        ("mode", "scalar"),
        ("rows", "array"),
        ("raw", "array"),
    ]
    assert (params[0].type, params[2].type, params[2].lanes, params[3].guessed) == ("u16", "f64", 3, True)


@pytest.mark.parametrize(
    ("outside", "inside", "element", "message"),
    [
        ("", "__shared__ float a[64];", "a[i]", "`a[64]`, but `a` has 64 elements"),
        ("", "static __shared__ float a[64];", "a[i]", "`a[64]`, but `a` has 64 elements"),
        ("", "__shared__ short a[8][9];", "a[i][1]", "`a[64][1]`, but `a` has the shape 8 x 9"),
        ("", "__shared__ float4 a[64];", "a[i].y", "`a[64].y`, but `a` has 64 elements"),
        ("struct P { char c; double d; };", "__shared__ P a[64];", "a[i].d", "`a[64].d`, but `a` has 64 elements"),
        ("", "extern __shared__ double a[];", "a[i]", "`a[64]`, but `a` has 64 elements"),
        ("namespace n { __device__ int a[64]; }", "", "n::a[i]", "`a[64]`, but `a` has 64 elements"),
        ("", "float a[64], b[64]; b[j] = *y; y[1] = b[j * j];", "a[i]", "`a[64]`, but `a` has 64 elements"),
        ("", "float b[64], a[64]; b[j] = *y; y[1] = b[j * j];", "a[i]", "`a[64]`, but `a` has 64 elements"),
    ],
)
def test_findings_speak_of_the_sources_arrays(outside, inside, element, message):
    read = element.replace("[i]", "[j]")
    body = f"{inside.replace('; ', ';' + chr(10))}\n{element} = *y;\n__syncthreads();\n*y = {read};"
    source = f"{outside}\n__global__ void k(float *y, int i, int j) {{\n{body}\n}}"
    assert message in finding_of(source, np.ones(2, np.float32), 64, 1, shared=512).message


def test_a_finding_in_constant_memory_and_the_profile(compiler):
    source = """__constant__ float w[4] = {1};
    __global__ void k(float *y, int i) {
        __shared__ float tile[32][32];
        tile[threadIdx.x][0] = w[i];
        __syncthreads();
        *y = tile[i][0];
    }"""
    y = np.zeros(1, np.float32)
    assert "`w[4]`, but `w` has 4 elements" in finding_of(source, y, 4).message
    debugger = ptxlab.compile(source, cuda=True).debug(y, 0, grid=1, block=1)
    debugger.finish()
    assert debugger.memory("tile").shape == (32, 32) and debugger.memory("w").tolist() == [1, 0, 0, 0]


def test_a_finding_in_an_inlined_function_names_its_callers(compiler):
    source = """__device__ float at(const float *x, int i) { return x[i]; }
    __device__ float next(const float *x, int i) { return at(x, i + 1); }
    __global__ void k(float *y, int i) {
        y[0] = next(y, i);
    }"""
    finding = finding_of(source, np.zeros(2, np.float32), 1)
    assert finding.line == 1 and finding.message.endswith("(called from line 2, called from line 4)")


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_local_objects_still_work_when_set_apart(options):
    source = """struct V { int n; float w[3]; };
    __device__ __noinline__ float sum(const float *p, int n) { float s = 0; while (n--) s += p[n]; return s; }
    __global__ void k(float *y, V v, int i) {
        float a[5], b[3];
        for (int j = 0; j < 5; j++) a[j] = y[j], b[j % 3] = j;
        v.w[i] = 100;
        y[0] = sum(a, 5) + b[i] + sum(v.w, v.n);
        printf("%d %g", i, a[i]);
    }"""
    y = np.arange(5, dtype=np.float32)
    run = ptxlab.compile(source, cuda=True, options=options).launch(y, (3, [1, 2, 3]), 1, grid=1, block=1)
    assert (y[0], run.stdout, run.findings) == (10 + 4 + 104, "1 1", [])


@pytest.mark.parametrize(("fill", "kinds"), [("s[t].i = t;", []), ("", ["uninitialized"])])
def test_a_structs_padding_need_not_be_written(fill, kinds, recwarn):
    source = f"""struct S {{ double v; int i; }};
    __global__ void k(S *y) {{
        __shared__ S s[32];
        int t = threadIdx.x;
        s[t].v = t; {fill}
        __syncthreads();
        y[t] = s[31 - t];
    }}"""
    run = ptxlab.compile(source, cuda=True).launch(np.zeros(32, "V16"), grid=1, block=32)
    assert [finding.kind for finding in run.findings] == kinds


@pytest.mark.parametrize(("member", "kinds"), [("threadIdx.x", []), ("unset[threadIdx.x]", ["uninitialized"])])
def test_padding_that_is_packed_beside_a_member_need_not_be_written(member, kinds, recwarn):
    source = f"""#include <cub/warp/warp_scan.cuh>
    struct S {{ int i; char c; }};
    struct Add {{ __device__ S operator()(S a, S b) const {{ return {{a.i + b.i, char(a.c ^ b.c)}}; }} }};
    __global__ void k(S *y) {{
        __shared__ cub::WarpScan<S>::TempStorage room;
        __shared__ volatile char unset[32];
        S s{{1, char({member})}};
        cub::WarpScan<S>(room).InclusiveScan(s, s, Add());
        cub::ThreadStore<cub::STORE_CG>(y + threadIdx.x, s);
    }}"""
    run = ptxlab.compile(source, cuda=True).launch(np.zeros(32, "V8"), grid=1, block=32)
    assert [finding.kind for finding in run.findings] == kinds
