"""What the checks cost for each kind of synchronisation, and how that grows with the launch. Needs NVRTC.

Each line has the processor time of a plain run, how many times that the checks take, and the growth of the checked
run's time and peak memory at ten times the size. Name some kinds on the command line to run only those.
"""

import os
import sys
import time
import tracemalloc
import warnings

import numpy as np

import ptxlab

PRELUDE = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
#include <cuda/barrier>
namespace cg = cooperative_groups;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
constexpr auto acquire = cuda::memory_order_acquire, release = cuda::memory_order_release;
extern "C" __global__ void k(int* y, int* flags, int rounds) {
    __shared__ int s[512];
    int t = threadIdx.x, b = blockIdx.x, g = b * blockDim.x + t, v = t;
"""


def swapping(sync: str, distance: int, start: str = "") -> str:
    return f"{start} for (int r = 0; r < rounds; r++) {{ s[t] = v; {sync}; v += s[t ^ {distance}]; {sync}; }} y[g] = v;"


def last_block(ticket: str) -> str:
    return f"""y[g] = v; {ticket} __syncthreads();
        if (s[0] == gridDim.x - 1) {{ for (int i = t; i < gridDim.x; i += 256) v += y[i * 256]; flags[1 + t] = v; }}"""


BARRIER = """__shared__ cuda::barrier<cuda::thread_scope_block> bar;
    if (t == 0) init(&bar, 256);
    __syncthreads();"""
PIPELINE = """
    for (int r = 0; r < rounds; r++) {
        int slot = r % 2, *buffer = s + 128 * slot;
        if (t < 128) {
            if (r >= 2) asm volatile("bar.sync %0, 256;" :: "r"(3 + slot) : "memory");
            buffer[t] = r;
            asm volatile("bar.arrive %0, 256;" :: "r"(1 + slot) : "memory");
        } else {
            asm volatile("bar.sync %0, 256;" :: "r"(1 + slot) : "memory");
            v += buffer[255 - t];
            if (r + 2 < rounds) asm volatile("bar.arrive %0, 256;" :: "r"(3 + slot) : "memory");
        }
    }
    y[g] = v;"""
COPY = """
    for (int r = 0; r < rounds; r++) {
        unsigned to = __cvta_generic_to_shared(s + t);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(flags + g) : "memory");
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads(); v += s[255 - t]; __syncthreads();
    }
    y[g] = v;"""
TILE = "auto tile = cg::tiled_partition<{}>(cg::this_thread_block());"

# The kernel's body, its blocks and its rounds. Ten times the size is ten times the rounds, or without any, the blocks.
KINDS = {
    "block barrier": (swapping("__syncthreads()", 128), 32, 20),
    "block barrier, after exits": (swapping("__syncthreads()", 4, "y[g] = 0; if (t >= 200) return;"), 32, 20),
    "warp barrier": (swapping("__syncwarp()", 16), 32, 20),
    "tiles of 8": (swapping("tile.sync()", 4, TILE.format(8)), 32, 20),
    "tiles of 128": (swapping("tile.sync()", 64, TILE.format(128)), 32, 10),
    "named barriers": (swapping('asm volatile("bar.sync %0, 128;" :: "r"(1 + t / 128) : "memory")', 64), 32, 20),
    "named barriers, two buffers": (PIPELINE, 32, 20),
    "cuda::barrier": (swapping("bar.arrive_and_wait()", 128, BARRIER), 32, 5),
    "cuda::barrier, one block": (swapping("bar.arrive_and_wait()", 128, BARRIER), 1, 20),
    "cp.async": (COPY, 32, 20),
    "lock": (
        "if (t == 0) { while (Flag(*flags).exchange(1, acquire)); ++*y; Flag(*flags).store(0, release); }",
        100,
        0,
    ),
    "lock, every thread": ("while (Flag(*flags).exchange(1, acquire)); ++*y; Flag(*flags).store(0, release);", 1, 0),
    "lock with fences": (
        "if (t == 0) { while (atomicCAS(flags, 0, 1)); __threadfence(); ++*y; __threadfence(); atomicExch(flags, 0); }",
        100,
        0,
    ),
    "chain of flags": (
        "if (t == 0) { while (b && !Flag(flags[b - 1]).load(acquire)); "
        "y[b + 1] = y[b] + 1; Flag(flags[b]).store(1, release); }",
        100,
        0,
    ),
    "a flag for each thread": (
        "s[t] = v; Flag(flags[g]).store(1, release); while (!Flag(flags[g ^ 32]).load(acquire)); y[g] = s[t ^ 32];",
        128,
        0,
    ),
    "last block": (last_block("__syncthreads(); if (t == 0) s[0] = Flag(*flags).fetch_add(1);"), 256, 0),
    "last block, by idiom": (
        last_block("__threadfence(); __syncthreads(); if (t == 0) s[0] = atomicAdd(flags, 1);"),
        256,
        0,
    ),
    "seq_cst histogram": ("for (int r = 0; r < rounds; r++) Flag(flags[(g * 7 + r) % 251]).fetch_add(1);", 32, 20),
    "block-scope histogram": (
        "for (int r = 0; r < rounds; r++) atomicAdd_block(y + b * 16 + (t + r) % 16, 1);",
        32,
        20,
    ),
}


def run(kernel: ptxlab.Kernel, blocks: int, rounds: int, check: bool) -> float:
    y, flags = np.zeros((2, blocks * 256 + 1), np.int32)
    start = time.process_time()
    result = kernel.launch(y, flags.copy(), rounds, grid=blocks, block=256, backend="sim", check=check, timeout=None)
    assert not [finding for finding in result.findings if finding.severity == "error"], result.findings
    return time.process_time() - start


def peak_bytes(kernel: ptxlab.Kernel, blocks: int, rounds: int) -> int:
    tracemalloc.start()
    run(kernel, blocks, rounds, True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(kernel: ptxlab.Kernel, blocks: int, rounds: int, repeats: int) -> np.ndarray:
    """The best times with checks off and on, taken in turn."""
    return np.min([[run(kernel, blocks, rounds, check) for check in (False, True)] for _ in range(repeats)], axis=0)


def main() -> None:
    warnings.simplefilter("ignore", ptxlab.KernelWarning)
    for name in sys.argv[1:] or KINDS:
        body, blocks, rounds = KINDS[name]
        kernel = ptxlab.compile(PRELUDE + body + "}", cuda=True, arch="sm_80")
        small, large = (blocks, rounds), (blocks, 10 * rounds) if rounds else (10 * blocks, 0)
        (off, on), (large_off, large_on) = measure(kernel, *small, 5), measure(kernel, *large, 2)
        memory = peak_bytes(kernel, *large) / peak_bytes(kernel, *small)
        print(
            f"{name:28} {off * 1e3:6.1f} ms  checks {on / off:4.1f}x | "
            f"at ten times: checks {large_on / large_off:4.1f}x, time {large_on / on:4.1f}x, "
            f"memory {memory:4.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    os.environ.setdefault("PTXLAB_ENGINE", "numpy")
    main()
