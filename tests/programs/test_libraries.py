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


def test_thrust_in_place_on_blackwell_gets_a_few_readable_warnings():
    report = Cases("in_place.cu", flags="--arch sm_100").run("compacts_and_scans")
    told = [each.render() for each in report.findings]
    assert report.output == "done\n" and 0 < len(told) < 10
    assert all("warning (race)" in each and "_ZN" not in each for each in told)
    assert any("a relaxed flag" in each for each in told)
