"""Arrays that are already on the GPU."""

import os
import signal
import types
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxlab
from ptxlab.gpu import device_array
from tests.support.gpu_arrays import LikeCuPy, LikePyTorch, OnlyDlpack, gpu_capsule
from tests.support.gpu_launches import ADD_ONE, compiled, good_launch, on_gpu
from tests.support.stand_in import faulting, hanging, idle

COPY = "def copy(y: s32[4], x: s32[4]):\n    y[tid.x] = x[tid.x]"


def exporting(**interface):
    return types.SimpleNamespace(__cuda_array_interface__={"typestr": "<f4", "data": (4096, False), **interface})


def dlpack_only(array, type_code=None, **more):
    return types.SimpleNamespace(
        __dlpack_device__=lambda: (2, 0), __dlpack__=lambda stream: gpu_capsule(array, 4096, type_code), **more
    )


def test_other_objects_are_not_device_arrays():
    assert [device_array(value) for value in (np.zeros(3), [1], 2.0, None)] == [None] * 4


def test_the_array_interface():
    memory, dtype, shape = device_array(exporting(shape=(2, 1, 3), strides=(12, 999, 4), stream=77, data=(8, True)))
    assert (memory.address, memory.size, memory.stream, memory.read_only) == (8, 24, 77, True)
    assert (dtype, shape) == (np.float32, (2, 1, 3))
    assert device_array(exporting(shape=(0, 3), strides=(4, 8), data=(0, False)))[0].size == 0
    assert device_array(exporting(shape=()))[0].size == 4


@settings(derandomize=True, deadline=None)
@given(st.tuples(*[st.slices(3)] * 3), st.permutations(range(3)))
def test_a_view_is_accepted_just_where_numpy_calls_it_contiguous(slices, axes):
    view = np.zeros((3, 3, 3), np.float32)[slices].transpose(axes)
    for array in (exporting(shape=view.shape, strides=view.strides), dlpack_only(view)):
        if view.flags.c_contiguous:
            assert device_array(array)[0].size == view.nbytes
        else:
            with pytest.raises(ptxlab.ArgumentError, match="contiguous"):
                device_array(array)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"])
def test_dlpack(dtype):
    memory, found, shape = device_array(dlpack_only(np.zeros((2, 3), dtype)))
    assert (memory.address, memory.size, found, shape) == (4096, 6 * np.dtype(dtype).itemsize, dtype, (2, 3))


def test_bfloat16_comes_through_dlpack():
    tensor = dlpack_only(np.zeros(3, np.uint16), 4, **vars(exporting(shape=(3,), typestr="<V2")))
    assert device_array(tensor)[1] == ml_dtypes.bfloat16


class NeedsGradient:
    @property
    def __cuda_array_interface__(self):
        raise RuntimeError("use var.detach() instead")


@pytest.mark.parametrize(
    ("array", "advice"),
    [
        (exporting(shape=(2, 3), strides=(4, 8)), "contiguous"),
        (exporting(shape=(3,), strides=(0,)), "contiguous"),
        (dlpack_only(np.zeros((2, 3)).T), "contiguous"),
        (dlpack_only(np.zeros(2, complex)), "no PTX type"),
        (exporting(shape=(3,), typestr=">f4"), "byte order"),
        (exporting(shape=(3,), mask=object()), "masked"),
        (NeedsGradient(), "detach"),
    ],
)
def test_what_cannot_be_used_in_place(array, advice):
    with pytest.raises(ptxlab.ArgumentError, match=advice):
        device_array(array)


@pytest.mark.parametrize("kind", [LikeCuPy, LikePyTorch, OnlyDlpack])
def test_used_in_place_after_the_owners_queued_work(session, machine, kind):
    @session.run
    def address():
        y = kind(np.zeros(8, np.int32))
        y.fill_later(40)
        run = on_gpu(ADD_ONE, y, block=8)
        assert (run.time_ms, y.get().tolist()) == (0.25, [41] * 8)
        return y.address

    (launch,) = machine.launches
    assert launch.parameters == [address.to_bytes(8, "little")]
    assert machine.calls["cuMemcpyHtoD"] == machine.calls["cuMemcpyDtoH"] == 1, "both are the test's own"


@pytest.mark.parametrize("backend", ["sim", "gpu", "both"])
def test_with_checks_and_on_the_simulator(session, backend):
    @session.run
    def _():
        y = LikeCuPy(np.zeros(8, np.int32))
        y.fill_later(40)
        assert compiled(ADD_ONE).launch(y, grid=1, block=8, backend=backend).checked
        assert y.get().tolist() == [41] * 8


def test_host_and_device_arrays_together(session, machine):
    before = machine.holdings()["allocations"]

    @session.run
    def _():
        host, device = np.arange(4, dtype=np.int32), LikeCuPy(np.zeros(4, np.int32))
        on_gpu(COPY, device, host, block=4)
        assert device.get().tolist() == [0, 1, 2, 3]
        device.fill_later(9)
        on_gpu(COPY, host, device, block=4)
        assert host.tolist() == [9] * 4
        assert on_gpu("def k(y: s32[4]):\n    print(y[0])", device).stdout == "9\n"

    assert machine.holdings()["allocations"] == before + 1


def test_many_launches_leave_nothing(session, machine):
    machine.kernel = idle

    @session.run
    def _():
        device, host = LikeCuPy(np.zeros(4, np.int32)), np.zeros(4, np.int32)
        descriptors = set()
        for _ in range(100):
            on_gpu(COPY + "\n    print(0)", device, host, block=4)
            descriptors.add(len(os.listdir("/proc/self/fd")))
        assert len(descriptors) == 1

    assert machine.calls["cuMemAlloc"] - 1 == machine.calls["cuMemFree"] == 100
    assert machine.calls["cuModuleLoadDataEx"] == 1 and machine.calls["cuEventCreate"] <= 4


def test_a_fault_cannot_be_contained(notebook, machine):
    machine.kernels.append(faulting(700))

    @notebook.run
    def _():
        y = LikeCuPy(np.zeros(4, np.int32))
        with pytest.raises(ptxlab.LaunchError, match="cannot be contained: restart"):
            on_gpu(COPY, y, np.zeros(4, np.int32))
        with pytest.raises(ptxlab.BackendError, match=r"earlier kernel .* restart"):
            on_gpu(ADD_ONE, y)
        good_launch()


@pytest.mark.parametrize("ending", [ptxlab.LaunchError, KeyboardInterrupt])
def test_a_hang_cannot_be_contained_but_frees_the_notebook(notebook, machine, ending):
    def interrupted(*launch):
        os.kill(notebook.process.pid, signal.SIGINT)
        yield from hanging()

    machine.kernels.append(interrupted if ending is KeyboardInterrupt else hanging)

    @notebook.run
    def _():
        y = LikeCuPy(np.zeros(4, np.int32))
        with pytest.raises(ending):
            on_gpu(COPY, y, np.zeros(4, np.int32), timeout=None if ending is KeyboardInterrupt else 0.05)
        with pytest.raises(ptxlab.BackendError, match="still running"):
            on_gpu(ADD_ONE, y)


def test_an_interrupt_just_as_the_kernel_starts_frees_the_notebook_too(notebook, machine):
    machine.kernels.append(hanging)

    @notebook.run
    def _():
        from ptxlab.gpu.function import LoadedKernel

        def start(*launch, start=LoadedKernel.start):
            start(*launch)
            raise KeyboardInterrupt

        y = LikeCuPy(np.zeros(4, np.int32))
        with mock.patch.object(LoadedKernel, "start", start), pytest.raises(KeyboardInterrupt):
            on_gpu(COPY, y, np.zeros(4, np.int32))
        with pytest.raises(ptxlab.BackendError, match="still running"):
            on_gpu(ADD_ONE, y)
