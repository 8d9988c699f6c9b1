"""A pasted CUDA program in real JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

CELL = """%%ptxkernel --cuda -DRADIUS=1 --args "x=[0, 0, 1, 0, 2, 0]"
#include <cstdio>
#include <vector>
__constant__ float filter[2 * RADIUS + 1];
template <class T, int R> __global__ void convolve(T *y, const T *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    T sum = 0;
    for (int j = -R; j <= R; j++)
        if (i + j >= 0 && i + j < n) sum += filter[j + R] * x[i + j];
    y[i] = sum;
}
int main() {
    std::vector<float> taps{1, 2, 1};
    float *x, *y;
    cudaMalloc(&x, 24), cudaMalloc(&y, 24);
    cudaMemcpyToSymbol(filter, taps.data(), sizeof filter);
    convolve<float, RADIUS><<<1, 6>>>(y, x, 6);
    std::puts("done");
}"""


def test_a_program_with_a_template_and_a_constant_filter(notebook):
    card = notebook.card(CELL)
    code, registers = card.get_by_role("listbox", name="PTX", exact=True), card.locator(".ptx-registers")
    expect(code).to_contain_text("ld.")
    assert registers.bounding_box()["x"] > code.bounding_box()["x"] + code.bounding_box()["width"] - 1
    card.get_by_label("filter", exact=True).and_(card.locator("select")).select_option("typed values")
    for taps, result in (("1 2 3", [0, 3, 2, 7, 4, 2]), ("0 -1 0", [0, 0, -1, 0, -2, 0])):
        card.locator("textarea").fill(taps)
        card.locator("textarea").blur()
        expect(card.locator(".ptx-cell")).to_have_text([f"{value:.1f}" for value in result])
