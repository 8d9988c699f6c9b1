"""Takes the manual's pictures in JupyterLab: `python -m tests.support.screenshot`."""

from tests.support.example_cells import example_cell
from tests.support.hopper import MATMUL
from tests.support.jupyter import ROOT, chromium, jupyter

REVERSE = """\
%%ptxkernel --block 64 --allow-errors
def reverse(y: f32[64], x: f32[64]):
    part = shared(f32, 64)
    part[tid.x] = x[tid.x]
    other = 63 - tid.x
    if tid.x % 8 < 6:
        y[tid.x] = part[other]"""


def photograph(notebook, card, name):
    """The cell's source and its card."""
    top, bottom = notebook.cell().locator(".jp-InputArea-editor").bounding_box(), card.bounding_box()
    height = bottom["y"] + bottom["height"] - top["y"]
    clip = {"x": top["x"] - 4, "y": top["y"] - 4, "width": top["width"] + 8, "height": height + 8}
    notebook.page.screenshot(path=ROOT / f"docs/images/{name}.png", clip=clip, style=".jp-cell-toolbar{display:none}")


def main():
    with chromium() as browser, jupyter(browser) as server:
        notebook = server.new(width=1200, height=1500, scale=1.5)
        card = notebook.card(example_cell("saxpy"))
        card.locator('[data-fact="occupancy"]').first.wait_for()
        card.locator(".ptx-register", has=notebook.page.locator('.ptx-variable:text-is("i")')).hover()
        photograph(notebook, card, "saxpy")

        card = notebook.card(REVERSE)
        card.get_by_role("button", name="Debug this finding").click()
        card.locator(".ptx-lane-table td").first.wait_for()
        notebook.page.mouse.move(0, 0)
        photograph(notebook, card, "debugger")

        card = notebook.card(example_cell("transpose"))
        card.get_by_role("tab", name="Profile").click()
        card.locator(".ptx-request").wait_for()
        notebook.page.mouse.move(0, 0)
        photograph(notebook, card, "profile")

        card = notebook.card("%%ptxkernel" + MATMUL.read_text().removeprefix("#"))
        card.get_by_role("tab", name="Debug").click()
        card.locator('[data-group="stages"] [data-kind="product"]').nth(1).click()
        card.locator(".ptx-pipeline-state", has_text="waits for").wait_for()
        notebook.page.mouse.move(0, 0)
        card.locator(".ptx-pipeline").screenshot(path=ROOT / "docs/images/pipeline.png")
        card.get_by_role("tab", name="Layout").click()
        card.get_by_label("Instruction or array to draw").select_option(index=0)
        card.locator(".ptx-square", has_text="1,16").first.hover()
        card.locator(".ptx-layout").screenshot(path=ROOT / "docs/images/layout.png")
        notebook.close()


if __name__ == "__main__":
    main()
