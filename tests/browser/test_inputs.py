"""The card in real JupyterLab: changing inputs and reading outputs."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.example_cells import example_cell

pytestmark = pytest.mark.browser

LAST = "%%ptxkernel --block 1 --expect y=x[-1]\ndef last(y: f32[1], x: f32[n], n: s32 = 3):\n    y[0] = x[n - 1]"
SPIN = """def spin(y: u32[1], turns: u32 = {turns}):
    for i in range(turns):
        y[0] = i + 1"""


def enter(card, label, text):
    box = card.get_by_label(label, exact=True).and_(card.locator("input:visible, textarea"))
    box.fill(text)
    box.press("Tab" if box.evaluate("box => box.matches('textarea')") else "Enter")


def upload(card, path):
    with card.page.expect_file_chooser() as chooser:
        card.get_by_role("button", name="File for x").click()
    chooser.value.set_files(path)


def cells(card):
    return card.locator(".ptx-cell")


def test_a_slider_changes_the_output(notebook):
    card = notebook.card(example_cell("saxpy", '--args "y=[1, 1, 1], x=[1, 2, 3]"'))
    expect(cells(card)).to_have_text(["3.0", "5.0", "7.0"])
    handle = card.locator(".widget-slider", has_text="a").get_by_role("slider")
    handle.hover()
    notebook.page.mouse.down()
    notebook.page.mouse.move(notebook.page.viewport_size["width"] - 1, handle.bounding_box()["y"], steps=5)
    notebook.page.mouse.up()
    expect(cells(card)).to_have_text(["11.0", "21.0", "31.0"])
    expect(card.get_by_role("spinbutton", name="a", exact=True)).to_have_value("10")
    enter(card, "a", "-250")
    expect(cells(card)).to_have_text(["-249.0", "-499.0", "-749.0"])
    assert notebook.evaluate("saxpy.outputs['y'].tolist()") == "[-249.0, -499.0, -749.0]"


def test_a_number_between_the_notches_of_its_slider_is_kept(notebook):
    body = "def put(y: f64[2], a: f64 = 4097.0, k: s64 = 2**40 + 1):\n    y[0], y[1] = a, k"
    card = notebook.card("%%ptxkernel\n" + body)
    for name, text, values in [("k", "1e6", ["4097.0", "1000000.0"]), ("a", "0.12345", ["0.12345", "1000000.0"])]:
        enter(card, name, text)
        expect(cells(card)).to_have_text(values)
    enter(card, "k", "7")
    expect(cells(card)).to_have_text(["0.12345", "7.0"])


def test_a_card_whose_script_loads_late_still_follows_its_inputs(notebook):
    """anywidget gives up on a widget after two seconds, which a busy browser can exceed."""
    page = notebook.page
    page.evaluate("() => { window.timeout = AbortSignal.timeout; AbortSignal.timeout = () => timeout.call(null, 0) }")
    try:
        card = notebook.card(example_cell("saxpy", '--args "y=[1], x=[2]"'))
    finally:
        page.evaluate("() => { AbortSignal.timeout = timeout }")
    enter(card, "a", "3")
    expect(cells(card)).to_have_text(["7.0"])


def test_changing_a_const_regenerates_the_ptx(notebook):
    card = notebook.card(example_cell("matmul"))
    code = card.get_by_role("listbox", name="PTX", exact=True)
    code.evaluate("list => { list.scrollTop = 0 }")
    declaration = code.locator(".ptx-row", has_text=".shared").first
    before = declaration.inner_text()
    enter(card, "TILE", "8")
    expect(card.locator('[data-fact="shape"]')).to_contain_text("block 8\u00d78")
    expect(declaration).not_to_have_text(before, use_inner_text=True)
    expect(card.locator('[data-fact="verdict"]')).to_have_text("✓ C=A@B")
    assert notebook.evaluate("'[64]' in matmul.ptx and 'block 8x8' in repr(matmul.last_run)") == "True"
    enter(card, "TILE", "200")
    expect(card.locator(".ptx-results .ptx-message")).to_contain_text("shared")
    expect(card.locator('[data-fact="verdict"]')).to_have_count(0)


def test_an_array_can_be_typed_uploaded_or_taken_from_the_notebook(notebook, tmp_path):
    notebook.run("mine = np.array([7, 8])")
    card = notebook.card("%%ptxkernel\ndef copy(y: s32[n], x: s32[n], n: s32 = 3):\n    y[tid.x] = x[tid.x]")
    source = card.get_by_role("combobox", name="x", exact=True).first
    source.select_option("ramp")
    expect(cells(card)).to_have_text(["0", "1", "2"])
    source.select_option("typed values")
    enter(card, "x", "4; 5; six")
    expect(card.locator(".ptx-results .ptx-message")).to_contain_text("six")
    enter(card, "x", "[4, 5, 6, 7]")
    expect(cells(card)).to_have_text(["4", "5", "6", "7"])
    source.select_option("notebook variable")
    enter(card, "x", "mine")
    expect(cells(card)).to_have_text(["7", "8"])
    source.select_option("upload a file")
    np.save(tmp_path / "x.npy", np.array([-1, 255], np.int32))
    upload(card, tmp_path / "x.npy")
    expect(cells(card)).to_have_text(["-1", "255"])
    card.get_by_role("button", name="hex").click()
    expect(cells(card)).to_have_text(["0xFFFFFFFF", "0x000000FF"])


def test_a_large_output_is_paged_and_its_faults_are_marked(notebook):
    body = "def gap(y: s32[100000]):\n    if gid.x < 99999:\n        y[gid.x] = gid.x + (gid.x == 70000)"
    card = notebook.card('%%ptxkernel --expect "y=np.arange(100000)"\n' + body)
    expect(card.locator(".ptx-results .ptx-summary")).to_contain_text("1 never written✗ 2 wrong")
    expect(card.locator(".ptx-wrong")).to_have_text("70001")
    expect(card.locator("tr", has_text="expected")).to_contain_text("70000")
    enter(card, "Go to an index", "99999")
    expect(card.locator(".ptx-results .ptx-detail")).to_have_text("y[99999] was never written, expected 99999")
    card.get_by_role("button", name="Previous page").click()
    expect(card.locator(".ptx-unwritten")).to_have_count(0)


def test_a_short_vector_is_shown_whole(notebook):
    card = notebook.card("%%ptxkernel\ndef who(out: s32[32]):\n    out[tid.x] = 100 + tid.x")
    expect(cells(card)).to_have_text([str(value) for value in range(100, 132)])
    expect(card.locator(".ptx-results .ptx-summary")).to_contain_text("32 written")


def test_a_long_run_shows_progress_and_can_be_stopped_or_superseded(notebook):
    card = notebook.card("%%ptxkernel --timeout 60\n" + SPIN.format(turns=1))
    enter(card, "turns", "1000000000")
    expect(card.get_by_role("progressbar")).to_be_visible()
    enter(card, "turns", "5")
    expect(cells(card)).to_have_text(["5"])
    enter(card, "turns", "1000000000")
    card.get_by_role("button", name="Stop").click()
    expect(card.locator('[data-fact="state"]')).to_have_text("stopped")
    expect(card.get_by_role("progressbar")).to_be_hidden()
    card.get_by_role("button", name="Run").click()
    expect(card.locator(".ptx-status .ptx-fact")).to_have_text(["running"])
    expect(card.locator(".ptx-placeholder")).to_be_hidden()
    card.get_by_role("button", name="Stop").click()


@pytest.mark.parametrize("how", ["button", "interrupt"])
def test_the_first_run_can_be_stopped_too(notebook, how):
    notebook.run("pass")
    card = notebook.card("%%ptxkernel --timeout 60\n" + SPIN.format(turns=10**9), wait=False)
    expect(card.get_by_role("progressbar")).to_be_visible()
    if how == "button":
        card.get_by_role("button", name="Stop").click()
    else:
        notebook.command("notebook:interrupt-kernel")
    error = notebook.cell().locator('[data-mime-type="application/vnd.jupyter.stderr"]')
    expect(error).to_have_text("spin was stopped before it finished")
    enter(card, "turns", "3")
    expect(cells(card)).to_have_text(["3"])


def test_running_a_cell_again_leaks_no_widgets(notebook):
    count = "len(__import__('ipywidgets').widgets.widget._instances)"
    notebook.run("pass")
    none = notebook.evaluate(count)
    card = notebook.card(example_cell("saxpy"))
    one = notebook.evaluate(count)
    card.get_by_role("combobox", name="x", exact=True).select_option("upload a file")
    expect(card.locator(".ptx-placeholder")).to_contain_text("Choose a .npy or CSV file")
    notebook.card(example_cell("saxpy").replace("def saxpy", "def renamed"))
    assert notebook.evaluate(count) == one != none
    notebook.run("pass")
    assert notebook.evaluate(count) == none


def test_a_large_file_loads_and_a_larger_one_is_refused_with_the_limit(notebook, tmp_path):
    card = notebook.card(LAST)
    card.get_by_role("combobox", name="x", exact=True).select_option("upload a file")
    np.save(tmp_path / "big.npy", np.arange(3_000_000, dtype=np.float32))
    upload(card, tmp_path / "big.npy")
    expect(cells(card)).to_have_text(["2999999.0"])
    expect(card.locator(".ptx-upload")).to_have_text("File for x: big.npy")
    with (tmp_path / "huge.npy").open("wb") as file:
        file.truncate(300 << 20)
    upload(card, tmp_path / "huge.npy")
    expect(card.locator(".ptx-results .ptx-message")).to_contain_text(re.compile("huge.npy.*300 MiB.*256 MiB"))
    expect(card.locator(".ptx-good")).to_have_count(0)
    (tmp_path / "<b>.csv").write_text("l\n2\n3\n")
    upload(card, tmp_path / "<b>.csv")
    expect(cells(card)).to_have_text(["3.0"])
    expect(card.locator(".ptx-results .ptx-message")).to_contain_text("<b>.csv, for x: skipped line 1 (l) as a header")


def test_typed_values_have_no_header_and_an_edit_outdates_the_result_at_once(notebook):
    card = notebook.card(LAST)
    card.get_by_role("combobox", name="x", exact=True).select_option("typed values")
    enter(card, "x", "1\n2\n3")
    expect(cells(card)).to_have_text(["3.0"])
    card.locator("textarea").fill("l\n2\n3")
    expect(card.locator(".ptx-stale-note")).to_contain_text("not run yet")
    expect(card.locator('[data-fact="verdict"]')).to_be_hidden()
    card.locator("textarea").press("Tab")
    expect(card.locator(".ptx-results .ptx-message")).to_contain_text("line 1: l is not a number")
    expect(card.locator(".ptx-stale-note")).to_be_hidden()


def test_a_result_does_not_look_current_while_python_is_too_busy_to_see_a_change(notebook, tmp_path):
    flag = tmp_path / "go"
    notebook.run(f"def slow():\n    while not __import__('os').path.exists({str(flag)!r}): pass\n    return [5]")
    card = notebook.card(LAST)
    card.get_by_role("combobox", name="x", exact=True).select_option("notebook variable")
    enter(card, "x", "[4]")
    expect(cells(card)).to_have_text(["4.0"])
    enter(card, "x", "slow()")
    try:
        expect(card.locator(".ptx-stale-note")).to_contain_text("waiting for Python")
        expect(card.locator('[data-fact="verdict"]')).to_be_hidden()
    finally:
        flag.touch()
    expect(cells(card)).to_have_text(["5.0"])
    expect(card.locator('[data-fact="verdict"]')).to_be_visible()


def test_the_cells_error_goes_once_the_card_shows_another_run(notebook):
    card = notebook.card("%%ptxkernel --expect y=7\ndef put(y: s32[1], v: s32 = 1):\n    y[0] = v")
    error = notebook.cell().locator('[data-mime-type="application/vnd.jupyter.stderr"]')
    expect(error).to_be_visible()
    enter(card, "v", "7")
    expect(card.locator('[data-fact="verdict"]')).to_have_text("✓ y=7")
    expect(error).to_be_hidden()


def test_the_index_box_goes_to_an_element_or_says_why_not(notebook):
    body = "def holes(A: s32[40, 50]):\n    A[gid.y, gid.x] = gid.x == 45 and gid.y % 15 == 3"
    card = notebook.card("%%ptxkernel --grid 5,4 --block 10,10 --expect A=0\n" + body)
    detail = card.locator(".ptx-results .ptx-detail")
    for text, answer in [
        ("7, 9", "A[7, 9] = 0"),
        ("-1", "-1 is not an index of A; the last is 39, 49"),
        ("A[20, 3]", "A[20, 3] = 0"),
        ("1e3", "1e3 is not an index"),
        ("3, 50", "50 is past the end: axis 1 of A has 50 elements"),
        ("1000", "A[20, 0] = 0"),
    ]:
        enter(card, "Go to an index", text)
        expect(detail).to_contain_text(answer)
    for row in (33, 3, 18):
        card.get_by_role("button", name="next wrong").press("Enter")
        expect(detail).to_have_text(f"A[{row}, 45] = 1, expected 0")
