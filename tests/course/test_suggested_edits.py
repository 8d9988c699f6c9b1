"""Where a lesson says "change this and try it", the student sees what it says."""

import pytest

from ptxlab import CompileError
from tests.support import lessons
from tests.support.kernels import run_cell


def edited(lesson, cell, old, new):
    """The report of that cell, with the first `old` in it replaced."""
    (source,) = (each.source for each in lessons.lesson(lessons.NAMES[lesson - 1]).cells if each.id == cell)
    assert old in source
    flags, _, body = source.replace(old, new, 1).removeprefix("%%ptxkernel").partition("\n")
    return run_cell(body, flags)


@pytest.mark.parametrize(
    ("lesson", "cell", "old", "new"),
    [
        (2, "mistake", "mul.s32(a, b)", "mul.lo.s32(a, s32(b))"),
        (7, "carousel", "% 64]", "% 64]\n        sync()"),
        (
            9,
            "absent",
            "if laneid < n:\n        v = x[laneid]",
            "if True:\n        v = x[laneid] if laneid < n else 0.0",
        ),
        (11, "tiled", "range(TILE)", "unroll(TILE)"),
        (14, "blur", "x[i + 31]", "x[i + 32]"),
        (14, "digits", "stride > 1", "stride > 0"),
        (14, "centre", "box[tid.x] -= box[0]", "first = box[0]\n    sync()\n    box[tid.x] -= first"),
    ],
)
def test_the_mended_kernel_is_right(lesson, cell, old, new):
    report = edited(lesson, cell, old, new)
    assert not report.failed and not report.findings, report.text()


def test_a_second_mistake_follows_the_first():
    with pytest.raises(CompileError, match=r"is \.f32"):
        edited(2, "mistake", "mul.s32", "mul.lo.s32")


@pytest.mark.parametrize("barrier", ["    sync()\n", "        sync()\n"])
def test_the_reduction_needs_both_barriers(barrier):
    assert "race" in {finding.kind for finding in edited(7, "tree", barrier, "").findings}


@pytest.mark.parametrize(
    ("lesson", "cell", "old", "new", "words"),
    [
        (15, "ranks", "--cluster 2", "--cluster 3", "[30 31 32 30 31 32]"),
        (15, "ranks", "--cluster 2", "--cluster 4", "no whole number of clusters"),
        (15, "swap", " sync()", " cluster_sync()", "that block"),
        (15, "post", "[0], 32)", "[0], 33)", "1 of its 33 arrivals is missing"),
        (15, "post", "[0], 32)", "[0], 1)", "(deadlock)"),
        (16, "fetch", "s32 = 1", "s32 = 6", "[  0.0   0.0   0.0   0.0   0.0   0.0   0.0   0.0]]"),
        (16, "stream", "full[s], lap & 1", "full[s], 0", "(deadlock)"),
        (16, "stream", "if lap > 0:", "if False:", "(race)"),
        (17, "matmul", "wgmma_wait(1)", "wgmma_wait(2)", "may still be reading"),
        (17, "matmul", "const = 3", "const = 1", "(deadlock)"),
        (17, "blackwell", "    if tid.x < 32:\n        tmem_free(acc, 32)", "", "(leak)"),
    ],
)
def test_the_edit_shows_what_the_lesson_says(lesson, cell, old, new, words):
    assert words in edited(lesson, cell, old, new).text()


def test_a_vector_load_may_start_at_every_fourth_float():
    assert [start for start in range(9) if not edited(3, "quad", "s32 = 1", f"s32 = {start}").failed] == [0, 4, 8]


def test_a_butterfly_gives_every_lane_the_sum():
    assert set(edited(9, "fold", "shfl_down", "shfl_xor").outputs["history"].after[-1]) == {496}


@pytest.mark.parametrize(("lesson", "cell", "array"), [(10, "tickets", "ticket"), (14, "centre", "y")])
def test_the_schedule_changes_the_result(lesson, cell, array):
    reports = (edited(lesson, cell, "--block", f"--schedule {seed} --block") for seed in range(6))
    assert len({report.outputs[array].after.tobytes() for report in reports}) > 1
