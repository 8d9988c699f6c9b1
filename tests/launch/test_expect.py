import ml_dtypes
import numpy as np
import pytest

from ptxlab import ArgumentError
from ptxlab.base.info import Param
from ptxlab.launch.expect import mismatches
from tests.support.kernels import COPY, example_source, run_cell

INF, NAN = np.inf, np.nan


def wrong(actual, expected, dtype=np.float32, **tolerances):
    param = Param("y", "array", "u64" if np.dtype(dtype).kind in "iu" else "f32")
    return mismatches(param, np.array(actual, dtype), np.array(expected), **tolerances).tolist()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_tolerance_suits_the_type(dtype):
    eps = float(ml_dtypes.finfo(dtype).eps)
    gross = min(0.1, 1e5 * eps)
    assert wrong([1 + eps, 1 + gross], [1.0, 1.0], dtype) == [False, True]


def test_the_tolerance_suits_the_largest_value():
    assert wrong([1e6, 0.01], [1e6, 0.0]) == [False, False]
    assert wrong([1e-6, 1e-7], [1e-6, 0.0]) == [False, True]
    assert wrong([INF, 1], [INF, 2]) == [False, True]


def test_special_values():
    assert wrong([NAN, NAN, 0, INF, -INF, INF], [NAN, 0, NAN, INF, INF, 1]) == [False, True, True, False, True, True]


def test_given_tolerances():
    assert wrong([1.0000001], [1.0], rtol=0) == [True]
    assert wrong([105, 1.2], [100.0, 1.0], rtol=0.1) == [False, True]
    assert wrong([1.4, 1.6], [1.0, 1.0], atol=0.5) == [False, True]


def test_integers_match_exactly():
    assert wrong([2**62, 2**62], [2**62, 2**62 + 1], np.uint64) == [False, True]
    assert wrong([2, 2, 44], [2.0, 2.5, 300], np.uint8) == [False, True, True]
    assert wrong([2**60, 2**60 + 1], [2.0**60] * 2, np.uint64) == [False, True]
    report = run_cell(COPY, '--args "T=u64, x=[1, 2**63 + 1, 2**63]" --expect "y=[1, 2**63 + 1, 2**63 + 1]"')
    assert report.outputs["y"].wrong.tolist() == [False, False, True]


def test_expectations_use_the_inputs_from_before_and_may_be_repeated():
    report = run_cell(example_source("saxpy"), '--expect "y = a*x + y" --expect x=x --expect y=y')
    assert [verdict.passed for verdict in report.verdicts] == [True, True, False]
    assert report.failed and "NOT as expected" in report.status()
    assert np.array_equal(report.outputs["y"].wrong, report.setup.values["x"] != 0)


def test_an_expectation_is_broadcast_and_sees_the_notebook_after_the_parameters():
    assert not run_cell(COPY, '--args x=7 --expect "y=[seven for _ in range(n)][0] + 0 * n"', seven=7, n=None).failed


def test_an_expectation_cannot_change_the_inputs():
    assert not run_cell(COPY, '--args "x=[3, 1, 2]" --expect "y=x.sort() or [3, 1, 2]"').failed


def test_a_pass_that_rests_on_an_unread_array_says_so():
    (verdict,) = run_cell("def k(y: f32[4], x: f32[4]):\n    y[tid.x] = 0", "--expect y=x").verdicts
    assert verdict.passed and "`x` is all zeros" in verdict.message


def test_an_element_never_written_matches_nothing():
    report = run_cell(COPY, "--args x=0 --grid 1 --block 60 --expect y=0")
    assert report.outputs["y"].unwritten.tolist() == report.outputs["y"].wrong.tolist() == [False] * 60 + [True] * 40
    assert "y[60] was never written" in report.problems()[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y", "NAME=EXPRESSION"),
        ("y==x", "NAME=EXPRESSION"),
        ("y[0]=1", "NAME=EXPRESSION"),
        ("yy=x", "did you mean `y`"),
        ("n=3", "no array `n`"),
        ("y=x+", "not valid Python"),
        ("y=xx", "`xx` is not defined.*did you mean `x`"),
        ("y=x[:3]", "does not broadcast"),
        ("y=1//0", "ZeroDivisionError"),
        ("y=None", "real numbers"),
        ("y=10**400", "real numbers"),
    ],
)
def test_wrong_expectations(text, message):
    with pytest.raises(ArgumentError, match=message):
        raise run_cell(COPY, f'--expect "{text}"').error
