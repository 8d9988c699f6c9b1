"""Structs passed by value. The kernels come from the compiler, so it is the judge of each layout."""

import functools

import numpy as np
import pytest

import ptxlab
from tests.support.cuda_tools import nvcc_ptx
from tests.support.kernels import run_cell

SOURCE = """
struct View { int *data; int size; };
struct Base { char tag; };
struct Job : Base { View out; const float *in; short steps[2]; double scale; };
__global__ void count(View v) { if (threadIdx.x < v.size) v.data[threadIdx.x] = threadIdx.x; }
__global__ void work(Job j) { j.out.data[j.out.size] = j.tag + j.in[j.steps[1]] * j.scale + j.steps[0]; }
struct Array { float *data; long unused; long length; };
__global__ void last(Array a, float *y) { *y = a.data[a.length - 1]; }
"""


@functools.cache
def module(language):
    return ptxlab.module(SOURCE, cuda=True) if language == "cuda" else ptxlab.module(nvcc_ptx(SOURCE, "sm_80"))


@pytest.mark.parametrize("language", ["cuda", "ptx"])
def test_arrays_go_inside_structs(language):
    y = np.full(6, -1, np.int32)
    module(language)["count"].launch((y, 4), grid=1, block=6)
    assert y.tolist() == [0, 1, 2, 3, -1, -1]
    x = np.array([0, 10], np.float32)
    module(language)["work"].launch((3, (y, 5), x, (7, 1), 2.5), grid=1, block=1)
    assert y[5] == 3 + 25 + 7
    module(language)["last"].launch((x, 0, 2), x[:1], grid=1, block=1)
    assert x[0] == 10


def test_members_by_name_and_findings_that_name_them():
    with pytest.raises(ptxlab.LaunchError, match=r"`v.data\[2\]`, but `v.data` has 2 elements"):
        module("cuda")["count"].launch({"size": 3, "data": np.zeros(2, np.int32)}, grid=1, block=3)


@pytest.mark.parametrize(
    ("language", "value", "message"),
    [
        ("cuda", (np.zeros(2, np.int32),), r"struct of 2 members \(data, size\)"),
        ("cuda", (np.zeros(2), 2), "`v.data` is declared a pointer to s32"),
        ("cuda", ([1, 2], 2), "`v.data` is a pointer"),
        ("cuda", (np.zeros(2, np.int32), 2.5), "`v.size` = 2.5 is not a whole number"),
        ("cuda", np.zeros(2, np.int32), "16 bytes"),
        ("ptx", (np.zeros(2, np.int32),), "does not fit"),
        ("ptx", (np.zeros(2, np.int32), 2**40), "does not fit"),
        ("ptx", (np.zeros(2, np.int32), "4"), "a number or a tuple"),
    ],
)
def test_a_tuple_that_does_not_suit_is_refused(language, value, message):
    with pytest.raises(ptxlab.ArgumentError, match=message):
        module(language)["count"].launch(value, grid=1, block=1)


def test_a_cell_takes_a_struct_and_shows_the_arrays_in_it():
    report = run_cell(SOURCE, "--cuda --entry count")
    assert 'v=(np.zeros(64, np.int32), 1)"' in str(report.error)
    report = run_cell(SOURCE, '--cuda --entry count --args "v=([9, 9, 9], 2)" --expect "v.data=[0, 1, 9]"')
    assert not report.failed and list(report.outputs) == ["v.data"] and report.setup.block == (3, 1, 1)
