"""Wrong answers fail the lessons' checks."""

import random

import pytest

from tests.support import lessons
from tests.support.mutants import equivalent, exercises

PLAIN_STORES = """\
def peak(best: u32[1], x: f32[n], n: s32):
    if gid.x < n:
        atomic_cas(best[0], 1, 1)
        while x[gid.x] > bitcast(f32, atomic_load(best[0])):
            atomic_store(best[0], bitcast(u32, x[gid.x]))
"""


@pytest.mark.parametrize("name", exercises())
def test_a_sample_of_mutants_fails(name):
    exercise = exercises()[name]
    mutants = exercise.mutants()
    assert equivalent()[name] <= mutants.keys()
    for label in random.Random(name).sample(sorted(mutants.keys() - equivalent()[name]), 5):
        assert exercise.verdict(mutants[label]) != "passes", label


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("largest", "(32, 16,", "(16,"),
        ("saturate", "setp.lt", "setp.le"),
        ("last_out", "acq_rel", "release"),
        ("square", "y[i] =", "y[i] +="),
        ("square", "y: f32[n], x: f32[n], n: s32 = 20", "y: f32[20], x: f32[20], n: s32 = 20"),
        ("square", "n: s32", "n: const"),
        ("square", "f32", "f64"),
    ],
)
def test_a_likely_wrong_answer_fails(name, old, new):
    exercise = exercises()[name]
    assert exercise.verdict(exercise.solution.replace(old, new)) == "fails"


def test_a_loop_of_stores_is_no_atomic_maximum():
    assert exercises()["peak"].verdict(PLAIN_STORES) == "fails"


def test_every_exercise_states_its_signature():
    assert all("signature=" in check.source for name in lessons.NAMES for check in lessons.checks(lessons.lesson(name)))


def test_no_two_exercises_share_a_name():
    assert len(exercises()) == sum(len(lessons.starters(lessons.lesson(name))) for name in lessons.NAMES)
