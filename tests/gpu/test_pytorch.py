"""Real PyTorch tensors, on the CPU or dressed up as a GPU's, and NumPy's own DLPack capsules."""

import gc
import types

import ml_dtypes
import numpy as np
import pytest
import torch

import ptxlab
from ptxlab.gpu import device_array
from ptxlab.launch.dlpack import host_array
from tests.support.kernels import run_cell

DOUBLE = "def double(y: T[m, n], m: s32, n: s32, T: const = f32):\n    y[tid.y, tid.x] += y[tid.y, tid.x]"
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "s64": torch.int64, "u8": torch.uint8}


def double(y, type_name="f32"):
    kernel = ptxlab.compile(DOUBLE.replace("f32", type_name))
    kernel.launch(y, grid=1, block=tuple(y.shape)[::-1], backend="sim")


def only_dlpack(array, device=None):
    """Nothing but the protocol, with the library's own capsules."""
    methods = {"__dlpack_device__": lambda self: device or array.__dlpack_device__(), "shape": array.shape}
    methods["__dlpack__"] = lambda self, stream=None, **options: array.__dlpack__(**options)
    return type("Exporter", (), methods)()


@pytest.mark.parametrize("wrap", [lambda y: y, only_dlpack], ids=["tensor", "dlpack"])
@pytest.mark.parametrize("view", [lambda y: y, lambda y: y.T, lambda y: y[1:, 1::2]], ids=["whole", "T", "strided"])
@pytest.mark.parametrize("type_name", DTYPES)
def test_a_cpu_tensor_is_written_in_place(type_name, view, wrap):
    y = torch.arange(24).reshape(4, 6).to(DTYPES[type_name])
    expected = y.clone()
    view(expected).mul_(2)
    double(wrap(view(y)), type_name)
    assert torch.equal(y, expected)


def test_a_view_keeps_its_tensor_alive():
    view = host_array(torch.full((1 << 20,), 3, dtype=torch.bfloat16))
    gc.collect()
    torch.zeros(1 << 20, dtype=torch.bfloat16)
    assert view.dtype == ml_dtypes.bfloat16 and (view == 3).all()


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_shapes_with_nothing_in_them(shape):
    assert host_array(torch.ones(shape, dtype=torch.bfloat16)).shape == shape


def test_a_cell_takes_a_bfloat16_tensor():
    x = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    report = run_cell(DOUBLE.replace("f32", "bf16"), '--grid 1 --block 3,2 --args "y=x"', x=x)
    assert report.arrays["y"].tolist() == (2 * x).tolist()


@pytest.mark.parametrize(
    ("tensor", "advice"),
    [
        (torch.ones(2, 2, dtype=torch.bfloat16, requires_grad=True), "detach"),
        (torch.ones(1, 2, dtype=torch.bfloat16).expand(2, 2), "read-only or broadcast"),
        (torch.ones(2, 2).to(torch.float8_e4m3fn), "view it as bytes"),
        (torch.ones(2, 2, device="meta"), "meta"),
        (torch.ones(2, 2), "dtype must be bfloat16"),
    ],
)
def test_refusals(tensor, advice):
    with pytest.raises(ptxlab.ArgumentError, match=advice):
        double(tensor, "bf16")


@pytest.mark.parametrize("device", [(1, 0), (2, 0)], ids=["host", "gpu"])
def test_read_only_memory_can_be_read_and_not_written(device):
    array = np.ones((2, 2), np.float32)
    array.flags.writeable = False
    exporter = only_dlpack(array, device)
    if device == (1, 0):
        y = np.zeros(1, np.float32)
        ptxlab.compile("def k(y: f32[1], x: f32[2, 2]):\n    y[0] = x[1, 1]").launch(y, exporter, grid=1, block=1)
        assert y[0] == 1
    else:
        memory, *_ = device_array(exporter)
        assert (memory.address, memory.read_only) == (array.ctypes.data, True)
    with pytest.raises(ptxlab.ArgumentError, match="read-only"):
        double(exporter)


def test_pytorchs_capsule_as_a_gpus():
    tensor = torch.zeros(4, 6, dtype=torch.bfloat16)[1:]
    memory, dtype, shape = device_array(only_dlpack(tensor, (2, 1)))
    assert (memory.address, memory.size, memory.read_only) == (tensor.data_ptr(), 36, False)
    assert (dtype, shape) == (ml_dtypes.bfloat16, (3, 6))


class OnSecondGpu(torch.Tensor):
    """PyTorch's own exporting code runs, and believes that the tensor is on a GPU other than the current one."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True
    device = types.SimpleNamespace(type="cuda", index=1)


def test_bfloat16_on_a_gpu_that_is_not_the_current_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    tensor = torch.zeros(3, dtype=torch.bfloat16).as_subclass(OnSecondGpu)
    with pytest.raises(BufferError, match="different CUDA device"):
        tensor.__dlpack__(stream=1)
    memory, dtype, shape = device_array(tensor)
    assert (memory.address, memory.stream, dtype, shape) == (tensor.data_ptr(), None, ml_dtypes.bfloat16, (3,))
