"""Fixtures for the stand-in driver, and what `pytest -m gpu` needs. It imports only pytest and the core."""

import os
from pathlib import Path

import pytest

from ptxlab.toolchain.tools import find_program

HARDWARE_TESTS = Path(__file__).parent / "hardware"


def pytest_addoption(parser):
    parser.addoption(
        "--record",
        nargs="?",
        const=HARDWARE_TESTS / "recordings",
        type=Path,
        metavar="FOLDER",
        help="with `-m gpu`: save the GPU's answers, which the ordinary tests then hold the simulator to",
    )


def _on_hardware(config):
    return config.option.markexpr.partition(" and ")[0].strip() == "gpu"


def pytest_configure(config):
    """The ordinary tests mean the same on a machine that has a GPU."""
    os.environ.pop("PTXLAB_BACKEND", None)
    if not _on_hardware(config):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The judges are the nvcc and ptxas of the `toolchain` extra, whatever toolkit the machine has.
    if nvcc := find_program("nvcc"):
        os.environ["PATH"] = os.pathsep.join([str(Path(nvcc).parent), os.environ["PATH"]])


def pytest_ignore_collect(collection_path, config):
    """A GPU server may lack what the other tests import."""
    inside = collection_path.is_relative_to(HARDWARE_TESTS) or HARDWARE_TESTS.is_relative_to(collection_path)
    return True if _on_hardware(config) and not inside else None


@pytest.fixture(scope="session")
def stand_in():
    from tests.support.stand_in import Machine

    with Machine() as machine:
        yield machine


@pytest.fixture
def machine(stand_in):
    """The stand-in driver's machine. Any call that the real driver would refuse as a misuse fails the test."""
    yield stand_in
    misuses = stand_in.misuses
    stand_in.reset()
    assert not misuses, "\n".join(misuses)


@pytest.fixture
def notebook(machine):
    """A new Python process on that machine."""
    from tests.support.stand_in import Notebook

    with Notebook(machine.environment()) as notebook:
        yield notebook
