"""A kernel that changes a tensor map, with libcu++'s instructions. `«bug¦mend»` marks where the twins differ."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.twins import blamed_line, twin

HEAD = """#include <cuda.h>
#include <cuda/ptx>
namespace ptx = cuda::ptx;
#define RELEASE ptx::fence_proxy_tensormap_generic(ptx::sem_release, ptx::scope_gpu)
#define ACQUIRE(map) ptx::fence_proxy_tensormap_generic(ptx::sem_acquire, ptx::scope_gpu, map, ptx::n32_t<128>())
#define AIM(space, map, array) ptx::tensormap_replace_global_address(ptx::space, map, (uint64_t)(array))
"""
KERNEL = """__global__ void NAME(float *y, float *x, unsigned char *room, const __grid_constant__ CUtensorMap given) {
    __shared__ alignas(128) float tile[32];
    __shared__ alignas(128) CUtensorMap draft;
    __shared__ uint64_t full;
    CUtensorMap *maps = (CUtensorMap *)room, *map = maps + blockIdx.x;
    float *row = x + 32 * blockIdx.x;
    bool first = threadIdx.x == 0;
    if (first) ptx::mbarrier_init(&full, 1), draft = given, *map = given;
    __syncthreads();
    BODY
    __syncthreads();
    if (threadIdx.x == 32) {
        int corner[] = {0};
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, 128);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, map, corner, &full);  // here
    }
    while (!ptx::mbarrier_try_wait_parity(&full, 0)) {}
    if (threadIdx.x < 32) y[32 * blockIdx.x + threadIdx.x] = tile[threadIdx.x];
}
"""
IN_PLACE = "if (first) AIM(space_global, map, row);  // there\n"
FAULTS = {
    "no release": ("release", IN_PLACE + "if (first) { «¦RELEASE;» ACQUIRE(map); }"),
    "a release before the write": ("release", f"«RELEASE;¦»\n{IN_PLACE} if (first) {{ «¦RELEASE;» ACQUIRE(map); }}"),
    "the other proxy's fence": (
        "release",
        IN_PLACE + "if (first) { «ptx::fence_proxy_async()¦RELEASE»; ACQUIRE(map); }",
    ),
    "no acquire": ("acquire", IN_PLACE + "if (first) { RELEASE; «¦ACQUIRE(map);» }"),
    "an acquire before the release": ("acquire", IN_PLACE + "if (first) { ACQUIRE(map); RELEASE; «¦ACQUIRE(map);» }"),
    "an acquire of another map": ("acquire", IN_PLACE + "if (first) { RELEASE; ACQUIRE(«maps¦map»); }"),
    "a second change": (
        "acquire",
        f"if (first) {{ RELEASE; ACQUIRE(map); }}\n{IN_PLACE} if (first) {{ RELEASE; «¦ACQUIRE(map);» }}",
    ),
    "a copy from shared memory, which only releases": (
        "acquire",
        """if (first) AIM(space_shared, &draft, row);
        __syncthreads();
        auto size = ptx::n32_t<128>();
        if (threadIdx.x < 32)
            ptx::tensormap_cp_fenceproxy(ptx::sem_release, ptx::scope_gpu, map, &draft, size);  // there
        «¦if (first) ACQUIRE(map);»""",
    ),
}


def kernel(name, mended):
    """Its name in C++, and its text."""
    entry = f"k{list(FAULTS).index(name)}_{mended}"
    return entry, twin(KERNEL.replace("NAME", entry).replace("BODY", FAULTS[name][1]), mended)


SOURCE = HEAD + "".join(kernel(name, mended)[1] for name in FAULTS for mended in (False, True))


@pytest.fixture(scope="module")
def module():
    return ptxlab.module(SOURCE, cuda=True, arch="sm_90a")


def findings(compiled, **options):
    y, x = np.zeros(64, np.float32), np.arange(64, dtype=np.float32)
    arguments = y, x, np.zeros(256, np.uint8), ptxlab.tensor_map(np.zeros(32, np.float32), 32)
    with warnings.catch_warnings(action="ignore", category=ptxlab.KernelWarning):
        run = compiled.launch(*arguments, grid=2, block=64, backend="sim", **options)
    assert_array_equal(y, x)
    return run.findings


@pytest.mark.parametrize("name", FAULTS)
def test_a_missing_fence_is_named_at_both_lines_and_its_twin_is_clean(module, name):
    entry, text = kernel(name, False)
    (finding,) = findings(module[entry])
    above = SOURCE.count("\n", 0, SOURCE.index(text))
    written = next(number for number, line in enumerate(text.split("\n"), 1) if line.endswith("there"))
    assert (finding.kind, finding.severity, finding.line) == ("race", "error", above + blamed_line(text))
    assert f"changed on line {above + written}," in finding.message
    assert f"`fence.proxy.tensormap::generic.{FAULTS[name][0]}`" in finding.message
    for schedule in (None, 1):
        assert not findings(module[kernel(name, True)[0]], schedule=schedule)
