"""The lessons on Hopper and Blackwell, for a student whose GPU is neither."""

from tests.support import lessons
from tests.support.kernels import run_cell
from tests.support.stand_in import Gpu


def test_a_card_simulates_what_the_gpu_cannot_run_and_says_why(machine, notebook):
    machine.gpus = [Gpu(capability=86)]
    cells = [lessons.cell_of(*each) for each in ((15, "swapped"), (16, "column"), (17, "product"))]
    texts = notebook.run(lambda: [run_cell(source, flags).text() for flags, source in cells])
    for text in texts:
        assert "on the simulator" in text and "| as expected" in text and "sm_86" in text, text
