import pytest

from ptxlab import gpu


@pytest.fixture(scope="session")
def device():
    """The GPU that `pytest -m gpu` tests."""
    if reason := gpu.unavailable():
        if gpu.is_broken():
            pytest.fail(f"there is a GPU, and it does not work: {reason}", pytrace=False)
        pytest.skip(f"needs a GPU, and `pytest -m gpu`: {reason}")
    return gpu.chosen_device()


@pytest.fixture(autouse=True)
def _needs_a_gpu(request):
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("device")
