"""What is left of the card without its kernel, and in other front ends."""

import json
import re
import shutil

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.example_cells import example_cell

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def saved(shared_notebook):
    shared_notebook.card(example_cell("saxpy", '--args "y=[1, 1, 1], x=[1, 2, 3]"'))
    shared_notebook.save()
    return shared_notebook.path


def assert_readable(page):
    card = page.locator(".ptx-saved")
    expect(card).to_be_visible()
    code, registers = card.locator(".ptx-saved-ptx"), card.locator(".ptx-saved-registers")
    expect(code).to_contain_text("st.global.f32")
    expect(registers).to_contain_text(".reg .f32")
    assert code.bounding_box()["y"] == registers.bounding_box()["y"]
    expect(card.locator("tr", has_text="after").locator("td")).to_have_text(["after", "3.0", "5.0", "7.0"])


def assert_readable_alone(browser, html):
    page = browser.new_page()
    page.route("**/*", lambda route: route.abort())
    page.set_content(html)
    assert_readable(page)
    page.close()


@pytest.mark.parametrize(("is_trusted", "new_kernel"), [(True, False), (True, True), (False, False)])
def test_reopened_without_its_kernel(browser, notebook, saved, is_trusted, new_kernel):
    copy = saved.with_name(f"reopened-{is_trusted}-{new_kernel}.ipynb")
    shutil.copy(saved, copy)
    if not is_trusted:
        copy.write_text(copy.read_text().replace("import numpy", "import  numpy"))  # no longer the signed text
    with notebook.beside(copy.name, new_kernel) as reopened:
        assert_readable(reopened)
        assert reopened.locator(".jp-OutputArea style").count() == is_trusted
        expect(reopened.get_by_text("widget").filter(visible=True)).to_have_count(0)
        html = reopened.locator(".jp-RenderedHTML").inner_html()
    assert_readable_alone(browser, html)  # this window has the other notebook's style sheets


def test_exported_to_html_and_read_offline(browser, saved):
    html, _ = nbconvert.HTMLExporter().from_notebook_node(nbformat.read(saved, 4))
    assert_readable_alone(browser, html)


@pytest.mark.parametrize("shown", ["", "profile", "debug"])
def test_exported_with_sanitising(browser, notebook, shown):
    notebook.card(example_cell("matmul").replace("A@B", "A@B+np.eye(m, n)").replace("\n", " --allow-errors\n", 1))
    if shown:
        notebook.run(f"matmul.{shown}(*np.ones((3, 16, 16), 'f'), block=(16, 16))").locator(".ptx-card").wait_for()
    cells = notebook.page.evaluate("panel.model.toJSON()")
    html, _ = nbconvert.HTMLExporter(sanitize_html=True).from_notebook_node(nbformat.reads(json.dumps(cells), 4))
    page = browser.new_page()
    page.route("**/*", lambda route: route.abort())
    page.set_content(html)
    outputs = page.locator(".jp-OutputArea:has(.ptx-saved)").first
    assert not re.search(r"</?[a-z]+[ >]|\{[a-z-]+:", outputs.text_content())
    assert 100 < outputs.bounding_box()["height"] < 1000
    expect(outputs.locator("td").first).to_be_visible()
    if not shown:
        code, registers = (outputs.locator(f".ptx-saved-{name}").bounding_box() for name in ("ptx", "registers"))
        assert code["y"] == registers["y"] and code["x"] < registers["x"]
    page.close()


def test_reloaded_while_the_cell_still_runs(server):
    notebook = server.new()
    source = "%%ptxkernel --timeout 80\ndef spin(y: u32[1]):\n    while y[0] != 1:\n        y[0] += 2"
    notebook.card(source, wait=False)
    notebook.save()
    notebook.page.reload()
    expect(notebook.page.locator(".ptx-status").filter(visible=True)).to_contain_text("running")
    notebook.page.evaluate("() => { window.panel = jupyterapp.shell.currentWidget }")
    notebook.page.wait_for_function("panel.sessionContext.session?.kernel")
    notebook.close()


def test_notebook_7(server):
    notebook = server.new(app="notebook")
    card = notebook.card(example_cell("saxpy", '--args "y=[1], x=[2]"'))
    expect(notebook.cell().locator(".ptx-saved")).to_be_hidden()
    card.locator(".widget-slider", has_text="a").get_by_role("slider").press("ArrowRight")
    expect(card.locator(".ptx-cell")).to_have_text("5.2")
    assert [url for url in notebook.requests if not url.removeprefix("blob:").startswith(server.url)] == []
    notebook.close()
