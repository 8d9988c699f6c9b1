"""cuRAND's device generators, held to the numbers that NVIDIA's library draws on the host."""

import ctypes
from importlib.metadata import files

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab

SEED = 1234
SOURCE = """
#include <curand_kernel.h>
template <class State> __global__ void draw(unsigned (*out)[4], unsigned long long seed) {
    State state;
    curand_init(seed, threadIdx.x, 0, &state);
    for (int i = 0; i < 4; i++) out[threadIdx.x][i] = curand(&state);
}
"""


def drawn_on_the_host(generator_type, count):
    library = ctypes.CDLL(str(next(file.locate() for file in files("nvidia-curand") if ".so" in file.name)))
    generator, numbers = ctypes.c_void_p(), np.zeros(count, np.uint32)
    assert not library.curandCreateGeneratorHost(ctypes.byref(generator), generator_type)
    assert not library.curandSetPseudoRandomGeneratorSeed(generator, ctypes.c_ulonglong(SEED))
    assert not library.curandGenerate(generator, ctypes.c_void_p(numbers.ctypes.data), ctypes.c_size_t(count))
    assert not library.curandDestroyGenerator(generator)
    return numbers


@pytest.mark.parametrize(
    ("state", "generator_type", "by_thread"),
    [
        ("curandStateXORWOW_t", 101, lambda numbers: numbers.reshape(4, 4096).T),
        ("curandStatePhilox4_32_10_t", 161, lambda numbers: numbers.reshape(4096, 4)),
    ],
    ids=["xorwow", "philox"],
)
def test_a_kernel_draws_what_the_library_draws(state, generator_type, by_thread):
    out = np.zeros((32, 4), np.uint32)
    kernel = ptxlab.compile(SOURCE, cuda=True, entry=f"draw<{state}>")
    run = kernel.launch(out, SEED, grid=1, block=32, backend="sim", timeout=120)
    assert not run.findings
    assert_array_equal(out, by_thread(drawn_on_the_host(generator_type, 4 * 4096))[:32])
