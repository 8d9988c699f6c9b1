"""Launches with textures and surfaces, for the simulator, the stand-in driver and a real GPU alike."""

import functools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import ptxlab

SOURCE = """
#define EACH int i = threadIdx.x;
extern "C" {
__global__ void fetch(int* y, cudaTextureObject_t t) { EACH y[i] = tex1Dfetch<short>(t, i - 1); }
__global__ void line(float* y, cudaTextureObject_t t, const float* at) { EACH y[i] = tex1D<float>(t, at[i]); }
__global__ void plane(float* y, cudaTextureObject_t t, const float2* at) {
    EACH y[i] = tex2D<float>(t, at[i].y, at[i].x);
}
__global__ void volume(float* y, cudaTextureObject_t t, const float* at) {
    EACH y[i] = tex3D<float>(t, at[3 * i + 2], at[3 * i + 1], at[3 * i]);
}
struct Picture { cudaTextureObject_t pixels; float x; };
__global__ void colour(float4* y, Picture p) { y[0] = tex2D<float4>(p.pixels, p.x, 0.5f); }
__global__ void gather(float4* y, cudaTextureObject_t t) { y[0] = tex2Dgather<float4>(t, 1.0f, 1.0f, 0); }
__global__ void shift(cudaSurfaceObject_t to, cudaSurfaceObject_t from, int scale) {
    int x = threadIdx.x, y = threadIdx.y;
    uchar2 near = surf2Dread<uchar2>(from, (x + 1) * scale, y, cudaBoundaryModeClamp);
    near.y += surf2Dread<uchar2>(from, x * 2, y - 1, cudaBoundaryModeZero).y;
    surf2Dwrite(near, to, x * 2, y);
}
}"""


@functools.cache
def kernels():
    return ptxlab.module(SOURCE, cuda=True)


def sample(texture, points, backend="sim"):
    """`points` has a row for each, in NumPy's order of axes."""
    points = np.array(points, np.float32)
    y, name = np.zeros(len(points), np.float32), ("line", "plane", "volume")[points.shape[1] - 1]
    assert not kernels()[name].launch(y, texture, points, grid=1, block=len(y), backend=backend).findings
    return y


def textures_read_as_documented(backend):
    y = np.ones(5, np.int32)
    kernels()["fetch"].launch(y, ptxlab.texture(np.array([-7, 8, 9], np.int16)), grid=1, block=5, backend=backend)
    assert y.tolist() == [0, -7, 8, 9, 0]
    square = np.array([[0, 1], [2, 4]], np.float32)
    blended = ptxlab.texture(square, "linear", "wrap", True)
    assert sample(blended, [(0.25, 0.375), (0.5, 0.5), (0.25, 1.0)], backend).tolist() == [0.25, 1.75, 0.5]
    pixels, colour = np.array([[[0, 51, 255, 102], [255, 153, 255, 0]]], np.uint8), np.zeros(4, np.float32)
    picture = ptxlab.texture(pixels, "linear", channels=4, read="normalized")
    kernels()["colour"].launch(colour, (picture, 1.0), grid=1, block=1, backend=backend)
    assert_allclose(colour, [0.5, 0.4, 1, 0.2], atol=1e-4)


def surfaces_keep_what_is_written(backend):
    source = np.arange(24, dtype=np.uint8).reshape(3, 4, 2)
    target = np.zeros_like(source)
    surfaces = (ptxlab.surface(each, channels=2) for each in (target, source))
    assert not kernels()["shift"].launch(*surfaces, 2, grid=1, block=(4, 3), backend=backend).findings
    expected = source[:, [1, 2, 3, 3]]
    expected[1:, :, 1] += source[:-1, :, 1]
    assert_array_equal(target, expected)
