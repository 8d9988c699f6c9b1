"""Conversions, atomics, shuffles and maths for every type: they assemble, and match Python and NumPy at the edges."""

import itertools
import math

import numpy as np
import pytest

import ptxlab
from ptxlab.builder import build
from ptxlab.builder.ir.values import LANGUAGE_TYPES
from tests.support import plain_arithmetic as plain
from tests.support.builder_tools import kernel_source, one_module, outputs, run
from tests.support.cuda_tools import assert_assembles
from tests.support.plain_arithmetic import DTYPES, FLOATS, INTEGERS

ARCHS = [None, "sm_90"]
NUMBERS = [*INTEGERS, *FLOATS]


def array(values, type_):
    return np.array(values, DTYPES[type_])


def assemble_all(sources, arch):
    """Each for the lowest target that it asks for."""
    texts = [build(source, arch)[0] for source in sources]
    for target, group in itertools.groupby(sorted(texts, key=target_of), key=target_of):
        assert_assembles(one_module(list(group)), target, "-O0")


def target_of(ptx):
    return ptx.split(".target ")[1].split()[0]


def conversions_from(source, value="x[i]"):
    parameters = ", ".join([f"x: {source}[:]", *(f"to_{target}: {target}[:]" for target in DTYPES)])
    return kernel_source(
        "\n".join(["i = tid.x", *(f"to_{target}[i] = {target}({value})" for target in DTYPES)]), parameters
    )


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("source", DTYPES)
def test_conversions(source, arch):
    values = plain.edge_values(source)
    results = [np.zeros(len(values), dtype) for dtype in DTYPES.values()]
    run(conversions_from(source), array(values, source), *results, threads=len(values), arch=arch)
    for target, result in zip(DTYPES, results, strict=True):
        assert plain.same(result, array([plain.cast(target, value, source) for value in values], target)), target
        if target != "bf16" and not (source in FLOATS and target in INTEGERS):  # there NumPy rounds twice, or wraps
            with np.errstate(all="ignore"):
                assert plain.same(result, array(values, source).astype(DTYPES[target])), target


@pytest.mark.parametrize("arch", ARCHS)
def test_conversions_assemble(arch):
    scalars = [name for name in LANGUAGE_TYPES if "x" not in name]
    groups = [[name for name in scalars if name != "bf16"], ["bf16"]]
    sources = [
        kernel_source(
            "\n".join(f"to_{each}[0] = {each}(v)" for each in group),
            ", ".join([f"v: {source}", *(f"to_{each}: {each}[1]" for each in group)]),
        )
        for source in scalars
        for group in groups
    ]
    assemble_all(sources, arch)


UPDATES = {"add": "+", "sub": "-", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^", "exch": "", "cas": ""}


def operations_on(type_):
    return [name for name in UPDATES if type_ in INTEGERS or name not in ("and", "or", "xor", "cas")]


def atomics_on(type_, space, keywords=""):
    """Thread `i` applies each operation to element `i` of that operation's row."""
    lines = ["i = tid.x", f"cell = {'x' if space == 'global' else f'shared({type_}, 9, 256)'}"]
    for row, name in enumerate(operations_on(type_)):
        operands = "v[i], 5" if name == "cas" else "v[i]"
        lines += [
            f"atomic_store(cell[{row}, i], x[{row}, i])",
            f"old[{row}, i] = atomic_{name}(cell[{row}, i], {operands}{keywords})",
            f"x[{row}, i] = atomic_load(cell[{row}, i])",
        ]
    return kernel_source("\n".join(lines), f"x: {type_}[:, 256], old: {type_}[:, 256], v: {type_}[256]")


def after_atomic(name, type_, old, operand):
    if name == "cas":
        return 5 if old == operand else old
    return operand if name == "exch" else plain.operate(UPDATES[name], type_, old, operand)


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize(
    ("type_", "arch"), [*((type_, None) for type_ in NUMBERS), ("f16", "sm_90"), ("bf16", "sm_90")]
)
def test_atomics(type_, arch, space):
    edges = plain.edge_values(type_)
    if type_ in FLOATS:  # with no f32 subnormal, which `atom.global.add` flushes
        edges = [0.0, -0.0, *edges[2:5], *edges[10:12], *edges[14:16], *edges[20:22], math.nan, 2.5, -1.5, 3.0, 7.0]
    pairs = list(itertools.islice(itertools.cycle(itertools.product(edges[-16:], repeat=2)), 256))
    names = operations_on(type_)
    before = array([[old for old, _ in pairs]] * len(names), type_)
    x, old = before.copy(), np.zeros_like(before)
    run(atomics_on(type_, space), x, old, array([v for _, v in pairs], type_), threads=256, arch=arch)
    assert plain.same(old, before)
    for name, row in zip(names, x, strict=True):
        assert plain.same(row, array([after_atomic(name, type_, *pair) for pair in pairs], type_)), name


@pytest.mark.parametrize("arch", ARCHS)
def test_atomics_assemble(arch):
    sources = [atomics_on(type_, space) for type_ in NUMBERS for space in ("global", "shared")]
    sources += [
        kernel_source(
            f"atomic_max(x[1], 1, order='{order}', scope='{scope}')\n"
            f"atomic_add(y[0], x[0], order='{order}', scope='{scope}')",
            "x: u8[4], y: f16[1]",
        )
        for order in ("relaxed", "acquire", "release", "acq_rel")
        for scope in ("gpu", "cta", "sys")
    ]
    sources += [
        kernel_source("\n".join(f"atomic_{name}(x[0], v)" for name in names.split()), f"x: {type_}[1], v: {type_}")
        for types, names in (("f16x2 bf16x2", "add sub min max exch"), ("b8 b16 b32 b64 pred", "min max or exch store"))
        for type_ in types.split()
    ]
    assemble_all(sources, arch)


@pytest.mark.parametrize("type_", ["u8", "s16", "f16", "f32"])
def test_contended_loops_lose_no_update_and_leave_their_neighbours_alone(type_):
    body = """
        if tid.x == 0:
            out[0] = 9
        else:
            atomic_add(out[1], tid.x > 10)
            atomic_max(out[2], tid.x)
    """
    assert outputs(body, type_, count=3, threads=64) == [9, 53, 63]


SOURCE_LANES = {
    "down": lambda lane, n, width: lane + n if lane % width + n < width else lane,
    "up": lambda lane, n, width: lane - n if lane % width >= n else lane,
    "xor": lambda lane, n, width: lane ^ n,
    "idx": lambda lane, n, width: lane // width * width + n % width,
}
SHUFFLES = [(way, n, width) for way in SOURCE_LANES for n, width in ((1, 32), (17, 32), (3, 8))]


def shuffles_of(type_):
    lines = [
        f"y[{row}, laneid] = shfl_{way}(x[laneid], {n}, width={width})" for row, (way, n, width) in enumerate(SHUFFLES)
    ]
    return kernel_source("\n".join(lines), f"y: {type_}[:, 32], x: {type_}[32]")


@pytest.mark.parametrize("type_", LANGUAGE_TYPES)
def test_shuffles(type_):
    dtype = LANGUAGE_TYPES[type_].dtype
    noise = np.random.default_rng(1).integers(0, 2 if type_ == "pred" else 256, 32 * dtype.itemsize, np.uint8)
    x = noise.view(dtype)
    y = np.zeros((len(SHUFFLES), 32), dtype)
    run(shuffles_of(type_), y, x, threads=32)
    for row, (way, n, width) in zip(y, SHUFFLES, strict=True):
        assert row.tobytes() == x[[SOURCE_LANES[way](lane, n, width) for lane in range(32)]].tobytes(), (way, n, width)


@pytest.mark.parametrize("type_", NUMBERS)
def test_warp_reductions_reach_every_lane(type_):
    x, y = array(np.random.default_rng(2).integers(1, 7, 32), type_), np.zeros((3, 32))
    body = "v = x[laneid]\ny[0, laneid], y[1, laneid], y[2, laneid] = warp_sum(v), warp_min(v), warp_max(v)"
    run(kernel_source(body, f"y: f64[3, 32], x: {type_}[32]"), y, x, threads=32)
    assert y.tolist() == [[float(reduce(x.astype(float)))] * 32 for reduce in (np.sum, np.min, np.max)]


def test_votes_and_partial_masks():
    body = """
        low = ballot(laneid < 4)
        some, every = any(laneid == 7), all(laneid)
        if laneid < 4:
            v = shfl_xor(laneid, 3, mask=low)
            sync_warp(mask=low)
            if laneid == 0:
                out[0], out[1], out[2], out[3] = low, some, every, v
    """
    assert outputs(body, "u32", count=4, threads=32) == [15, 1, 0, 3]


FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "rsqrt": lambda x: x**-0.5}
APPROXIMATE = {name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sin", "cos", "tanh")}


def maths_on(type_):
    names = [*FUNCTIONS, *(APPROXIMATE if type_ != "f64" else ())]
    lines = [f"y[{row}, tid.x] = {name}(x[tid.x])" for row, name in enumerate(names)]
    return names, kernel_source("\n".join(lines), f"y: {type_}[:, 4], x: {type_}[4]")


@pytest.mark.parametrize(("type_", "tolerance"), [("f16", 1e-3), ("bf16", 1e-2), ("f32", 1e-5), ("f64", 1e-14)])
def test_maths(type_, tolerance):
    names, source = maths_on(type_)
    x, y = array([0.25, 1.5, 2.0, 2.75], type_), np.zeros((len(names), 4), DTYPES[type_])
    run(source, y, x, threads=4)
    for name, row in zip(names, y, strict=True):
        np.testing.assert_allclose(row.astype(float), (FUNCTIONS | APPROXIMATE)[name](x.astype(float)), rtol=tolerance)


def test_bit_functions():
    body = """
        out[0], out[1], out[2], out[3] = popc(l), clz(l), popc(-1), clz(1)
        out[4], out[5] = unpack(l, u32)
        out[6], out[7] = unpack(pack(u8(l), 7), u8)
        out[8], out[9] = bitcast(u32, f32(l)), bitcast(u32, -2.0)
        out[10], out[11] = unpack(pack(s16(-2), s16(l)), s16)
    """
    found = outputs(body, "s64", count=12, l=("s64", 2**40 + 3))
    assert found == [3, 23, 32, 31, 3, 256, 3, 7, (127 + 40) << 23, 0xC0000000, -2, 3]


PAIRS = "v = pack(T(a), 2)\nout[0], out[1] = unpack(floor(-abs(fma(v, v, 1) - v * 3 + max(v, 2)) / v), T)"


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_packed_halves(half, arch):
    out = np.zeros(2, np.float32)
    run(kernel_source(PAIRS, f"out: f32[2], a: f32, T: const = {half}"), out, 5.0, arch=arch)
    assert out.tolist() == [-4, -1]


@pytest.mark.parametrize("arch", ARCHS)
def test_shuffles_and_maths_assemble(arch):
    sources = [*map(shuffles_of, LANGUAGE_TYPES), *(maths_on(type_)[1] for type_ in (*FLOATS, "f16x2", "bf16x2"))]
    sources += [kernel_source(PAIRS, f"out: f32[2], a: f32, T: const = {half}") for half in ("f16", "bf16")]
    assemble_all(sources, arch)


def test_dynamic_shared_memory():
    out = np.zeros(4, np.float64)
    body = "room = shared(f64)\nroom[tid.x] = tid.x\nsync()\nout[tid.x] = room[3 - tid.x]"
    ptxlab.compile(kernel_source(body, "out: f64[4]")).launch(out, grid=1, block=4, shared=32, backend="sim")
    assert out.tolist() == [3, 2, 1, 0]
