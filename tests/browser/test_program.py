"""A whole program's card, and a Triton kernel's, in real JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

PROGRAM = """%%ptxkernel --cuda -- 7
#include <cstdio>
#include <cstdlib>
__global__ void fill(int *x, int from) { x[threadIdx.x] = from + threadIdx.x; }
__global__ void reverse(int *x) {
    x[threadIdx.x] = x[3 - threadIdx.x];
}
int main(int, char **argv) {
    int *d;
    cudaMalloc(&d, 16);
    fill<<<1, 4>>>(d, atoi(argv[1]));
    reverse<<<1, 4>>>(d);
    fill<<<1, 4>>>(d, 0);
    printf("<b>%s</b>\\n", argv[1]);
    cudaFree(d);
    for (FILE *hold; (hold = fopen("hold", "r"));) fclose(hold);
}"""

TRITON = """import ptxlab, triton, triton.language as tl

@triton.jit
def double(y):
    i = tl.arange(0, 4)
    tl.store(y + i, 2 * tl.load(y + i))

ptxlab.from_triton(double)[(1,)](np.arange(4, dtype=np.int32))"""


def test_choosing_a_launch_shows_it_on_the_memory_of_its_time(notebook):
    cell = notebook.run(PROGRAM)
    card = cell.locator(".ptx-card")
    launches, chosen = card.locator(".ptx-launch"), card.locator(".ptx-recorded")
    expect(card.get_by_label("Printed by the program")).to_have_text("<b>7</b>")
    expect(launches).to_contain_text(["line 11", "line 12", "line 13"])
    expect(launches.nth(1)).to_have_attribute("aria-pressed", "true")
    expect(cell.locator('[data-mime-type$=".stderr"]')).to_contain_text("line 6: error (race)")

    chosen.get_by_role("button", name="Debug this finding").click()
    expect(chosen.get_by_role("tabpanel", name="Debug").locator(".ptx-cell")).to_have_text(["7", "8", "9", "10"])
    launches.nth(2).click()
    expect(chosen.locator(".ptx-results .ptx-cell")).to_have_text(["0", "1", "2", "3"])
    chosen.get_by_role("tab", name="Profile").click()
    expect(chosen.get_by_role("tabpanel", name="Profile")).to_contain_text("from + threadIdx.x")

    (notebook.path.parent / "hold").touch()
    status = card.locator(".ptx-status").first
    status.get_by_role("button", name="Run").click()
    expect(status).to_contain_text("3 launches")
    status.get_by_role("button", name="Stop").click()
    expect(status).to_contain_text("stopped")
    expect(launches).to_have_count(3)


def test_a_build_error_is_at_the_editors_line(notebook):
    cell = notebook.run("%%ptxkernel --cuda\nint main() {\n    return absent;\n}")
    expect(cell.locator(".ptx-card .ptx-message")).to_contain_text("3 |     return absent;")
    expect(cell.locator('[data-mime-type$=".stderr"]')).to_contain_text(
        'line 3: error: identifier "absent" is undefined'
    )


def test_a_triton_call_shows_the_card_with_python_lines(notebook):
    card = notebook.run(TRITON).locator(".ptx-card")
    expect(card.get_by_role("listbox", name="PTX", exact=True)).to_contain_text("tl.store(y + i, 2 * tl.load(y + i))")
    expect(card.locator(".ptx-results .ptx-cell")).to_have_text(["0", "2", "4", "6"])
    card.get_by_role("tab", name="Debug").click()
    expect(card.get_by_role("tabpanel", name="Debug").locator(".ptx-cell")).to_have_text(["0", "1", "2", "3"])
