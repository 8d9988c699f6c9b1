"""Real Triton kernels, judged by PyTorch and NumPy."""

import inspect

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import ptxlab

pytestmark = pytest.mark.filterwarnings("error::ptxlab.KernelWarning")


@triton.jit
def axpy(y, x, a, n, BLOCK: tl.constexpr = 128, MASKED: tl.constexpr = True):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if MASKED:  # noqa: SIM108
        v = tl.load(x + i, mask=i < n)
    else:
        v = tl.load(x + i)  # unmasked
    tl.store(y + i, a * v + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def shifted(row):
    return row - tl.max(row, 0)


@triton.heuristics({"BLOCK": lambda given: triton.next_power_of_2(given["n"])})
@triton.jit
def softmax(y, x, strides, n, bias, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * strides[0] + j * strides[1], mask=j < n, other=-float("inf"))
    if bias is not None:
        row += tl.load(bias + j, mask=j < n)
    top = tl.exp(shifted(row.to(tl.float32)))
    tl.store(y + tl.program_id(0) * n + j, top / tl.sum(top, 0), mask=j < n)


@triton.autotune([triton.Config({"TILE": 32}, num_warps=2), triton.Config({"TILE": 64})], key=[])
@triton.jit
def matmul(C, A, B, K, TILE: tl.constexpr):
    row, column = tl.program_id(0) * A.block_shape[0], tl.program_id(1) * B.block_shape[1]
    total = tl.zeros(C.block_shape, tl.float32)
    for k in range(0, K, TILE):
        total = tl.dot(A.load([row, k]), B.load([k, column]), total)
    C.store([row, column], total)


@triton.jit
def collide(y):
    tl.store(y, tl.program_id(0))  # by every program


@triton.jit
def three():
    return tl.arange(0, 3)  # not a power of two


@triton.jit
def misspelt(y):
    tl.store(y + three(), 1)


def line_of(words):
    lines = inspect.getsource(inspect.getmodule(line_of)).split("\n")
    return next(number for number, line in enumerate(lines, 1) if line.endswith(words))


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_call_follows_tritons_convention(make):
    x, y = np.arange(300, dtype=np.float32), np.ones(300, np.float32)
    run = ptxlab.from_triton(axpy)[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](
        make(y), make(x), n=300, a=2.0
    )
    assert isinstance(run, ptxlab.Run) and run.checked and not run.findings
    assert np.array_equal(y, 2 * x + 1)


def test_each_call_is_specialised_anew():
    kernel, x = ptxlab.from_triton(axpy), np.arange(1030, dtype=np.float32)
    for start, n, has_vectors in ((0, 512, True), (1, 512, False), (0, 1, False)):
        y = np.zeros(512, np.float32)
        kernel[(1,)](y, x[start:], np.float32(1), n, BLOCK=512)
        assert np.array_equal(y[:n], x[start : start + n]) and not y[n:].any()
        assert (kernel.ptx.count("ld.global.v4") == 2) == has_vectors


@pytest.mark.parametrize("bias", [None, torch.linspace(0, 1, 50)])
def test_strided_tensors_tuples_and_heuristics(bias):
    x = torch.randn(50, 7, generator=torch.Generator().manual_seed(1)).bfloat16().T.requires_grad_()
    y = torch.empty(7, 50)
    ptxlab.from_triton(softmax)[(7,)](y, x, x.stride(), 50, bias)
    torch.testing.assert_close(y, (x.detach().float() + (0 if bias is None else bias)).softmax(1))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_autotuning_and_descriptors(arch):
    generator = torch.Generator().manual_seed(2)
    a, b = (torch.randint(-4, 5, shape, generator=generator).half() for shape in ((100, 96), (96, 40)))
    c = torch.empty(100, 40)
    tiles = [TensorDescriptor.from_tensor(*each) for each in ((c, [64, 32]), (a, [64, 32]), (b, [32, 32]))]
    run = ptxlab.from_triton(matmul, arch)[(2, 2)](*tiles, 96)
    assert torch.equal(c, a.float() @ b.float()) and "block 64" in repr(run)


def test_eight_bit_floats():
    x, y = torch.arange(-8.0, 8.0).to(torch.float8_e4m3fn), torch.zeros(16)
    ptxlab.from_triton(softmax, "sm_89")[(1,)](y, x, (16, 1), 16, None)
    torch.testing.assert_close(y, x.float().softmax(0))


def test_several_blocks_to_a_program_are_a_cluster():
    x, y = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    run = ptxlab.from_triton(axpy, "sm_90")[(2,)](y, x, 3.0, 1000, BLOCK=512, num_ctas=2)
    assert np.array_equal(y, 3 * x) and "grid 4, cluster 2" in repr(run)


def test_a_missing_mask_names_its_line_and_argument():
    kernel, y = ptxlab.from_triton(axpy), np.zeros(300, np.float32)
    with pytest.raises(ptxlab.LaunchError, match=r"reads `x\[300\]`, but `x` has 300 elements") as stop:
        kernel[(3,)](y, y + 1, 2.0, 300, MASKED=False)
    assert stop.value.findings[0].line == line_of("# unmasked") and not y.any()
    debugger = kernel.debug()
    debugger.run_to(line_of("# unmasked"))
    assert debugger.line == line_of("# unmasked") and debugger["n"][0] == 300


def test_a_race_between_programs_is_a_warning_at_the_call():
    with pytest.warns(ptxlab.KernelWarning, match=r"writes `y\[0\]`") as warned:
        run = ptxlab.from_triton(collide)[(2,)](np.zeros(1, np.int32))
    assert warned[0].filename == __file__
    assert [(each.kind, each.line) for each in run.findings] == [("race", line_of("# by every program"))]


def test_the_profile_and_the_card_speak_of_python_lines():
    kernel, y = ptxlab.from_triton(axpy), np.zeros(128, np.float32)
    assert kernel[(1,)].profile(y, y + 1, 2.0, 128).total.global_sectors == 48 and not y.any()
    run = kernel[(1,)](y, y + 1, 2.0, 128)
    assert run.profile().lines[line_of("v = tl.load(x + i, mask=i < n)")].global_sectors == 16
    assert not run.debug().memory("y").any()


def test_mistakes_in_the_call_or_the_source_are_named():
    y = np.zeros(4, np.float32)
    with pytest.raises(ptxlab.CompileError, match="power of 2") as stop:
        ptxlab.from_triton(misspelt)[(1,)](y)
    assert stop.value.line == line_of("# not a power of two")
    kernel = ptxlab.from_triton(axpy)
    for call, words in [
        (lambda: ptxlab.from_triton(len), "under @triton.jit"),
        (lambda: ptxlab.from_triton(axpy, "sm_999"), "choose from sm_75"),
        (lambda: kernel(y), r"axpy\[grid\]"),
        (kernel.profile, "not been called"),
        (lambda: kernel[(1,)](y), "missing a required argument: 'x'"),
        (lambda: kernel[(1,)](y, y, 1.0, 4, BLOK=4), "BLOK"),
        (lambda: kernel[(1,)](y, [1.0], 1.0, 4), "`x` is .*pass a NumPy array"),
        (lambda: kernel[(1,)](y, y[::-1], 1.0, 4), "negative"),
        (lambda: kernel[1](y, y, 2.0, 4), "the grid is a tuple"),
    ]:
        with pytest.raises(ptxlab.ArgumentError, match=words):
            call()


def test_a_grid_with_no_programs_does_nothing_as_in_triton():
    empty = torch.zeros(0)
    assert ptxlab.from_triton(axpy)[lambda meta: (triton.cdiv(0, meta["BLOCK"]),)](empty, empty, 2.0, 0) is None


def test_a_failure_of_tritons_later_passes_is_a_compile_error(monkeypatch):
    def fail(*_):
        raise RuntimeError("PassManager::run failed")

    monkeypatch.setattr(triton, "compile", fail)
    with pytest.raises(ptxlab.CompileError, match="PassManager") as caught:
        ptxlab.from_triton(collide)[(1,)](np.zeros(1, np.int32))
    assert caught.value.line == inspect.getsourcelines(collide.fn)[1] + 1


@triton.jit
def each_doubled(ys, xs, BLOCK: tl.constexpr):
    y = tl.load(ys + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    x = tl.load(xs + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(y + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))


def test_a_list_of_tensors_is_a_table_of_pointers():
    kernel, x, whole = ptxlab.from_triton(each_doubled), torch.arange(128.0), torch.zeros(2, 128)
    ys, xs = [*whole, np.zeros(128, np.float32)], [x, x + 1, x]
    run = kernel[(3,)](ys, xs, 128)
    assert not run.findings and all(np.array_equal(y, 2 * x) for y, x in zip(ys, xs, strict=True))
    assert run.profile().total.global_sectors >= 6 * 16
    with pytest.raises(ptxlab.LaunchError, match=r"reads `xs\[1\]\[100\]`, but `xs\[1\]` has 100 elements"):
        kernel[(2,)](ys, [x, x[:100].clone()], 128)
    with pytest.raises(ptxlab.LaunchError, match=r"reads `xs\[2\]`, but `xs` has 2 elements"):
        kernel[(3,)](ys, xs[:2], 128)
    with pytest.raises(ptxlab.BackendError, match="only the simulator takes a list"):
        ptxlab.from_triton(each_doubled, "sm_80", backend="gpu")[(3,)](ys, xs, 128)


def test_a_table_of_the_hosts_addresses_names_the_fix():
    x, y = torch.ones(128), torch.zeros(128)
    with pytest.raises(ptxlab.LaunchError, match=r"If `xs\[0\]` is from `data_ptr\(\)`, pass a list of the tensors"):
        ptxlab.from_triton(each_doubled)[(1,)]([y], torch.tensor([x.data_ptr()]), 128)
    with pytest.raises(ptxlab.LaunchError, match=r"reads `xs\[1\]`, but `xs` has 1 element"):
        ptxlab.from_triton(each_doubled)[(2,)]([y, y], torch.tensor([x.data_ptr()]), 128)
