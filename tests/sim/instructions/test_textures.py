import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxlab
from tests.support import textures
from tests.support.textures import kernels, sample

PADDING = {"clamp": "edge", "border": "constant", "wrap": "wrap", "mirror": "symmetric"}
MARGIN = 16


def by_the_guide(array, point, is_linear, mode):
    """The programming guide's formulas, in exact fractions, on an array that NumPy has padded."""
    padded = np.pad(array, MARGIN, PADDING[mode])
    if not is_linear:
        return padded[tuple(math.floor(each) + MARGIN for each in point)]
    firsts = [math.floor(each - Fraction(1, 2)) for each in point]
    weights = [Fraction(round((each - Fraction(1, 2)) % 1 * 256), 256) for each in point]
    return sum(
        math.prod(weight if far else 1 - weight for weight, far in zip(weights, corner, strict=True))
        * int(padded[tuple(first + far + MARGIN for first, far in zip(firsts, corner, strict=True))])
        for corner in itertools.product((0, 1), repeat=len(point))
    )


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from(list(PADDING)),
    st.integers(0, 99),
)
def test_filters_and_edges(shape, is_linear, mode, seed):
    rng = np.random.default_rng(seed)
    array, normalized = rng.integers(0, 99, shape).astype(np.float32), mode in ("wrap", "mirror") or seed % 2 == 0
    points = rng.uniform(-2, 3, (32, len(shape))).astype(np.float32)
    found = sample(ptxlab.texture(array, "linear" if is_linear else "point", mode, normalized), points)
    exact = [
        [Fraction(float(x)) * (n if normalized else 1) for x, n in zip(each, shape, strict=True)] for each in points
    ]
    assert found.tolist() == [float(np.float32(by_the_guide(array, each, is_linear, mode))) for each in exact]


def test_weights_have_eight_bits():
    ramp = ptxlab.texture(np.array([0, 256], np.float32), "linear")
    assert sample(ramp, [[0.5 + 0.001], [0.5 + 0.003], [0.5 + 0.999]]).tolist() == [0, 1, 256]


def test_fetches_channels_and_surfaces():
    textures.textures_read_as_documented("sim")
    textures.surfaces_keep_what_is_written("sim")


def test_a_gather_goes_round_from_the_lower_left():
    y = np.zeros(4, np.float32)
    kernels()["gather"].launch(y, ptxlab.texture(np.array([[1, 2], [3, 4]], np.float32)), grid=1, block=1)
    assert y.tolist() == [3, 4, 2, 1]


@pytest.mark.parametrize(
    ("texture", "words"),
    [
        (5, r"uses 0x5 as a texture object, which it is not; pass `ptxlab.texture\(array\)`"),
        (ptxlab.texture(np.zeros(4, np.float32)), "gives 2 coordinates for a texture of 4 float32"),
        (ptxlab.texture(np.zeros((4, 4), np.uint8)), 'reads floats from a texture of 4x4 uint8.*read="normalized"'),
    ],
)
def test_the_wrong_object_is_named(texture, words):
    with pytest.raises(ptxlab.LaunchError, match=words):
        sample(texture, [(0, 0)])


def test_a_surfaces_faults():
    def shift(target, source, scale=2):
        surfaces = (ptxlab.surface(each, channels=2) for each in (target, source))
        return kernels()["shift"].launch(*surfaces, scale, grid=1, block=(4, 3), backend="sim")

    picture = np.zeros((3, 4, 2), np.uint8)
    with pytest.raises(ptxlab.LaunchError, match="x is in bytes, so it must be a multiple of 2, and is 1"):
        shift(picture.copy(), picture, scale=1)
    with pytest.raises(ptxlab.LaunchError, match=r"writes \(0, 2\), with x in bytes, of a surface of 2x4"):
        shift(picture[:2].copy(), picture)
    with pytest.warns(ptxlab.KernelWarning, match="race"):
        shift(picture, picture)


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (np.zeros(4), {}, "float64"),
        (np.zeros(4, np.uint8), {"filter": "linear"}, "blends floats"),
        (np.zeros(4, np.float32), {"filter": "cubic"}, "filter is one of 'point', 'linear'"),
        (np.zeros(4, np.float32), {"address": "wrap"}, "normalized=True"),
        (np.zeros(4, np.float32), {"read": "normalized"}, "integers of 8 or 16 bits"),
        (np.zeros((4, 3), np.float32), {"channels": 3}, "2 or 4"),
        (np.zeros((1, 1, 1, 1), np.float32), {}, "1 to 3 axes"),
        ([1.0], {}, "made of an array"),
    ],
)
def test_what_cuda_has_no_texture_for(array, options, words):
    with pytest.raises(ptxlab.ArgumentError, match=words):
        ptxlab.texture(array, **options)


def test_other_forms_still_compile_and_are_refused_by_name():
    source = """.entry k(.param .u64 t) { .reg .f32 %f<4>; .reg .b64 %rd; ld.param.u64 %rd, [t];
        tex.cube.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%rd, {%f0, %f1, %f2, %f3}]; }"""
    with pytest.raises(ptxlab.BackendError, match=r"`tex\.cube.* is not simulated"):
        ptxlab.compile(source).launch(0, backend="sim")
