"""Ways to synchronise that people write by hand, each as a faulty kernel and its mended twin, in several schedules."""

import numpy as np
import pytest

import ptxlab
from tests.support.twins import twin

pytestmark = pytest.mark.filterwarnings("ignore::ptxlab.KernelWarning")

START = """extern "C" __global__ void k(int* y, int* x, int* flag) {
    __shared__ int s[64]; int t = threadIdx.x, b = blockIdx.x, g = b * blockDim.x + t;"""
ROUNDS = """
    int v = g;
    for (int r = 1; r < 5; r++) {{
        y[r % 2 * 256 + g] = v;{}
        __syncthreads(); v += y[r % 2 * 256 + (g + 65) % 256];
    }}
    x[g] = v;"""
PATTERNS = {
    "a scan that looks back": """
    volatile int *status = flag, *own = y + 512, *total = y + 600;
    if (t < 32) {
        int mine = x[b], p = b - 1 - t, state;
        if (t == 0) { own[b] = mine; __threadfence(); status[b] = 1; }
        do state = p >= 0 ? status[p] : 2; while (__any_sync(~0u, state == 0));
        «¦__threadfence();»
        int v = p < 0 ? 0 : state == 2 ? total[p] : own[p];
        if (t >= __ffs(__ballot_sync(~0u, state == 2))) v = 0;
        for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
        if (t == 0) { total[b] = v + mine; __threadfence(); status[b] = 2; s[0] = v; }
    }
    __syncthreads(); y[g] = s[0];""",
    "a queue of jobs": """
    for (;;) {
        if (t == 0) s[0] = atomicAdd(flag, 1);
        __syncthreads(); int job = s[0]; «¦__syncthreads();»
        if (job >= 10) break;
        y[job * 64 + t] = job;
    }""",
    "a queue read by its tail": """
    if (t > 0) return;
    if (b < 3) { y[atomicAdd(flag, 1)] = g; __threadfence(); «¦atomicAdd(flag + 1, 1);» }
    else { while (atomicAdd(flag + «0¦1», 0) < 3); __threadfence(); y[9] = y[0] + y[1] + y[2]; }""",
    "a grid barrier that counts": ROUNDS.format("""
        «¦__syncthreads();»
        if (t == 0) {
            __threadfence(); atomicAdd(flag, 1);
            while (*(volatile int*)flag < r * gridDim.x);
            __threadfence();
        }"""),
    "a grid barrier that resets its counter": ROUNDS.format("""
        volatile int* generation = flag + 1; __syncthreads();
        if (t == 0) {
            int old = *generation; __threadfence();
            if (atomicAdd(flag, 1) == gridDim.x - 1) { *flag = 0; «¦__threadfence();» *generation = old + 1; }
            else while (*generation == old);
            __threadfence();
        }"""),
    "a grid barrier of flags": ROUNDS.format("""
        volatile int *in = flag, *out = flag + 8; __syncthreads();
        if (t == 0) { __threadfence(); in[b] = r; }
        if (g < gridDim.x) { while (in[g] != r); __threadfence(); }
        «¦__syncthreads();»
        if (g < gridDim.x) { __threadfence(); out[g] = r; }
        if (t == 0) { while (out[b] != r); __threadfence(); }"""),
    "a histogram by matching lanes": """
    int* bins = s + t / 32 * 32; s[t] = 0; __syncwarp();
    for (int r = 0; r < 3; r++) {
        int key = (x[g] * 7 + r) % 5; unsigned peers = __match_any_sync(~0u, key);
        if (t % 32 == __ffs(peers) - 1) bins[key] += __popc(peers);
        «¦__syncwarp();»
    }
    __syncthreads(); y[g] = s[t];""",
    "a ticket lock": """
    if (t % 32) return;
    volatile int* served = flag + 1; int ticket = atomicAdd(flag, 1);
    while (*served != ticket);
    __threadfence(); y[0] += g; «¦__threadfence();» *served = ticket + 1;""",
    "a lock that is tested first": """
    if (t % 32) return;
    volatile int* held = flag;
    do { while (*held); } while (atomicExch(flag, 1));
    «¦__threadfence();» y[0] += g; __threadfence(); *held = 0;""",
    "a tree summed from its leaves": """
    y[256 + g] = x[g];
    for (int n = (256 + g) / 2; n; n /= 2) {
        __threadfence();
        if (atomicAdd(flag + n, 1) == 0) return;
        «¦__threadfence();» y[n] = y[2 * n] + y[2 * n + 1];
    }""",
}


@pytest.mark.parametrize("mended", [False, True])
@pytest.mark.parametrize("name", PATTERNS)
def test_only_the_faulty_twin_races(name, mended):
    kernel = ptxlab.compile(twin(START + PATTERNS[name] + "}", mended), cuda=True, arch="sm_80")
    for schedule in (None, 1):
        arrays = np.zeros(1024, np.int32), np.arange(256, dtype=np.int32), np.zeros(256, np.int32)
        findings = kernel.launch(*arrays, grid=4, block=64, backend="sim", schedule=schedule).findings
        assert {(each.kind, each.severity) for each in findings} == (set() if mended else {("race", "error")})
