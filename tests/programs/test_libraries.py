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
