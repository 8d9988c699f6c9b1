"""Runs each lesson as it is shipped, then its solutions, then the lesson's checks on those."""

import copy
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import nbconvert
import nbformat
import pytest

from ptxlab.ptx.table import OPCODES
from tests.support import lessons
from tests.support.jupyter import chromium
from tests.support.lessons import checks, errors, shown, starters

CLAIMS = tomllib.loads(Path(__file__).with_name("claims.toml").read_text("utf-8"))

# Named in the prose, for the student to write or to contrast, and in no kernel of that lesson.
ONLY_MENTIONED = {"shf.l.wrap.b32", "mul.rn.f32", "add.rn.f32"}


@pytest.fixture(scope="module", params=lessons.NAMES)
def run(request):
    lesson, solutions = lessons.lesson(request.param), lessons.solutions(request.param)
    marked = copy.deepcopy(checks(lesson))
    lessons.execute([*lesson.cells, lessons.forget(), *solutions.cells, *marked])
    return SimpleNamespace(name=request.param, lesson=lesson, solutions=solutions, marked=marked)


@pytest.fixture(scope="module")
def offline_page():
    with chromium() as browser:
        page = browser.new_page()
        page.route("**/*", lambda route: route.abort())
        yield page


def test_the_course_is_whole():
    assert [name[:2] for name in lessons.NAMES] == list(CLAIMS)
    page = (lessons.ROOT / "docs/course.md").read_text("utf-8")
    assert re.findall(r"\.\./notebooks/([\w-]+)\.ipynb", page) == lessons.NAMES
    for name, following in zip(lessons.NAMES, lessons.NAMES[1:], strict=False):
        assert lessons.lesson(name).cells[-1].source.endswith(f"({following}.ipynb)")


@pytest.mark.parametrize("name", lessons.NAMES)
def test_a_lesson_is_stored_clean_with_its_exercises_complete(name):
    lesson, solutions = lessons.lesson(name), lessons.solutions(name)
    for notebook in (lesson, solutions):
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert len(starters(lesson)) in (2, 3)
    for starter, check in zip(starters(lesson), checks(lesson), strict=True):
        place = lesson.cells.index(starter)
        assert "Hint" in lesson.cells[place - 1].source
        assert lesson.cells[place + 1] is check
    answers = [cell.id for cell in solutions.cells if lessons.is_kernel(cell)]
    assert answers == [cell.id for cell in starters(lesson)]


def test_only_the_checks_fail_in_a_fresh_lesson(run):
    assert [cell for cell in run.lesson.cells if errors(cell)] == checks(run.lesson)
    for check in checks(run.lesson):
        assert errors(check) == ["AssertionError"]
        assert re.match(r"`\w+` (fails|gives the right result)", shown(check))


def test_nothing_warns(run):
    for cell in [*run.lesson.cells, *run.solutions.cells]:
        assert all(output.get("name") != "stderr" for output in cell.get("outputs", [])), shown(cell)


def test_the_solutions_pass(run):
    assert not any("--allow-errors" in cell.source for cell in run.solutions.cells)
    for check in run.marked:
        assert not errors(check) and " passes " in shown(check), shown(check)


def test_the_cells_show_what_the_prose_says(run):
    cells = {cell.id: cell for cell in run.lesson.cells}
    for name, claims in CLAIMS[run.name[:2]].items():
        text = shown(cells[name])
        if isinstance(claims, dict):
            assert {claim: text.count(claim) for claim in claims} == claims, text
        else:
            assert [claim for claim in claims if claim not in text] == [], text


def test_the_instructions_that_the_prose_names_are_there(run):
    cells = [*run.lesson.cells, *run.solutions.cells]
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    named = {name for name in re.findall(r"`([a-z]+(?:\.\w+)+)", prose) if name.partition(".")[0] in OPCODES}
    ptx = "\n".join(map(shown, cells))
    assert {name for name in named - ONLY_MENTIONED if name not in ptx} == set()


@pytest.mark.browser
def test_the_exported_lesson_needs_no_kernel_and_no_network(run, offline_page):
    html, _ = nbconvert.HTMLExporter().from_notebook_node(run.lesson)
    offline_page.set_content(html)
    cards = offline_page.evaluate(
        """() => [...document.querySelectorAll(".ptx-saved")].filter(card => card.querySelector(".ptx-status")).map(
            card => [".ptx-saved-ptx", ".ptx-saved-registers", "table, .ptx-message"].map(selector => {
                const part = card.querySelector(selector);
                return part?.checkVisibility() && part.offsetHeight ? part.innerText : "";
            })
        )"""
    )
    kernels = [cell for cell in run.lesson.cells if lessons.is_kernel(cell) and cell.id != "mistake"]
    kernels += [cell for cell in run.lesson.cells if cell.cell_type == "code" and "from_triton(" in cell.source]
    assert len(cards) == len(kernels)
    for ptx, registers, results in cards:
        assert ".entry" in ptx and ".reg" in registers and re.search(r"\d", results)
