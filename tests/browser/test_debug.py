"""The Debug, Profile and Layout tabs in real JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import lessons
from tests.support.example_cells import example_cell

pytestmark = pytest.mark.browser

NEIGHBOURS = """\
%%ptxkernel --block 64 --args "x=np.arange(64) * 10" --allow-errors {flags}
def neighbours(y: s32[64], x: s32[64]):
    part = shared(s32, 64)
    part[tid.x] = x[tid.x]
    if tid.x >= 40:
        other = part[tid.x - 32]
        y[tid.x] = other + 1
"""
THUMB = """slider => {
    const { left, width } = slider.getBoundingClientRect();
    return left + 8 + (width - 16) * slider.value / slider.max;
}"""


def current(card):
    return card.locator('[data-pane="debug-ptx"] [data-marks~="current"]')


def lane(card, name, number):
    return card.locator(f'.ptx-lane-table tr[data-name="{name}"] [data-lane="{number}"]')


def test_from_a_race_into_the_debugger_both_ways_by_keyboard_and_why(notebook):
    card, keys = notebook.card(NEIGHBOURS.format(flags="")), notebook.page.keyboard
    place = card.locator(".ptx-place")
    card.get_by_role("button", name="Debug this finding").press("Enter")
    expect(current(card)).to_contain_text("ld.shared")
    expect(card.locator(".ptx-thread")).to_have_text("Lane 8 is thread 40: active.")
    expect(card.get_by_label("warp", exact=True)).to_have_value("1")
    expect(lane(card, "tid.x", 7)).to_have_class(re.compile("ptx-inactive"))
    expect(card.locator(".ptx-memory .ptx-detail")).to_have_text("part[8] = 80")
    at_finding = place.inner_text()

    now, thumb = card.locator(".ptx-now").bounding_box(), card.locator(".ptx-timeline input").evaluate(THUMB)
    assert now["x"] + now["width"] / 2 == pytest.approx(thumb, abs=2)
    assert card.locator(".ptx-lane-table").evaluate("table => table.scrollWidth <= table.clientWidth")

    keys.press("ArrowRight")
    expect(lane(card, "other", 8)).to_have_text("80")
    expect(lane(card, "other", 8)).to_have_class(re.compile("ptx-changed"))
    expect(lane(card, "other", 7)).to_have_text("\u2013")
    keys.press("ArrowLeft")
    expect(place).to_have_text(at_finding)
    expect(lane(card, "other", 8)).to_have_count(0)
    for key, line in (("Shift+ArrowLeft", 6), ("Shift+ArrowLeft", 5), ("Shift+ArrowLeft", 4)):
        keys.press(key)
        expect(place).to_contain_text(f"at line {line}")
    expect(card.locator(".ptx-memory .ptx-detail")).to_have_text("part[8] = 0, was 80")
    keys.press("Shift+ArrowRight")
    expect(place).to_contain_text("at line 5")

    card.locator(".ptx-results .ptx-table").press("End")
    expect(card.locator(".ptx-results .ptx-detail")).to_have_text("y[63] = 311")
    keys.press("Enter")
    expect(card.locator(".ptx-why-summary")).to_have_text("y[63] = 311 was written by thread 63 on line 7.")
    expect(current(card)).to_contain_text("st.global")
    expect(card.locator(".ptx-link").last).to_contain_text("310 from x[31]")
    keys.press("End")
    keys.press("Enter")
    expect(current(card)).to_contain_text("ld.global")
    expect(card.get_by_label("warp", exact=True)).to_have_value("0")
    expect(card.get_by_label("lane", exact=True)).to_have_value("31")


def test_enter_takes_the_number_in_a_box(notebook):
    card = notebook.card(example_cell("saxpy", "--debug"))
    expect(card.locator(".ptx-thread")).to_contain_text("thread 0")
    for name, thread in (("block", "thread 0 of block 1"), ("warp", "thread 32 of block 1"), ("lane", "thread 33 of")):
        card.get_by_label(name, exact=True).and_(card.locator(".ptx-index")).fill("1")
        notebook.page.keyboard.press("Enter")
        expect(card.locator(".ptx-thread")).to_contain_text(thread)


def test_breakpoints_the_timeline_and_a_new_run(notebook):
    card = notebook.card(example_cell("block_sum").replace("%%ptxkernel", "%%ptxkernel --debug"))
    place = card.locator(".ptx-place")
    expect(place).to_contain_text("0 of")
    card.get_by_label("Instructions run by the warp").fill("45")
    expect(place).to_contain_text("45 of")
    card.locator('[data-pane="debug-ptx"] .ptx-heading', has_text="+= part").click()
    condition = card.get_by_label("Condition at line 9")
    condition.fill("strid == 4")
    condition.press("Enter")
    expect(card.get_by_role("alert")).to_contain_text("did you mean stride?")
    condition.fill("stride <= 4")
    condition.press("Enter")
    expect(lane(card, "stride", 0)).to_have_text("4")
    expect(card.locator(".ptx-lane-table thead .ptx-inactive")).to_have_count(28)
    for key, stride in (("c", "2"), ("Shift+C", "4")):
        card.locator(".ptx-lane-table").press(key)
        expect(lane(card, "stride", 0)).to_have_text(stride)

    stood = place.inner_text()
    card.locator(".ptx-inputs input[type=number]").last.fill("900")
    notebook.page.keyboard.press("Enter")
    expect(lane(card, "n", 0)).to_have_text("900")
    expect(place).to_have_text(stood)


def test_padding_takes_transpose_from_32_way_to_none(notebook):
    card = notebook.card(example_cell("transpose"))
    card.get_by_role("tab", name="Profile").click()
    verdict, total = card.locator('[data-fact="request"]'), card.get_by_role("button", name="bank conflicts")
    expect(verdict).to_have_text("⚠ 32-way bank conflict")
    expect(total.locator("b")).to_have_text("3,968")
    expect(card.locator(".ptx-row", has_text="ld.shared").locator(".ptx-heat")).to_have_text("3,968")
    expect(card.locator(".ptx-request .ptx-waits")).to_have_count(31)
    card.locator(".ptx-inputs").get_by_role("slider").press("ArrowRight")
    expect(verdict).to_have_text("✓ no bank conflict")
    expect(total.locator("b")).to_have_text("0")
    expect(card.get_by_label("Load or store to draw").locator("option:checked")).to_contain_text("load tile")
    card.get_by_label("Load or store to draw").select_option(index=0)
    expect(verdict).to_have_text("✓ 4 sectors")


def test_a_debugger_and_a_profile_display_themselves(notebook):
    notebook.card(NEIGHBOURS.format(flags="--no-run"))
    arguments = "np.zeros(64, np.int32), np.arange(64, dtype=np.int32), block=64"
    cell = notebook.run(f"d = neighbours.debug({arguments})\nd.select(warp=1)\nd.run_to(6)\nd")
    expect(cell.locator(".ptx-place")).to_contain_text("at line 7")
    expect(cell.locator(".ptx-saved")).to_be_hidden()
    cell.get_by_role("button", name="Back a source line").click()
    expect(cell.locator(".ptx-place")).to_contain_text("at line 6")
    assert notebook.evaluate("d.line") == "6"
    cell = notebook.run(f"neighbours.profile({arguments})")
    expect(cell.get_by_role("button", name="divergent branches").locator("b")).to_have_text("1")
    expect(cell.locator(".ptx-request")).to_be_visible()


def test_a_condition_finds_its_thread_and_a_variable_says_why(notebook):
    card = notebook.card(NEIGHBOURS.format(flags="--debug"))
    card.locator('[data-pane="debug-ptx"] .ptx-row', has_text="part[tid.x] = x[tid.x]").click()
    condition = card.get_by_label(re.compile("Condition at"))
    condition.fill("tid.x == 45")
    condition.press("Enter")
    expect(card.locator(".ptx-thread")).to_have_text("Lane 13 is thread 45: active.")
    for _ in range(3):
        card.get_by_role("button", name="Step a source line").click()
    card.get_by_role("button", name="Why is other 130 in lane 13?").click()
    expect(card.locator(".ptx-why-summary")).to_contain_text("other = 130 was written by thread 45")
    expect(card.locator(".ptx-link").last).to_contain_text("130 from x[13]")


def test_a_cuda_finding_opens_its_own_array(notebook):
    source = "__global__ void k(float *y, const float *x) { y[threadIdx.x] = x[threadIdx.x + 1]; }"
    card = notebook.card(f"%%ptxkernel --cuda --allow-errors\n{source}")
    card.get_by_role("button", name="Debug this finding").click()
    expect(card.locator(".ptx-memory .ptx-detail")).to_contain_text("x[63] = ")


def lesson_cell(number, cell_id):
    return "%%ptxkernel{}\n{}".format(*lessons.cell_of(number, cell_id))


def test_a_first_card_has_none_of_this(notebook):
    card = notebook.card(example_cell("saxpy"))
    card.get_by_role("tab", name="Debug").click()
    expect(card.locator(".ptx-place")).to_contain_text("at line")
    expect(card.get_by_role("tab")).to_have_text(["PTX", "Debug", "Profile", "SASS", "CUDA"])
    expect(card.locator(".ptx-pipeline")).to_be_hidden()


def test_a_fragment_and_a_tile_by_pointer_and_by_keyboard(notebook):
    card = notebook.card(lesson_cell(17, "product"))
    card.get_by_role("tab", name="Layout").click()
    layout = card.locator(".ptx-layout")
    told, lit = layout.locator(".ptx-help"), layout.locator(".ptx-related")
    layout.locator(".ptx-grid").nth(1).locator(".ptx-square").nth(9 * 16 + 5).hover()
    expect(told).to_have_text("D[25, 5] is in thread 38, in %f4 (register 4 of 8).")
    expect(lit).to_have_text(["38"] * 8)

    layout.get_by_role("button", name="A in shared memory").click()
    expect(layout).to_contain_text("under a swizzle of 32 bytes")
    for key in ["ArrowDown"] * 5 + ["ArrowRight"]:
        layout.locator(".ptx-grids").press(key)
    expect(told).to_contain_text("Row 4, elements 8\u201315: bytes 128\u2013143 of a, in banks 0\u20133.")
    in_memory = layout.locator(".ptx-grid").nth(1).locator(".ptx-related")
    assert len({each.bounding_box()["x"] for each in in_memory.all()}) == 8


def test_the_pipeline_leads_to_a_moment_and_follows_an_input_at_any_width(notebook):
    card, page = notebook.card(lesson_cell(17, "matmul")), notebook.page
    chart = card.locator(".ptx-pipeline")
    stage = chart.locator('[data-name="a[0], b[0]"]')
    stage.locator('[data-kind="product"]').first.click()
    expect(card.locator('[data-pane="debug-ptx"] [data-marks~="current"]')).to_contain_text("wgmma.mma_async")
    expect(chart.locator('[data-name="warp 4"] .ptx-pipeline-state')).to_have_text("waits for empty[0]")
    now, bar = (stage.locator(each).first.bounding_box() for each in (".ptx-events-now", '[data-kind="product"]'))
    assert 0 < bar["x"] - now["x"] < 12
    card.get_by_role("button", name="next event").press("e")
    expect(stage.locator(".ptx-pipeline-state")).to_have_text("a product may be reading it")

    size = page.viewport_size
    page.set_viewport_size({**size, "width": 600})
    card.locator(".widget-slider", has_text="STAGES").first.locator(".noUi-handle").press("ArrowLeft")
    expect(chart.locator('[data-group="stages"]')).to_have_count(2)
    assert chart.evaluate("chart => chart.scrollWidth <= chart.clientWidth")
    assert stage.locator(".ptx-events").bounding_box()["width"] > 300
    page.set_viewport_size(size)
