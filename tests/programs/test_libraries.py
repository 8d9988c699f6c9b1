import pytest

from tests.support.programs import Cases, cases_of


@pytest.fixture(scope="module")
def cases():
    return Cases("libraries.cu")


@pytest.mark.parametrize("case", cases_of("libraries.cu"))
def test_thrust_and_cub_give_the_hosts_results_with_no_finding(cases, case):
    report = cases.run(case)
    assert [each.render() for each in report.findings] == []
    assert report.output == "done\n"
    assert all("thrust::" in each.place.code or "cub::" in each.place.code for each in report.launches)


@pytest.fixture(scope="module")
def blackwell():
    return Cases("reliances.cu", flags="--arch sm_100")


@pytest.mark.parametrize(
    ("case", "words"), [("compacts_and_scans", "a relaxed flag"), ("intersects", "nothing has written")]
)
def test_what_thrust_itself_relies_on_gets_a_few_readable_warnings(blackwell, case, words):
    report = blackwell.run(case)
    told = [each.render() for each in report.findings]
    assert report.output == "done\n" and len(told) < 10 and any(words in each for each in told)
    assert all("warning (" in each and "_ZN" not in each for each in told)


def test_giving_thrust_memory_that_nothing_wrote_is_an_error(blackwell):
    assert "error (uninitialized)" in blackwell.run("compacts_what_nothing_wrote").findings[0].render()
