"""Chapter 8 of the PTX manual, slow and plain: the oracle that the race check is held against.

It shares nothing with the check. `meaning` reads an instruction's own modifiers, `recording` lists what each thread
did, and `relations` builds the manual's relations over that list, with no idiom excused.
"""

from tests.support.memory_model.operations import Operation
from tests.support.memory_model.recording import Recorder, recorded
from tests.support.memory_model.relations import data_races

__all__ = ["Operation", "Recorder", "data_races", "recorded"]
