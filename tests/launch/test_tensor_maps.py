import numpy as np
import pytest
import torch

import ptxlab
from tests.support import hopper

HALVES = np.zeros((64, 64), np.float16)


@pytest.mark.parametrize(
    ("array", "box", "options", "words"),
    [
        (HALVES, (8, 4), {}, "must have a multiple of 16 bytes; use a multiple of 8"),
        (HALVES, (8, 64), {"swizzle": 64}, "wider than its swizzle of 64; use 32 elements"),
        (HALVES, (8, 8), {"swizzle": 16}, "swizzle is 0, 32, 64 or 128"),
        (HALVES, (257, 8), {}, "from 1 to 256"),
        (HALVES, (0, 8), {}, "from 1 to 256"),
        (HALVES, 8, {}, "each of the array's 2 axes"),
        (HALVES[:, 4:], (8, 8), {}, "starts 8 bytes past a multiple of 16"),
        (HALVES.T, (8, 8), {}, "np.ascontiguousarray"),
        (HALVES[::-1], (8, 8), {}, "np.ascontiguousarray"),
        (np.zeros((4, 50), np.float16), (4, 8), {}, "steps by 100 bytes.*multiple of 8 elements"),
        (np.zeros((0, 8), np.float16), (4, 8), {}, "1 to 5 axes"),
        (np.zeros((1,) * 5 + (8,), np.float16), (1,) * 5 + (8,), {}, "1 to 5 axes"),
        (np.zeros(8, np.complex64), 8, {}, "complex64"),
        (np.zeros(8, np.int32), 8, {"fill": "nan"}, "for floats"),
        ([1.0] * 8, 8, {}, "made of an array"),
    ],
)
def test_what_the_driver_would_refuse(array, box, options, words):
    with pytest.raises(ptxlab.ArgumentError, match=words):
        ptxlab.tensor_map(array, box, **options)


def test_a_map_shows_itself_and_takes_a_pytorch_tensor():
    tensor_map = ptxlab.tensor_map(torch.zeros(16, 64, dtype=torch.bfloat16), (8, 64), 128)
    assert repr(tensor_map) == "<tensor map of bf16 (16, 64), in boxes of (8, 64), swizzle 128>"


def test_a_map_goes_to_a_pointer_too():
    hopper.a_box_hangs_over_the_corner("sim")


def test_a_map_is_no_array_and_an_array_is_no_map():
    kernel, out = ptxlab.compile(hopper.show_box(2)), np.zeros(128, np.uint8)
    with pytest.raises(ptxlab.ArgumentError, match="`y` got a tensor map, so declare it"):
        ptxlab.compile("def k(y: f16[8]):\n    y[0] = 0").launch(ptxlab.tensor_map(HALVES, (8, 8)))
    with pytest.raises(ptxlab.ArgumentError, match=r"pass ptxlab.tensor_map\(array, box\)"):
        kernel.launch(out, HALVES, 128, 0, 0)
