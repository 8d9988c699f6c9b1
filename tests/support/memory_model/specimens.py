"""Correct kernels that synchronise, each with a small launch: the originals of the mutation study."""

import functools
from dataclasses import replace
from unittest import mock

import numpy as np

import ptxlab
from ptxlab import sim
from ptxlab.launch.plan import finish
from ptxlab.trials.options import parse_flags
from ptxlab.trials.trial import Trial, compile_cell
from tests.support import lessons
from tests.support.corpus import cuda_ptx
from tests.support.example_cells import example_cell


def _ints(count):
    return (np.arange(count, dtype=np.int32) * 37 + 5) % 101


def _zeros(count):
    return np.zeros(count, np.int32)


# By name, flags that make the launch small.
_EXAMPLES = {
    "block_sum": "",
    "histogram": '--args "n=300"',
    "matmul": '--args "m=7, n=8, k=20, TILE=8"',
    "spin_lock": '--block 8 --expect "count=16"',
    "transpose": "",
}
_LESSONS = {
    "07-shared-memory-and-races": ("flip", "tree", "scan-answer", "largest-answer"),
    "08-bank-conflicts": ("matvec-answer", "pairwise-answer", "swizzled-answer"),
    "09-warp-shuffles": ("block_total-answer",),
    "10-atomics-and-locks": ("locked", "last_out-answer"),
    "14-bug-hunt": ("ragged-answer", "tally-answer"),
}
# By file and entry, the arguments and what differs from one block of 64 threads.
_CUDA = {
    ("cooperation", "tiled_matmul"): ([np.ones(256, "f4") for _ in "cab"] + [16], {"block": (8, 8)}),
    ("cooperation", "bitonic_sort"): ([_ints(64)], {"shared": 256}),
    ("cooperation", "warp_synchronous_sum"): ([_zeros(2), _ints(64)], {"grid": 2, "block": 32}),
    ("cooperation", "spin_lock"): ([_zeros(1), _zeros(1)], {"grid": 3, "block": 4}),
    ("cooperation", "last_block_sum"): ([_zeros(1), _zeros(4), _ints(128)], {"grid": 4, "block": 32}),
    ("cooperation", "chained_blocks"): ([_zeros(6), _zeros(6)], {"grid": 6}),
    ("cooperation", "producer_and_consumer"): ([_zeros(32)], {}),
    ("cooperation", "group_of_warps"): ([_zeros(128), _ints(128)], {"block": 128}),
    ("cub", "block_reduce"): ([np.zeros(1), np.ones(64)], {}),
    ("cub", "block_scan"): ([_ints(170), 170], {}),
    ("cub", "block_histogram"): ([np.zeros(32, "u4"), (_ints(128) % 32).astype("u1")], {}),
    ("cub", "warp_merge_sort"): ([_ints(128)], {}),
    ("tensor", "mma_pipeline"): ([np.zeros(128, "f4"), np.ones(1024, "f2"), np.ones(512, "f2")], {"block": 32}),
    ("tensor", "split_barrier"): ([_ints(64)], {}),
    ("tensor", "copy_with_barrier"): ([np.zeros(64, "f4"), np.ones(64, "f4")], {}),
    ("tensor", "block_pipeline"): ([_zeros(64), _ints(256)], {}),
}


def _from_cell(cell):
    flags, _, source = cell.removeprefix("%%ptxkernel").partition("\n")
    options = parse_flags(f"{flags} --backend sim --no-check")
    kernel = compile_cell(source, options, {"np": np})
    report = finish(Trial(kernel, options, {"np": np}).steps())
    assert report.error is None, report.error
    return report.kernel.ptx


def _from_lesson(lesson, name):
    book = lessons.solutions(lesson) if name.endswith("-answer") else lessons.lesson(lesson)
    cell = next(cell.source for cell in book.cells if cell.id == name)
    # The oracle's time grows steeply with the threads that contend for a lock.
    return _from_cell(cell.replace("--block 32", "--block 4") if name == "locked" else cell)


def _from_cuda(file, entry):
    arguments, shape = _CUDA[file, entry]
    arguments = [np.copy(each) if isinstance(each, np.ndarray) else each for each in arguments]
    ptx = cuda_ptx(file, "plain")
    ptxlab.compile(ptx, entry=entry).launch(*arguments, backend="sim", check=False, **{"grid": 1, "block": 64} | shape)
    return ptx


SPECIMENS = {
    **{f"examples/{name}": functools.partial(_from_cell, example_cell(name, more)) for name, more in _EXAMPLES.items()},
    **{
        f"course/{name}": functools.partial(_from_lesson, lesson, name)
        for lesson, names in _LESSONS.items()
        for name in names
    },
    **{f"{file}/{entry}": functools.partial(_from_cuda, file, entry) for file, entry in _CUDA},
}


def specimen(name):
    """Its PTX, and its launch as the simulator gets it."""
    launches, simulate = [], sim.simulate

    def keep(launch, *others):
        buffers = [replace(each, data=each.data.copy()) for each in launch.buffers]  # the results will overwrite them
        launches.append(replace(launch, buffers=buffers))
        return simulate(launch, *others)

    with mock.patch.object(sim, "simulate", keep):
        return SPECIMENS[name](), launches[-1]
