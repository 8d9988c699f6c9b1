"""Launches on host arrays that go well, or that the driver refuses."""

import concurrent.futures
import os
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ptxlab
from ptxlab import gpu
from ptxlab.gpu.device import MAX_MODULES
from ptxlab.launch.plan import finish
from tests.support import hopper, textures
from tests.support.gpu_launches import (
    ADD_ONE,
    COUNTER,
    CROWDED,
    DYNAMIC_SHARED,
    compiled,
    failed_launch,
    good_launch,
    on_gpu,
    worker_id,
)
from tests.support.grid_sync import blocks_wait_for_each_other
from tests.support.lasting import variables_last
from tests.support.stand_in import idle

# A type, a value, and its bytes as the PTX manual and IEEE 754 have them.
SCALARS = [
    ("pred", True, "01"),
    ("s8", -2, "fe"),
    ("f64", -0.1, "9a9999999999b9bf"),
    ("u8", 200, "c8"),
    ("b8", 0x81, "81"),
    ("s16", -300, "d4fe"),
    ("u16", 0xFEDC, "dcfe"),
    ("b16", 0x8001, "0180"),
    ("f16", 1.5, "003e"),
    ("bf16", ml_dtypes.bfloat16(-2.5), "20c0"),
    ("s32", -(2**31), "00000080"),
    ("u32", 2**32 - 2, "feffffff"),
    ("b32", 0x01020304, "04030201"),
    ("f32", 0.1, "cdcccc3d"),
    ("f16x2", 0x3C004000, "0040003c"),
    ("bf16x2", 0x3F804000, "0040803f"),
    ("s64", -(2**63) + 1, "0100000000000080"),
    ("u64", 2**64 - 2, "feffffffffffffff"),
    ("b64", 0x0102030405060708, "0807060504030201"),
]


def test_the_bytes_of_every_scalar_type(session, machine):
    machine.kernel = idle
    source = f"def k({', '.join(f'a_{name}: {name}' for name, _, _ in SCALARS)}):\n    pass"
    session.run(lambda: on_gpu(source, *(value for _, value, _ in SCALARS), grid=(2, 3, 4), block=(5, 6, 7)).backend)
    launch = machine.launches[-1]
    assert [value.hex() for value in launch.parameters] == [text for _, _, text in SCALARS]
    assert (launch.grid, launch.block, launch.shared) == ((2, 3, 4), (5, 6, 7), 0)


def test_the_bytes_of_a_structure_and_of_overlapping_arrays(session, machine):
    machine.kernel = idle

    @session.run
    def _():
        source = ".entry k(.param .u8 a, .param .align 8 .b8 s[16], .param .u64 x, .param .u64 y) { ret; }"
        structure = np.array((7, 0.5), [("n", "i8"), ("x", "f8")])[()]
        whole = np.zeros(10, np.float32)
        on_gpu(source, 9, structure, whole, whole[3:])

    a, structure, x, y = machine.launches[-1].parameters
    assert (a, structure) == (b"\x09", struct.pack("<qd", 7, 0.5))
    assert int.from_bytes(y, "little") - int.from_bytes(x, "little") == 12


def test_a_modules_variables_last(notebook):
    notebook.run(lambda: variables_last("gpu"))


def test_no_parameters_and_empty_arrays(session):
    @session.run
    def _():
        assert on_gpu(".entry k() { ret; }").backend == "gpu"
        y = np.ones(1, np.int32)
        on_gpu("def k(y: s32[1], x: f32[n], n: s32):\n    y[0] = n", y, np.zeros(0, np.float32))
        assert y[0] == 0


def test_the_gpu_is_the_default(session):
    @session.run
    def _():
        y, x = np.ones(1000, np.float32), np.arange(1000, dtype=np.float32)
        run = ptxlab.load("examples/saxpy.ptxk").launch(y, x)
        assert (run.backend, run.checked, run.time_ms) == ("gpu", True, 0.25)
        assert np.array_equal(y, 2 * x + 1)
        assert (gpu.chosen_device().name, gpu.chosen_device().capability) == ("Stand-in GPU", 90)


def test_the_time_is_a_median_and_timing_neither_accumulates_nor_prints(session, machine):
    def printing_add_one(entry, grid, block, shared, parameters, allocations):
        allocations[int.from_bytes(parameters[0], "little")].view(np.int32)[:] += 1
        seen.append(next(iter(allocations.values())).tobytes())
        yield from ()
        return f"run {len(seen)}\n"

    machine.kernel = printing_add_one
    for _ in range(50):  # on a busy machine there may be no time to run it again
        seen = []
        machine.times = iter([9.0, 1.0, *[2.0] * 13])
        run = session.run(lambda: good_launch(ADD_ONE + "// vprintf"))
        if len(seen) >= 3:
            break
    assert (run.time_ms, run.stdout) == (2.0, "run 1\n")
    assert len(set(seen)) == 1, "each run starts from the same inputs"


def test_device_print(session):
    @session.run
    def _():
        for _ in range(2):
            run = on_gpu('def k(a: f32):\n    print("thread", tid.x, "é")', 0.5, block=2)
            assert run.stdout == "thread 0 é\nthread 1 é\n"


def test_never_written_bytes_are_told_from_written_zeros(session):
    @session.run
    def _():
        kernel = compiled("def k(y: s16[4]):\n    y[1] = 0\n    y[2] = -1")
        launch = kernel._plan(np.zeros(4, np.int16), grid=1, block=1)
        launch.buffers[0].track_writes = True
        outcome = finish(gpu.execute(launch))
        assert outcome.buffers[0].view(np.int16).tolist() == [0, 0, -1, 0]
        assert outcome.written[0].tolist() == [False] * 2 + [True] * 4 + [False] * 2


def test_dynamic_shared_memory_is_opted_into(session):
    @session.run
    def _():
        for size in (4, 47 * 1024, 47 * 1024 + 4, 90_000, 50_000):
            y = np.zeros(1, np.int32)
            on_gpu(DYNAMIC_SHARED, y, size // 4 - 1, shared=size)
            assert y[0] == 7
        error = failed_launch(ptxlab.ArgumentError, DYNAMIC_SHARED, 0, size=1, shared=163 * 1024)
        assert "lower `shared` to 165,888" in str(error)


def test_refusals_say_what_to_change_and_keep_the_worker(session, machine):
    worker = session.run(lambda: good_launch() and worker_id())

    @session.run
    def _():
        error = failed_launch(ptxlab.ArgumentError, CROWDED, size=100, block=1024)
        assert "too many registers: each thread needs 1" in str(error) and "512 threads at most" in str(error)
        error = failed_launch(ptxlab.BackendError, ADD_ONE.replace("sm_75", "sm_100").replace("7.0", "8.6"))
        assert "--arch sm_90" in str(error)
        error = failed_launch(ptxlab.BackendError, ADD_ONE.replace("ret;", "tex.nonsense.b32 %r1;"))
        assert "ptxas application ptx input, line 17" in str(error) and "17 |     tex.nonsense" in str(error)

    machine.failures["cuMemAlloc"] = 2
    message = session.run(lambda: str(failed_launch(ptxlab.BackendError)))
    assert "need 32 bytes" in message and "1.0 GiB free" in message and "smaller arrays" in message
    assert session.run(lambda: good_launch() and worker_id()) == worker
    assert machine.holdings()["allocations"] == 0


@pytest.mark.parametrize(("directive", "advice"), [(".maxntid 64", "allows 64"), (".reqntid 32, 2", "exactly 32, 2")])
def test_a_block_that_a_directive_forbids(session, directive, advice):
    @session.run
    def _():
        launch = compiled(ADD_ONE.replace("{", directive + " {"))._plan(np.zeros(128, np.int32), block=(32, 2), grid=1)
        launch.block = (128, 1, 1)
        with pytest.raises(ptxlab.ArgumentError, match=advice):
            finish(gpu.execute(launch))


def test_modules_are_cached_within_a_bound(notebook, machine):
    machine.kernel = idle

    @notebook.run
    def _():
        for number in range(MAX_MODULES + 2):
            on_gpu(".entry often() { ret; }")
            on_gpu(f".entry k{number}() {{ ret; }}")

    assert machine.calls["cuModuleLoadDataEx"] == MAX_MODULES + 4, "one is the trial launch's"
    assert machine.calls["cuModuleUnload"] == 4


def test_global_variables_start_afresh_in_each_run(session, machine):
    session.run(lambda: [on_gpu(COUNTER, np.zeros(1, np.uint32)).backend for _ in range(2)])
    assert machine.calls["cuModuleLoadDataEx"] >= machine.calls["cuLaunchKernel"] >= 2
    machine.calls.clear()
    session.run(lambda: [on_gpu('def k():\n    assert tid.x == 0, "only text"').backend for _ in range(2)])
    assert machine.calls["cuModuleLoadDataEx"] == 1


def test_launches_may_overlap(session):
    @session.run
    def _():
        with concurrent.futures.ThreadPoolExecutor(2) as threads:
            assert len(list(threads.map(good_launch, [ADD_ONE] * 6))) == 6
        assert worker_id(), "one worker is left"


def usage():
    """The threads, descriptors, shared mappings and children of the notebook and of its worker."""
    folders = [Path(f"/proc/{pid}") for pid in (os.getpid(), worker_id())]
    counts = [len(os.listdir(folder / part)) for folder in folders for part in ("fd", "task")]
    counts += [(folder / "maps").read_text().count("memfd") for folder in folders]
    children = [path.read_text().split() for folder in folders for path in folder.glob("task/*/children")]
    return counts, sum(map(len, children)), worker_id()


def test_a_thousand_launches_leave_nothing(session, machine):
    machine.kernel = idle

    def launch(times):
        return lambda: [on_gpu(ADD_ONE + "// vprintf", np.zeros(n % 50 + 1, np.int32)).backend for n in range(times)]

    session.run(launch(2))
    before = session.run(usage), machine.holdings()
    assert session.run(launch(1000)) == ["gpu"] * 1000
    assert (session.run(usage), machine.holdings()) == before
    assert before[1]["allocations"] == 0


def test_a_cooperative_launch(session):
    session.run(lambda: blocks_wait_for_each_other("gpu"))


@pytest.mark.parametrize("size", [2, 16])
def test_a_launch_in_clusters(session, size):
    session.run(lambda: hopper.blocks_read_their_neighbours("gpu", size))


def test_the_driver_encodes_tensor_maps(session):
    session.run(lambda: hopper.a_box_hangs_over_the_corner("gpu"))
    session.run(lambda: hopper.the_pipelined_matmul_is_right("gpu"))


def test_texture_and_surface_objects(session):
    session.run(lambda: textures.textures_read_as_documented("gpu"))
    session.run(lambda: textures.surfaces_keep_what_is_written("gpu"))
