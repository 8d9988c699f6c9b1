import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxlab
from ptxlab import ArgumentError, sim
from ptxlab.launch import buffers
from tests.support.kernels import COPY, ENDLESS, RACY, SHIFT, example

SAXPY = example("saxpy")
MATMUL = example("matmul")


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 13


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def test_scalars_left_off_come_from_shapes_then_defaults():
    y, x = floats(70), floats(70) + 1
    expected = 2 * x + y
    run = SAXPY.launch(y, x)
    assert np.array_equal(y, expected)
    assert (run.checked, run.findings, run.stdout) == (True, [], "")
    assert run.time_ms > 0


def test_numba_spelling_uses_the_given_shape():
    y = np.zeros(100, np.float32)
    SAXPY[2, 32](y, np.ones(100, np.float32), 3)
    assert y.tolist() == [3] * 64 + [0] * 36


@pytest.mark.parametrize(("extent", "length", "n"), [("n + 1", 8, 7), ("2 * n", 10, 5), ("n * n", 49, 7)])
def test_a_scalar_is_solved_from_an_extent(extent, length, n):
    kernel = ptxlab.compile(f"def k(y: s32[{extent}], n: s32):\n    y[tid.x] = n")
    y = np.zeros(length, np.int32)
    kernel.launch(y)
    assert y.tolist() == [n] * length


def test_an_extent_that_leaves_the_scalar_open_does_not_guess_it():
    kernel = ptxlab.compile("def k(y: s32[cdiv(n, 4)], n: s32):\n    y[tid.x] = n")
    with pytest.raises(ArgumentError, match="`n` is missing"):
        kernel.launch(np.zeros(3, np.int32))


LAYOUTS = {
    "plain": lambda a: a.copy(),
    "fortran": np.asfortranarray,
    "swapped": lambda a: a.astype(">f4"),
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), np.float32, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_right_result(layout):
    a, b, c = floats(5, 7), floats(7, 3), layout(np.zeros((5, 3), np.float32))
    MATMUL.launch(c, layout(a), layout(b))
    assert np.array_equal(c, a @ b)


def test_the_gaps_of_a_strided_output_are_left_alone():
    both = floats(20)
    expected = both.copy()
    expected[::2] += 2 * both[1::2]
    SAXPY.launch(both[::2], both[1::2])
    assert np.array_equal(both, expected)


THROUGH = ptxlab.compile("""
def through(seen: s32[m], y: s32[n], x: s32[m], n: s32, m: s32):
    for i in range(n):
        y[i] = 100 + i
    for i in range(m):
        seen[i] = x[i]
""")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12), min_size=4, max_size=4), st.sampled_from(["<i4", ">i4"]))
def test_overlapping_slices_are_the_same_memory(ends, dtype):
    written, read = slice(*sorted(ends[:2])), slice(*sorted(ends[2:]))
    memory, expected = np.arange(12, dtype=dtype), np.arange(12)
    expected[written] = 100 + np.arange(written.stop - written.start)
    seen = np.zeros(read.stop - read.start, np.int32)
    THROUGH.launch(seen, memory[written], read_only(memory[read]), grid=1, block=1)
    assert memory.tolist() == expected.tolist()
    assert seen.tolist() == expected[read].tolist()


def test_the_same_strided_view_twice_is_the_same_memory():
    view, seen = np.zeros(8, np.int32)[::2], np.zeros(4, np.int32)
    THROUGH.launch(seen, view, view, grid=1, block=1)
    assert seen.tolist() == view.tolist() == [100, 101, 102, 103]


def test_an_input_in_another_layout_is_read_as_it_was():
    x = floats(10)
    ptxlab.compile(COPY).launch(x, x[::-1])
    assert np.array_equal(x, floats(10)[::-1])


def test_two_outputs_that_overlap_in_different_layouts_are_refused():
    y = np.zeros(4, np.int32)
    with pytest.raises(ArgumentError, match="`seen` and `y` are both written"):
        THROUGH.launch(y, y[::-1], y.copy())


@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16), ("pred", bool), ("b32", np.float32)]
)
def test_dtypes(name, dtype):
    x, y = np.arange(5).astype(dtype), np.zeros(5, dtype)
    ptxlab.compile(COPY).specialize(T=name).launch(y, x)
    assert y.tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((floats(4), np.ones(4)), r"`x` .* float32, not float64.*x\.astype\(np\.float32\)"),
        ((floats(4), floats(5)), r"`x` .* n = 4 .*\(4,\), not \(5,\)"),
        ((floats(4), floats(4), 1, 9), r"`y` .* n = 9"),
        ((floats(4), floats(2, 2)), "`x` .*reshape"),
        ((floats(4),), "`x` is missing"),
        ((floats(4), floats(4), 1, 4, 0), "takes 4 arguments .* got 5"),
        ((floats(4), [1, 2, 3, 4]), "`x` is an array.*np.array"),
        ((floats(4), 3), "`x` is an array"),
        ((floats(4), floats(4), floats(4)), "`a` is a scalar"),
        ((floats(4), floats(4), "2"), "`a` is a scalar"),
        ((floats(4), floats(4), 1j), "`a` is a scalar"),
        ((floats(4), floats(4), 1e39), "`a` .* too large for f32"),
        ((floats(4), floats(4), 10**400), "`a` is too large for f32"),
        ((floats(4), floats(4), 1, 2**31), "`n` .* out of range for s32"),
        ((floats(4), floats(4), 1, 10**5000), "`n` .* out of range for s32"),
        ((floats(4), floats(4), 1, 4.5), "`n` .* whole"),
        ((floats(4), floats(4), 1, float("nan")), "`n` .* whole"),
        ((floats(4), floats(4), 1, -4), "`n` cannot be -4"),
        ((read_only(floats(4)), floats(4)), "`y`.* read-only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_arguments_name_the_parameter(args, message):
    with pytest.raises(ArgumentError, match=message):
        SAXPY.launch(*args)


@pytest.mark.parametrize("name", ["s8", "u8", "s32", "u32", "s64", "u64"])
def test_integer_scalars_pass_up_to_their_limits(name):
    kernel = ptxlab.compile(f"def k(y: {name}[1], v: {name}):\n    y[0] = v")
    y = np.zeros(1, f"{name[0].replace('s', 'i')}{int(name[1:]) // 8}")
    limits = np.iinfo(y.dtype)
    for value, step in ((limits.min, -1), (limits.max, 1)):
        kernel.launch(y, value)
        assert y.item() == value
        with pytest.raises(ArgumentError, match="out of range"):
            kernel.launch(y, value + step)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 1025}, "block.x is 1025"),
        ({"block": (64, 32)}, "2048 threads"),
        ({"block": (1, 1, 65)}, "block.z"),
        ({"grid": (1, 65536)}, "grid.y"),
        ({"grid": 0}, "grid.x is 0"),
        ({"grid": 2.5}, "cdiv"),
        ({"grid": (1, 1, 1, 1)}, "up to three"),
        ({"shared": -1}, "shared"),
        ({"shared": 228 * 1024}, "no GPU gives"),
        ({"backend": "cpu"}, "auto, gpu, sim, both"),
        ({"timeout": 0}, "timeout"),
        ({"schedule": "a"}, "schedule"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ArgumentError, match=message):
        SAXPY.launch(floats(4), floats(4), **options)


def test_arrays_are_as_they_were_after_a_fault():
    y = floats(10)
    with pytest.raises(ptxlab.LaunchError, match=r"5 \| +y\[gid.x\] = x") as caught:
        ptxlab.compile(SHIFT).launch(y, floats(10))
    assert caught.value.findings[0].kind == "out-of-bounds"
    assert np.array_equal(y, floats(10))


def test_arrays_are_as_they_were_after_an_interrupt(monkeypatch):
    simulate = sim.simulate

    def interrupted(*args):
        steps = simulate(*args)
        yield next(steps)
        yield next(steps)
        raise KeyboardInterrupt

    monkeypatch.setattr(sim, "simulate", interrupted)
    y = np.zeros(1, np.int32)
    with pytest.raises(KeyboardInterrupt):
        ptxlab.compile(ENDLESS).launch(y, backend="sim")
    assert y[0] == 0


def test_a_race_warns_at_the_callers_line_unless_checks_are_off():
    kernel, args = ptxlab.compile(RACY), (np.zeros(1, np.int32), np.arange(64, dtype=np.int32))
    for launch in (kernel.launch, kernel[1, 64]):
        with pytest.warns(ptxlab.KernelWarning, match="race") as caught:
            assert launch(*args).findings[0].kind == "race"
        assert caught[0].filename == __file__
    run = kernel.launch(*args, check=False)
    assert (run.checked, run.findings) == (False, [])


def test_an_interrupt_while_results_are_copied_in_leaves_all_of_them(monkeypatch):
    def interrupted_halfway(changes):
        monkeypatch.undo()
        buffers._assign(changes[:1])
        raise KeyboardInterrupt

    monkeypatch.setattr(buffers, "_assign", interrupted_halfway)
    x, y = np.zeros(1, np.int32), np.zeros(1, np.int32)
    with pytest.raises(KeyboardInterrupt):
        ptxlab.compile("def k(x: s32[1], y: s32[1]):\n    x[0], y[0] = 1, 2").launch(x, y)
    assert (x[0], y[0]) == (1, 2)
