"""The card in real JupyterLab: reading the code."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from tests.support.example_cells import example_cell

pytestmark = pytest.mark.browser


def line_with(card, text, pane="ptx"):
    return card.locator(f'[data-pane="{pane}"] .ptx-row', has_text=text).first


def test_ptx_and_registers_are_side_by_side_and_linked(notebook):
    card = notebook.card(example_cell("saxpy"))
    expect(card.locator('[data-fact="backend"]')).to_contain_text("simulator (")
    expect(card.locator('[data-fact="verdict"]')).to_have_text("✓ y=a*x+y")
    expect(notebook.cell().locator(".ptx-saved")).to_be_hidden()
    code, registers = (card.locator(f'[data-pane="{name}"]') for name in ("ptx", "registers"))
    left, right = code.bounding_box(), registers.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"] + 1
    expect(code.locator(".ptx-heading", has_text="if i < n:")).to_be_visible()

    register = registers.locator(".ptx-register", has=notebook.page.locator('.ptx-variable:text-is("i")'))
    name = register.get_attribute("data-register")
    register.hover()
    expect(code.locator('[data-marks~="write"] .ptx-lit')).to_have_text(name)
    expect(code.locator('[data-marks~="read"]', has_text="setp").locator(".ptx-glyph")).to_have_attribute(
        "data-glyph", "R"
    )

    comparison = line_with(card, "setp")
    comparison.locator(".ptx-t-o").hover()
    expect(register).to_have_attribute("data-marks", "read")
    expect(card.locator(".ptx-help").first).to_contain_text(re.compile("compare", re.IGNORECASE))
    comparison.get_by_text(name, exact=True).hover()
    expect(register).to_have_attribute("data-marks", "chosen")


def test_panes_stack_when_narrow(notebook):
    card = notebook.card(example_cell("saxpy"))
    size = notebook.page.viewport_size
    notebook.page.set_viewport_size({**size, "width": 600})
    try:
        notebook.page.wait_for_function("document.querySelector('.ptx-card').offsetWidth < 600")
        parts = ('[data-pane="ptx"]', '[data-pane="registers"]', ".ptx-results", ".ptx-inputs")
        boxes = [card.locator(part).bounding_box() for part in parts]
        assert all(above["y"] + above["height"] <= below["y"] + 1 for above, below in itertools.pairwise(boxes))
        assert card.evaluate("card => card.scrollWidth <= card.clientWidth")
    finally:
        notebook.page.set_viewport_size(size)


def test_everything_answers_to_the_keyboard_and_the_notebook_does_not(notebook):
    card = notebook.card(example_cell("saxpy"))
    keys = notebook.page.keyboard
    cells = notebook.page.locator(".jp-Notebook .jp-Cell").count()
    card.get_by_role("button", name="Expand").focus()
    keys.press("Tab")
    expect(card.get_by_role("listbox", name="PTX", exact=True)).to_be_focused()
    keys.press("End")
    expect(card.locator('[data-pane="ptx"] [aria-selected="true"]')).to_have_text(re.compile(r"\d+}"))
    for key in ("Tab", "Home", "ArrowDown", "b", "d", "d"):  # the letters would add and delete a cell
        keys.press(key)
    expect(card.locator(".ptx-help").first).to_contain_text("written on PTX line")
    expect(card.locator('[data-pane="ptx"] [data-marks~="write"]')).to_be_visible()

    card.locator(".ptx-results .ptx-table").focus()
    keys.press("End")
    expect(card.locator(".ptx-results .ptx-detail")).to_contain_text("y[999] = ")
    card.get_by_role("slider").first.press("ArrowUp")
    card.get_by_role("tab", name="PTX").focus()
    keys.press("ArrowRight")
    expect(card.get_by_role("tab", name="Debug")).to_have_attribute("aria-selected", "true")
    assert notebook.page.locator(".jp-Notebook .jp-Cell").count() == cells
    assert notebook.page.evaluate("panel.content.activeCellIndex") == 1
    keys.press("Control+Enter")
    expect(card.get_by_role("tab", name="PTX")).to_have_attribute("aria-selected", "true")


def test_copy_and_download_give_the_exact_ptx(notebook):
    card = notebook.card(example_cell("saxpy"))
    ptx = notebook.evaluate("saxpy.ptx")
    card.get_by_role("button", name="Copy").click()
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    assert repr(notebook.page.evaluate("navigator.clipboard.readText()")) == ptx
    with notebook.page.expect_download() as download:
        card.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "saxpy.ptx"
    assert repr(download.value.path().read_text()) == ptx


def test_five_thousand_lines_are_drawn_only_where_they_are_in_sight(notebook):
    body = "def long(y: u32[1]):\n    v = y[0]\n    for k in unroll(2500):\n        v = v * 3 + k\n    y[0] = v"
    card = notebook.card("%%ptxkernel --no-run\n" + body)
    code = card.get_by_role("listbox", name="PTX", exact=True)
    code.evaluate("list => { list.scrollTop = list.scrollHeight }")
    expect(line_with(card, "st.global")).to_be_in_viewport()
    assert int(line_with(card, "st.global").get_attribute("data-line")) > 5000
    assert card.locator(".ptx-row").count() < 200


def test_sass_is_tied_to_the_ptx_for_a_chosen_architecture(notebook):
    card = notebook.card(example_cell("saxpy"))
    beside_registers = card.locator('[data-pane="registers"] .ptx-resources')
    expect(beside_registers).to_contain_text(re.compile(r"\d+ real registers.*no spills.*100% occupancy"))
    card.get_by_role("tab", name="SASS").click()
    line_with(card, "STG", "sass").hover()
    expect(card.locator('[data-pane="sass-ptx"] [data-marks~="read"]')).to_contain_text("st.global")
    expect(line_with(card, "STG", "sass")).not_to_contain_text("desc[")
    card.locator('[data-pane="sass"] select').select_option("sm_90")
    card.locator('[data-pane="sass-ptx"] .ptx-list').evaluate("list => { list.scrollTop = list.scrollHeight }")
    expect(line_with(card, "STG", "sass")).to_contain_text("desc[")
    line_with(card, "st.global", "sass-ptx").hover()
    expect(card.locator('[data-pane="sass"] [data-marks~="read"]', has_text="STG")).to_be_visible()
    card.get_by_role("tab", name="CUDA").click()
    expect(line_with(card, "__global__", "cuda")).to_contain_text("saxpy")


def test_a_cuda_cell_shows_its_own_source_lines(notebook):
    source = "__global__ void twice(float *y) {\n    y[threadIdx.x] = 2.0f * threadIdx.x;\n}"
    card = notebook.card('%%ptxkernel --cuda --expect "y=2*np.arange(64)"\n' + source)
    expect(card.locator('[data-fact="verdict"]')).to_contain_text("✓")
    expect(card.locator('[data-pane="ptx"] .ptx-heading', has_text="2.0f * threadIdx.x").first).to_be_visible()
    expect(card.get_by_role("tab", name="CUDA")).to_have_count(0)


def test_a_finding_leads_to_its_line_and_printed_markup_stays_text(notebook):
    body = 'def racy(y: s32[1]):\n    print("<b>hi</b>")  # <i>note</i>\n    y[0] = tid.x'
    card = notebook.card("%%ptxkernel --block 2\n" + body)
    expect(card.locator(".ptx-printed")).to_have_text("<b>hi</b>\n<b>hi</b>")
    expect(card.locator(".ptx-results .ptx-message")).to_contain_text("4 | ")
    expect(card.locator('[data-fact="finding"]')).to_have_text("✗ race")
    card.get_by_role("button", name="Go to PTX line").click()
    chosen = card.locator('[data-pane="ptx"] [aria-selected="true"]')
    expect(chosen).to_contain_text("st.global")
    expect(chosen.locator(".ptx-glyph")).to_have_attribute("data-glyph", "✗")
    expect(notebook.cell().locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_contain_text("race")


def test_tab_completes_an_instruction_in_the_editor(notebook):
    notebook.write("%%ptxkernel\ndef k(y: f32[1]):\n    v = ld.glob")
    editor = notebook.cell().locator(".cm-content")
    editor.click()
    notebook.page.keyboard.press("Control+End")
    notebook.page.keyboard.press("Tab")
    notebook.page.locator(".jp-Completer-item", has_text="ld.global").click()
    expect(editor).to_contain_text("v = ld.global")


def gutter_number(notebook, text):
    """Of the line with this text, in the cell's editor."""
    lines = notebook.cell().locator(".cm-line").all_inner_texts()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_lines_are_numbered_as_in_the_editor_and_a_race_shows_both(notebook):
    body = "def racy(y: s32[64]):\n    s = shared(s32, 64)\n    s[tid.x] = 1\n    y[tid.x] = s[63 - tid.x]"
    card = notebook.card("\n%%ptxkernel --block 64\n" + body)
    write, read = (gutter_number(notebook, text) for text in ("s[tid.x] = 1", "s[63 - tid.x]"))
    assert (write, read) == (5, 6)
    message = card.locator(".ptx-results .ptx-message").first
    expect(message.locator("pre")).to_have_text("5 |     s[tid.x] = 1\n6 |     y[tid.x] = s[63 - tid.x]")
    error = notebook.cell().locator('[data-mime-type="application/vnd.jupyter.stderr"]')
    assert set(re.findall(r"line (\d+)", error.inner_text())) == {"5", "6"}
    expect(card.locator('[data-pane="ptx"] .ptx-heading', has_text="63 - tid.x")).to_have_attribute("data-source", "6")
    assert notebook.evaluate("racy.last_run.findings[0].line") in ("3", "4")
    notebook.run("%%ptxkernel\n" + body.replace("= 1", "= one"))
    expect(error).to_contain_text(re.compile(r"line 4: error: .*4 \|     s\[tid.x\] = one", re.DOTALL))


def test_pasted_ptx_is_shown_and_copied_as_it_was_pasted(notebook):
    source = ".visible .entry k()\n{\n    trap;  // größe ≤ 5, 数据\n}"
    card = notebook.card("%%ptxkernel\n" + source)
    row = line_with(card, "trap")
    expect(row).to_contain_text("größe ≤ 5, 数据")
    expect(row.locator(".ptx-number")).to_have_text(str(gutter_number(notebook, "trap")))
    expect(card.get_by_role("button", name="Go to PTX line 4")).to_be_visible()
    card.get_by_role("button", name="Copy").click()
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    assert source in notebook.page.evaluate("navigator.clipboard.readText()")
    card = notebook.card("%%ptxkernel\ndef k(y: s32[1]):\n    y[0] = 1  # größe")
    expect(line_with(card, "y[0] = 1")).to_contain_text("# größe")


@pytest.mark.parametrize("part", [".ptx-results .ptx-table", ".ptx-inputs input", '[data-pane="ptx"] .ptx-list'])
def test_escape_leaves_the_card_for_its_cell(notebook, part):
    notebook.card(example_cell("saxpy")).locator(part).first.press("Escape")
    expect(notebook.cell()).to_be_focused()
    notebook.page.keyboard.press("ArrowUp")
    expect(notebook.cell(0)).to_be_focused()


def test_a_check_does_not_mark_the_kernel_from_before_a_compile_error(notebook):
    notebook.card(example_cell("saxpy"))
    notebook.run(example_cell("saxpy").replace("if i < n:", "if i < n"))
    cell = notebook.run("import ptxlab; ptxlab.check(saxpy, 'y=a*x+y')")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("AssertionError: `saxpy` did not compile")
