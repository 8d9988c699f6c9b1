"""Builds the site once, then uses it: in Chromium as a student would, and every lesson in its Python under Node."""

import copy
import csv
import inspect
import json
import re
import zipfile
from urllib.parse import urljoin

import nbformat
import pytest
from playwright.sync_api import expect

from ptxlab.cli import main
from tests.analysis.races.test_model import TWINS
from tests.course.test_nbgrader import block_after, run
from tests.support import lessons
from tests.support.example_cells import example_cell
from tests.support.jupyter import chromium
from tests.support.menus import choose
from tests.support.site import PREFIX, Visit, execute_in_pyodide, serve
from tests.support.twins import findings, twin

FIRST = lessons.NAMES[0]
SQUARE = next(cell.source for cell in lessons.solutions(FIRST).cells if cell.id == "square-answer")
RACE = """\
%%ptxkernel --block 64 --args "x=np.arange(64) * 10" --allow-errors
def flip(y: s32[64], x: s32[64]):
    part = shared(s32, 64)
    part[tid.x] = x[tid.x]
    y[tid.x] = part[63 - tid.x]
"""
ENDLESS = """\
%%ptxkernel --timeout 2
def endless(y: s32[1], step: s32 = 2):
    while y[0] != 1:
        y[0] += step
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert main(["site", str(folder)]) == 0
    return folder


def test_it_holds_the_lessons_and_no_solution(site):
    assert sorted(path.stem for path in (site / "files").rglob("*.ipynb")) == lessons.NAMES
    names = [str(path.relative_to(site)) for path in site.rglob("*")]
    for wheel in site.rglob("ptxlab-*.whl"):
        names += zipfile.ZipFile(wheel).namelist()
    assert "ptxlab/__init__.py" in names
    assert [name for name in names if "solutions" in name or "lessons" in name] == []


# In Chromium. The tests are one student's sitting, in order.


@pytest.fixture(scope="module")
def student(site):
    with serve(site) as server, chromium() as browser:
        visit = Visit(browser, server.url)
        yield visit
        assert set(visit.blocked) <= {urljoin(server.url, "/favicon.ico")}  # which Chromium asks any server for
        assert visit.errors == []
        assert [path for path in server.absent if not path.startswith(f"{PREFIX}api/")] == []


@pytest.mark.browser
def test_the_link_opens_lesson_1_and_it_runs_to_its_end(student):
    expect(student.page.get_by_role("heading", name="Your first kernel")).to_be_visible()
    choose(student.page, "Run", "runmenu:run-all")
    student.wait_for_output("count-check", "`count` fails")
    card = student.show("saxpy").locator(".ptx-card")
    first = card.locator(".ptx-cell").first
    expect(first).to_have_text("22.0")
    card.locator(".widget-slider", has_text="a").first.locator(".noUi-handle").press("ArrowRight")
    expect(first).not_to_have_text("22.0")
    expect(card.locator('[data-fact="verdict"]')).to_contain_text("✓")
    card.get_by_role("tab", name="Profile").click()
    expect(card.locator('[data-fact="request"]')).to_have_text("✓ 4 sectors")
    card.get_by_role("tab", name="SASS").click()
    expect(card).to_contain_text("not in a browser")


@pytest.mark.browser
def test_a_race_is_found_and_the_debugger_steps_back_from_it(student):
    student.write(RACE, student.index("careless"))
    student.execute(student.index("careless"))
    card = student.show("careless").locator(".ptx-card")
    expect(card).to_contain_text("race")
    card.get_by_role("button", name="Debug this finding").click()
    expect(card.locator(".ptx-place")).to_contain_text("at line 5")
    expect(card.locator(".ptx-memory .ptx-detail")).to_have_text("part[63] = 630")
    for _ in range(2):
        place = card.locator(".ptx-place").inner_text()
        card.get_by_role("button", name="Back a source line").click()
        expect(card.locator(".ptx-place")).not_to_have_text(place)
    expect(card.locator(".ptx-place")).to_contain_text("at line 4")
    expect(card.locator(".ptx-memory .ptx-detail")).to_have_text("part[63] = 0, was 630")
    expect(card.locator(".ptx-debug").get_by_role("alert")).to_have_count(0)


@pytest.mark.browser
def test_an_endless_kernel_stops_and_then_an_exercise_passes(student):
    student.write(ENDLESS, student.index("who"))
    student.execute(student.index("who"), wait=False)
    student.write(SQUARE, student.index("square-answer"))  # meanwhile
    student.wait_for_output("who", "timeout")
    student.page.wait_for_function("lastRun.ended")
    student.execute(student.index("square-answer"))
    student.execute(student.index("square-check"))
    student.wait_for_output("square-check", "`square` passes")


@pytest.mark.browser
def test_unsaved_work_survives_a_reload_and_nbgrader_marks_its_download(student, tmp_path):
    student.page.wait_for_function("!panel.model.dirty")  # on a busy machine, autosave slows down
    student.page.reload()
    student.attach()
    assert student.source("square-answer") == SQUARE
    student.wait_for_output("square-check", "`square` passes")

    (tmp_path / "nbgrader_config.py").write_text(block_after("`nbgrader_config.py`"))
    (tmp_path / "source/week1").mkdir(parents=True)
    nbformat.write(lessons.lesson(FIRST), tmp_path / f"source/week1/{FIRST}.ipynb")
    with student.page.expect_download() as download:
        choose(student.page, "File", "docmanager:download")
    download.value.save_as(tmp_path / "submitted/ada/week1" / download.value.suggested_filename)
    student.page.close()
    for line in block_after("Then run").splitlines():
        run(line.partition("#")[0], tmp_path)
    (row,) = csv.DictReader((tmp_path / "grades.csv").read_text().splitlines())
    assert (float(row["score"]), float(row["max_score"])) == (1, 3)


# Under Node, beside this machine's Python.

RACES = [twin(text, mended) for text in TWINS.values() if "__global__" not in text for mended in (False, True)]
PICTURES = """\
import hashlib, json
from ptxlab.base.display import record_of
from ptxlab.launch.plan import finish
from ptxlab.notebook.debugging import Debugging
from ptxlab.notebook.layouts import Layouts

d = {name}.debug(*({name}.outputs[each] for each in "CAB"), grid=1, block={block})
print(d.why("C", 25, 5))

def start():
    return record_of(d), []
    yield

layouts = Layouts()
finish(layouts.find(record_of(d).launch, None))
drawn = [layouts.picture(at, part) for at, each in enumerate(layouts.listed) for part in range(len(each["parts"]))]
drawn.append(finish(Debugging(start).answer(dict(kind="event", column=9), "variables", ""))["pipeline"])
print(len(drawn), hashlib.sha1(json.dumps(drawn).encode()).hexdigest())
"""
OTHER_CELLS = {
    # The race check packs indices into 64-bit keys, and NumPy's indices have 32 bits there.
    "32 bits": [
        f"import warnings, numpy as np, ptxlab\n%load_ext ptxlab\n{inspect.getsource(findings)}",
        *(f"print([each.message for each in findings({source!r})])" for source in RACES),
        *(example_cell(path.stem) for path in sorted((lessons.ROOT / "examples").glob("*.ptxk"))),
    ],
    "pictures": [
        source
        for name, block in (("matmul", 160), ("blackwell", 128))
        for source in ("%%ptxkernel{}\n{}".format(*lessons.cell_of(17, name)), PICTURES.format(name=name, block=block))
    ],
    "bf16": [
        "%%ptxkernel --allow-errors\ndef k(y: bf16[4]):\n    y[tid.x] = 1",
        "d = ptxlab.compile('def k(y: f32[1]):\\n v = bf16(257.0)\\n y[0] = f32(v)').debug(np.zeros(1, np.float32))\n"
        "d.finish()\nprint(float(d['v'][0]))",
    ],
}


@pytest.fixture(scope="module")
def cells(site):
    """By lesson: its cells, its solutions, and its checks once more. Each cell has `native`, as it ran here."""
    found = {name: list(map(nbformat.v4.new_code_cell, sources)) for name, sources in OTHER_CELLS.items()}
    for name in lessons.NAMES:
        lesson = lessons.lesson(name)
        marked = copy.deepcopy(lessons.checks(lesson))
        found[name] = [lessons.forget(), *lesson.cells, *lessons.solutions(name).cells, *marked]
    code = [cell for each in found.values() for cell in each if cell.cell_type == "code"]
    natives = copy.deepcopy(code)
    lessons.execute(natives)
    execute_in_pyodide(site, code)
    for cell, native in zip(code, natives, strict=True):
        cell.native = native
    return {name: [cell for cell in each if cell.cell_type == "code"] for name, each in found.items()}


def comparable(cell):
    """Less the times, and the reason for not being on a GPU."""
    text = re.sub(r"(?m)^Not on a GPU.*|[\d.,]+ m?s\b", "", lessons.shown(cell))
    return lessons.errors(cell), text.split()


@pytest.mark.parametrize("name", lessons.NAMES)
def test_the_solutions_pass_in_pyodide(cells, name):
    for check in cells[name][-len(lessons.checks(lessons.lesson(name))) :]:
        assert lessons.was_skipped(check) or (not lessons.errors(check) and " passes " in lessons.shown(check))


@pytest.mark.parametrize("name", [*lessons.NAMES, "32 bits", "pictures"])
def test_each_cell_shows_what_it_does_natively_or_says_in_a_line_what_it_needs(cells, name):
    for cell in cells[name]:
        if lessons.was_skipped(cell):
            assert lessons.shown(cell).count("\n") == 1
        else:
            assert name != "pictures" or not lessons.errors(cell), lessons.shown(cell)
            assert comparable(cell) == comparable(cell.native), f"{cell.id}: {json.dumps(cell.outputs)[-2000:]}"


def test_an_array_of_bf16_says_what_it_needs_and_a_variable_needs_nothing(cells):
    array, variable = cells["bf16"]
    assert "needs the ml_dtypes package" in lessons.shown(array) and not lessons.errors(array)
    assert lessons.shown(variable) == "256.0\n"
