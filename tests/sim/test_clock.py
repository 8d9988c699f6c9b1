"""A kernel that waits for the clock, as courses do to show streams and events."""

import numpy as np
import pytest

import ptxlab
from tests.support.engines import under_both

SOURCE = """
__global__ void wide(long long *y, long long ticks) {
    for (int i = 0; i < 3; i++) {
        long long start = clock64();
        while (clock64() - start < ticks) {}
        y[i] = clock64() - start;
    }
}
__global__ void narrow(long long *y, long long ticks) {
    unsigned waited = 0;
    for (int i = 0; i < 3; i++) {
        unsigned start = clock();
        do __nanosleep(100); while ((waited = (unsigned)clock() - start) < ticks);
        y[i] = waited;
    }
}
__global__ void timed(long long *y, long long rounds) {
    long long total = 0;
#pragma unroll 1
    for (int i = 0; i < rounds; i++) total -= clock64() - clock64();
    y[0] = total;
}
"""


@pytest.fixture(scope="module")
def module():
    return ptxlab.module(SOURCE, cuda=True)


@pytest.mark.parametrize("name", ["wide", "narrow"])
@pytest.mark.parametrize("ticks", [20_000, 3 * 10**9])
def test_a_wait_ends_soon_after_its_time(module, name, ticks):
    y = np.zeros(3, np.int64)
    module[name].launch(y, ticks, grid=1, block=1, backend="sim")
    assert (ticks <= y).all() and (y < 1.05 * ticks).all()


def test_both_engines_leap_alike(module):
    shown, done = under_both(module["wide"]._plan(np.zeros(3, np.int64), 10**8, grid=1, block=1), False)
    assert done["launches"] == 1 and any(shown["buffers"][0])


def test_a_loop_that_only_measures_sees_no_leap(module):
    once, often = np.zeros(1, np.int64), np.zeros(1, np.int64)
    module["timed"].launch(once, 1, grid=1, block=1, backend="sim")
    module["timed"].launch(often, 500, grid=1, block=1, backend="sim")
    assert often == 500 * once != 0
