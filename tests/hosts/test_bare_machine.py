"""The whole course on the least that a class may have: old libraries, nothing of NVIDIA's, and no POSIX."""

import copy

import nbformat

from tests.support import lessons
from tests.support.colab import colab_python

BARE = """
import os, select, signal, sys
import IPython, ipywidgets, numpy
assert (IPython.__version__, ipywidgets.__version__, numpy.__version__[:3]) == ("7.34.0", "7.7.1", "2.1")

sys.modules.update(dict.fromkeys(["cuda", "nvidia", "fcntl", "grp", "pty", "pwd", "resource", "termios"]))
posix_only = {
    os: "fork forkpty geteuid getpgid getuid killpg mkfifo sched_getaffinity setsid sysconf uname wait4",
    select: "epoll poll",
    signal: "SIGALRM SIGHUP SIGKILL alarm pthread_sigmask setitimer",
}
for module, names in posix_only.items():
    for name in names.split():
        vars(module).pop(name, None)

from ptxlab.toolchain import tools
tools._toolkit_roots = list
assert tools.unavailable()
"""


def test_every_lesson_runs_and_its_solutions_pass(tmp_path):
    cells, needing_the_toolchain = [nbformat.v4.new_code_cell(BARE)], []
    unsolved, solved = [], []
    for name in lessons.NAMES:
        lesson = lessons.lesson(name)
        checks = lessons.checks(lesson)
        marked = copy.deepcopy(checks)
        cells += [lessons.forget(), *lesson.cells, *lessons.solutions(name).cells, *marked]
        unsolved += checks
        solved += marked
        needing_the_toolchain += [cell for cell in lesson.cells if cell.id in ("cuda", "pressure")]
    lessons.execute(cells, colab_python(), PATH=str(tmp_path), IPYTHONDIR=str(tmp_path), PTXLAB_ENGINE="")

    unsolved, solved = ([check for check in each if not lessons.was_skipped(check)] for each in (unsolved, solved))
    assert {tuple(lessons.errors(check)) for check in unsolved} == {("AssertionError",)}
    assert [lessons.shown(check) for check in solved if " passes " not in lessons.shown(check)] == []
    assert ["`toolchain` extra" in lessons.shown(cell) for cell in needing_the_toolchain] == [True, True]
