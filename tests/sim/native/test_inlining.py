"""Calls of functions that the compiler has left as they are."""

import numpy as np
import pytest

import ptxlab
from tests.support.engines import engine, small_batches, under_both

N = 512
CUDA = """
struct Pair { int a, b; };
__device__ __noinline__ int pick(int count, int which) {
    int table[8];
    for (int i = 0; i < count; i++) table[i] = i * which;
    return table[which & 7];
}
__device__ __noinline__ Pair both(Pair p, const int* x) { return {p.b + x[p.a], pick(8, p.a)}; }
extern "C" __global__ void k(int* y, const int* x, int count, int shift) {
    int g = blockIdx.x * blockDim.x + threadIdx.x;
    Pair p = {g, 1};
    for (int i = 0; i < g % 3; i++) p.b += both(p, x).b;
    y[g] = pick(8, g) + both({g + shift, p.b}, x).a + pick(count, g);
}
"""
REGISTERS = """.version 7.0
.target sm_80
.address_size 64
.func (.reg .b32 out) stale(.reg .b32 in, .reg .b32 sets) {
    .reg .pred %p; .reg .b32 %kept;
    setp.ne.u32 %p, sets, 0;
    @%p add.u32 %kept, in, 5;
    mov.u32 out, %kept;
    ret;
}
.visible .entry k(.param .u64 y, .param .u32 again) {
    .reg .b32 %t, %v, %one, %again; .reg .b64 %y; .reg .pred %p;
    ld.param.u64 %y, [y];
    ld.param.u32 %again, [again];
    mov.u32 %t, %tid.x;
    mov.u32 %one, 1;
    call (%v), stale, (%t, %one);
    setp.lt.u32 %p, %t, 9;
    @%p call (%v), stale, (%v, %again);
    mad.wide.u32 %y, %t, 4, %y;
    st.global.u32 [%y], %v;
}
"""


@pytest.fixture(scope="module")
def kernel():
    return ptxlab.compile(CUDA, cuda=True)


def arguments(count, shift):
    return np.zeros(N, np.int32), np.arange(N, dtype=np.int32), count, shift


@pytest.mark.parametrize(
    ("count", "shift", "kinds", "done"),
    [(8, 0, [], "launches"), (7, 0, ["uninitialized"], None), (8, 1, None, "faults")],
)
def test_nested_calls_with_structs_and_local_arrays(kernel, count, shift, kinds, done):
    """With a count of 7, an element is read that only an earlier call has written."""
    with small_batches():
        shown, counts = under_both(kernel._plan(*arguments(count, shift), grid=8, block=64), True)
    assert [each.kind for each in shown["findings"]] == kinds if kinds is not None else "error" in shown
    assert counts.keys() == {"trials", done} - {None}


@pytest.mark.parametrize("again", [1, 0])
def test_a_register_that_only_an_earlier_call_has_set(again):
    shown, done = under_both(ptxlab.compile(REGISTERS)._plan(np.zeros(32, np.uint32), again, grid=1, block=32), True)
    assert (done["launches"], len(shown["findings"])) == (again, 1 - again)


def test_the_limit_on_depth_holds():
    chain = "".join(f".func f{n}() {{ call f{n - 1}; }}\n" for n in range(1, 260))
    launch = ptxlab.compile(".func f0() { ret; }\n" + chain + ".entry k() { call f259; }")._plan(grid=1, block=1)
    assert "256 deep" in under_both(launch, True)[0]["error"][0].message


def test_the_debugger_stops_inside_a_call(kernel):
    def registers(name):
        with engine(name), small_batches():
            debugger = kernel.debug(*arguments(8, 0), grid=8, block=64)
            debugger.select(block=5, warp=1)
            session, seen = debugger._record, []
            for step in range(session.trace.issued - 1, 0, -13):
                session.move(step)
                seen += [session.time, *(debugger[name].tolist() for name in session.lanes.site.op.reads)]
            return seen

    assert registers("compiled") == registers("numpy")
